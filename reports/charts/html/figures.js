// One function for each kind of figure that reports/charts describes.
"use strict";

/** Stacked bars: how each row's time splits. */
function bars(figure, controls, { parts, rows }) {
  legend(controls, parts);
  const pitch = Math.max(3, Math.min(26, Math.floor(420 / rows.length)));
  const bottom = rows.length * pitch;
  const total = (row) => row.values.reduce((sum, value) => sum + value, 0);
  drawing(figure, bottom + 24, (pen, width) => {
    const [labels, left] = pen.labels(rows.map((row) => row.name), width / 3);
    const x = scale([0, extent(rows.map(total))[1]], [left, width - 30], { unit: "time" });
    pen.xAxis(x, 0, bottom);
    rows.forEach((row, index) => {
      const [y, gap] = [index * pitch, pitch > 8 ? pitch / 4 : 0];
      if (index % Math.ceil(14 / pitch) === 0) pen.text(labels[index], left - 8, Math.max(6, y + pitch / 2), "right", "ink");
      let from = 0;
      row.values.forEach((value, part) => {
        pen.box(x(from), y + gap / 2, x(from + value) - x(from), pitch - gap, parts[part][1]);
        from += value;
      });
      const line = (value, part) => `${parts[part][0]}: ${UNITS.time(value)} (${Math.round((100 * value) / total(row))}%)`;
      pen.hint(0, y, width, pitch, () => [row.name, ...row.values.map(line)].join("\n"));
    });
  });
}

/** Lines, steps and dots. A point is [x, y] or [x, y, note]. */
function plot(figure, controls, { x: across, y: up, series }) {
  if (series.length > 1) legend(controls, series.map(({ name, tone }) => [name, tone]));
  const points = series.flatMap((each) => each.points);
  const [low, high] = extent(points.map((point) => point[1]));
  const [top, bottom] = [10, figure.closest("aside") ? 160 : 180];
  drawing(figure, bottom + 40, (pen, width) => {
    // The least margin keeps noise of a percent from filling the chart.
    const margin = Math.max(0.08 * (high - low), 0.05 * Math.abs(high));
    const y = scale(up.log ? [low / 1.5, high * 1.5] : [low < 0 ? low - margin : Math.max(0, low - margin), high + margin], [bottom, top], up);
    const left = pen.widthOf(y.ticks(32).map(y.text), 120) + 4;
    const x = scale(extent(points.map((point) => point[0])), [left + 14, width - 30], across);
    pen.xAxis(x, top, bottom);
    pen.text(across.name, (left + width) / 2, bottom + 30, "center");
    for (const tick of y.ticks(32)) {
      pen.line([[left, y(tick)], [width - 16, y(tick)]], "line");
      pen.text(y.text(tick), left - 6, y(tick), "right");
    }
    for (const { name, tone, shape, points: own } of series) {
      const at = own.map((point) => [x(point[0]), y(point[1])]);
      const stairs = () => at.flatMap((point, index) => (index === 0 ? [point] : [[point[0], at[index - 1][1]], point]));
      if (shape !== "dots") pen.line(shape === "steps" ? stairs() : at, tone, at.length > 200 || shape === "dashed" ? 1.25 : 2, shape === "dashed" ? [5, 4] : []);
      own.forEach(([px, py, note], index) => {
        if (shape === "dots" || own.length === 1) pen.dot(...at[index], own.length > 50 ? 2.5 : 4, tone);
        pen.hint(at[index][0] - 7, at[index][1] - 7, 14, 14, () =>
          [name, `${across.name}: ${x.text(px)}`, `${up.name}: ${y.text(py)}`, note].filter(Boolean).join("\n"));
      });
    }
  });
}

/** Ratios with their intervals, over the band that counts as the same. */
function intervals(figure, controls, { rows, margin }) {
  const tones = { baseline: "soft", faster: "copy", slower: "wait", same: "compute", inconclusive: "comm" };
  legend(controls, Object.entries(tones).filter(([verdict]) => rows.some((row) => row.verdict === verdict)));
  const bottom = rows.length * 28;
  const ratios = rows.map((row) => row.ratio);
  // One very wide interval must not squeeze the others into a point.
  const limits = [extent(ratios)[0] / 1.5, extent(ratios)[1] * 1.5];
  const clamp = (value) => Math.min(limits[1], Math.max(limits[0], value));
  const ends = (row) => [clamp(row.low ?? row.ratio), clamp(row.high ?? row.ratio)];
  drawing(figure, bottom + 24, (pen, width) => {
    const [labels, left] = pen.labels(rows.map((row) => row.name), width / 3);
    const x = scale(extent([1 - 2 * margin, 1 + 2 * margin, ...rows.flatMap(ends)]), [left + 14, width - 30]);
    pen.box(x(1 - margin), 0, x(1 + margin) - x(1 - margin), bottom, "phase");
    pen.xAxis(x, 0, bottom);
    rows.forEach((row, index) => {
      const y = index * 28 + 14;
      pen.text(labels[index], left - 8, y, "right", "ink");
      pen.line(ends(row).map((end) => [x(end), y]), tones[row.verdict], 3);
      pen.dot(x(row.ratio), y, 5, tones[row.verdict]);
      const interval = row.low === null ? "no interval" : `${row.low.toFixed(3)} to ${row.high.toFixed(3)}`;
      pen.hint(0, y - 14, width, 28, () => `${row.name}\n${row.ratio.toFixed(3)} (${interval}): ${row.verdict}`);
    });
  });
}

/** Undoes `encoded` in heat_map.cpp: two digits a cell, to nanoseconds or null. */
function decoded(text) {
  const digits = new Uint8Array(128);
  [..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"].forEach((digit, value) => (digits[digit.charCodeAt(0)] = value));
  const times = Array.from({ length: 4096 }, (_, level) => (level === 0 ? null : level === 1 ? 0 : 1000 * 2 ** ((level - 2) / 120)));
  return Array.from({ length: text.length / 2 }, (_, cell) => times[64 * digits[text.charCodeAt(2 * cell)] + digits[text.charCodeAt(2 * cell + 1)]]);
}

/** Ranks by steps, and each rank's mean beside them. Where ranks share a band, it shows the highest of them. */
function heat(figure, controls, { rows, columns, layers }) {
  const MOST_BANDS = 128;
  const pitch = Math.max(3, Math.min(22, Math.floor(384 / rows.length)));
  const bottom = Math.min(rows.length, MOST_BANDS) * pitch;
  const top = 18;
  let [layer, first, end] = [layers[0], 0, rows.length];
  chooser(controls, "Measure", layers.map((each) => each.name), (index) => ((layer = layers[index]), canvas.redraw()));
  if (rows.length > MOST_BANDS) {
    const starts = rows.map((_, row) => row).filter((row) => row % MOST_BANDS === 0);
    const spans = [[0, rows.length], ...starts.map((start) => [start, Math.min(rows.length, start + MOST_BANDS)])];
    const name = ([from, to], index) => (index === 0 ? "all ranks" : `${rows[from]} to ${rows[to - 1]}`);
    chooser(controls, "Ranks", spans.map(name), (index) => (([first, end] = spans[index]), canvas.redraw()));
  }
  const highest = element(controls, "span");

  /** The times that get the palest and the deepest shade. Warm-up must not take the range, nor noise look like a fault. */
  const rangeOf = (times, fraction, leastRatio) => {
    const sorted = Float64Array.from(times.filter((time) => time !== null)).sort();
    const at = (part) => sorted[Math.floor(part * (sorted.length - 1))] ?? 0;
    return [at(0.1), Math.max(at(fraction), leastRatio * at(0.1), at(0.1) + 1000)];
  };
  const canvas = drawing(figure, top + bottom + 48, (pen, width) => {
    layer.times ??= decoded(layer.cells);
    layer.range ??= rangeOf(layer.times, 0.98, 1.5);
    const { times, means, range } = layer;
    const meanRange = rangeOf(means, 1, 1.25);
    const shades = Array.from({ length: 33 }, (_, level) => `color-mix(in oklab, ${colour("wait")} ${(100 * level) / 32}%, ${colour("phase")})`);
    const levelOf = (time, [low, high]) => Math.round(32 * Math.max(0, Math.min(1, (time - low) / (high - low))));
    const perBand = Math.ceil((end - first) / MOST_BANDS);
    const bands = Math.ceil((end - first) / perBand);
    const worstRow = (from, to, timeOf) => {
      let worst = from;
      for (let row = from + 1; row < Math.min(to, rows.length); row++) if ((timeOf(row) ?? -1) > (timeOf(worst) ?? -1)) worst = row;
      return worst;
    };
    const worstIn = (band, timeOf) => worstRow(first + band * perBand, first + (band + 1) * perBand, timeOf);
    const inColumn = (column) => (row) => times[row * columns.length + column];
    const meanOf = (row) => means[row];

    const left = pen.widthOf(rows.slice(-1), 120);
    const strip = width - 46;
    const cell = (strip - 10 - left) / columns.length;
    const tall = pitch - (pitch > 8);
    const cellsByLevel = shades.map(() => []);
    for (let band = 0; band < bands; band++) {
      const y = top + band * pitch;
      columns.forEach((_, column) => {
        const time = inColumn(column)(worstIn(band, inColumn(column)));
        if (time !== null) cellsByLevel[levelOf(time, range)].push([column, y]);
      });
      const mean = means[worstIn(band, meanOf)];
      if (mean !== null) pen.box(strip, y, 36, tall, shades[levelOf(mean, meanRange)]);
      if (band % Math.ceil(pitch < 14 ? 24 / pitch : 1) === 0) pen.text(rows[first + band * perBand], left - 8, y + pitch / 2, "right", "ink");
    }
    // The highest cells come last and are at least 2 pixels wide, so that no neighbour covers one.
    const edge = (column) => Math.floor(left + column * cell);
    cellsByLevel.forEach((cells, level) => {
      pen.context.fillStyle = shades[level];
      for (const [column, y] of cells) pen.context.fillRect(edge(column), y, Math.max(2, edge(column + 1) - edge(column)), tall);
    });
    pen.text("mean", strip + 18, 7, "center");
    columns.forEach(([step], column) => column % roundUp(Math.max(1, 84 / cell)) || pen.text(`step ${step}`, left + (column + 0.5) * cell, top + bottom + 12, "center"));
    const key = pen.widthOf([`≤ ${UNITS.time(range[0])}`], 120) + left;
    shades.forEach((fill, level) => pen.box(key + 3 * level, top + bottom + 30, 3.5, 10, fill));
    pen.text(`≤ ${UNITS.time(range[0])}`, left, top + bottom + 35);
    pen.text(`≥ ${UNITS.time(range[1])}`, key + 108, top + bottom + 35);

    const slowest = worstRow(0, rows.length, meanOf);
    const known = means.filter((mean) => mean !== null).sort((a, b) => a - b);
    highest.textContent = known.length < 2 ? "" : `Highest mean: ${rows[slowest]}, ${UNITS.time(means[slowest])}. Median: ${UNITS.time(known[(known.length - 1) >> 1])}.`;
    const explain = (y, what, timeOf) => {
      const row = worstIn(Math.floor((y - top) / pitch), timeOf);
      return `${rows[row]}, ${what}\n${timeOf(row) === null ? "not recorded" : UNITS.time(timeOf(row))}`;
    };
    pen.hint(strip, top, 36, bands * pitch - 0.01, (_, y) => explain(y, "mean of the steady steps", meanOf));
    pen.hint(left, top, cell * columns.length - 0.01, bands * pitch - 0.01, (x, y) => {
      const column = Math.floor((x - left) / cell);
      const [from, to] = columns[column];
      return explain(y, from === to ? `step ${from}` : `worst of steps ${from} to ${to}`, inColumn(column));
    });
  });
}

/** Links from each row to each column. A cell is a percentage of the usual rate, 0 if it failed, or null. */
function matrix(figure, controls, { names, cells }) {
  legend(controls, [["usual or faster", "phase"], ["half or less", "wait"], ["failed", "ink"]]);
  const pitch = Math.max(3, Math.min(34, Math.floor(512 / names.length)));
  const bottom = names.length * pitch;
  const shade = (cell) => `color-mix(in oklab, ${colour("wait")} ${Math.max(0, Math.min(100, 2 * (100 - cell)))}%, ${colour("phase")})`;
  drawing(figure, bottom + 4, (pen, width) => {
    const [labels, left] = pen.labels(names, width / 3);
    const across = Math.min(2 * pitch, (width - 30 - left) / names.length);
    cells.forEach((cell, index) => {
      if (cell === null) return;
      const [x, y] = [left + (index % names.length) * across, Math.floor(index / names.length) * pitch];
      pen.box(x, y, across - (across > 8), pitch - (pitch > 8), cell === 0 ? "ink" : shade(cell));
      if (cell > 0 && across > 36) pen.text(`${cell}%`, x + across / 2, y + pitch / 2, "center", "ink");
    });
    labels.forEach((label, row) => row % Math.ceil(14 / pitch) || pen.text(label, left - 8, Math.max(6, (row + 0.5) * pitch), "right", "ink"));
    pen.hint(left, 0, across * names.length - 0.01, bottom - 0.01, (x, y) => {
      const [row, column] = [Math.floor(y / pitch), Math.floor((x - left) / across)];
      const cell = cells[row * names.length + column];
      return `${names[row]} to ${names[column]}\n${cell === null ? "not timed" : cell === 0 ? "failed" : `${cell}% of the usual rate`}`;
    });
  });
}

/** A row for each rank. A segment is [kind, start, duration, name], in nanoseconds. */
function timeline(figure, controls, { steps, names }) {
  const kinds = [["phase", "phase"], ["compute", "compute"], ["copy", "copy"], ["transfer", "comm"], ["wait", "wait"], ["critical path", "ink"]];
  const count = extent(steps.map((each) => each.ranks.length))[1];
  const pitch = count <= 8 ? 54 : count <= 32 ? 18 : 8;
  // The top and the height of each kind within a row.
  const bands = pitch === 54 ? [[0, 14], [15, 16], [15, 16], [32, 16], [32, 16], [49, 3]] : [null, ...[0, 0, 1, 1].map((half) => [(half * (pitch - 2)) / 2, (pitch - 2) / 2]), [pitch - 2, 2]];
  let step, view, left, right;
  const show = (chosen) => {
    step = chosen;
    view = [0, step.length];
    for (const each of figure.querySelectorAll("canvas")) each.redraw();
  };
  const move = (start, length) => {
    length = Math.min(step.length, Math.max(1000, length));
    start = Math.max(0, Math.min(step.length - length, start));
    view = [start, start + length];
    axis.redraw();
    canvas.redraw();
  };
  const zoom = (factor, part = 0.5) => move(view[0] + (view[1] - view[0]) * part * (1 - factor), (view[1] - view[0]) * factor);
  show(steps[0]);
  chooser(controls, "Step", steps.map((each) => each.name), (index) => show(steps[index]));
  for (const [label, factor] of [["Zoom in", 0.5], ["Zoom out", 2]]) element(controls, "button", "", label).onclick = () => zoom(factor);
  legend(controls, kinds.filter((_, kind) => bands[kind] && steps[0].ranks.some((rank) => rank.segments.some((each) => each[0] === kind))));

  const place = () => {
    [left, right] = [64, (canvas.clientWidth || figure.clientWidth) - 30];
    const x = scale(view, [left, right], { unit: "time" });
    // Zoomed in, three digits would give every tick the same label.
    if (view[1] > 20 * (view[1] - view[0])) x.text = (time) => `${+(time / 1e6).toFixed(4)} ms`;
    return x;
  };
  const axis = drawing(figure, 18, (pen) => pen.xAxis(place(), 15, 18, 7));
  const canvas = drawing(element(figure, "div", "scroller"), count * pitch, (pen) => {
    const x = place();
    pen.xAxis(x, 0, count * pitch, -20);
    step.ranks.forEach(({ rank, segments }, row) => {
      if (row % Math.ceil(14 / pitch) === 0) pen.text(`rank ${rank}`, left - 8, Math.max(6, (row + 0.45) * pitch), "right", "ink");
      for (const [kind, start, length, name] of segments) {
        const [from, to] = [Math.max(left, x(start)), Math.min(right, x(start + length))];
        if (!bands[kind] || to < from) continue;
        const [y, tall, wide] = [row * pitch + bands[kind][0], bands[kind][1], to - from];
        pen.box(from, y, Math.max(0.6, wide > 4 ? wide - 1 : wide), tall, kinds[kind][1]);
        if (tall >= 14 && wide > 44) pen.text(kind === 4 ? "wait" : names[name], from + 4, y + tall / 2 + 1, "left", kind === 0 ? "ink" : "card", wide - 8);
        pen.hint(from, y, Math.max(1, wide), tall, () => `${names[name]}\nrank ${rank}, ${kinds[kind][0]}: ${UNITS.time(length)}, from ${UNITS.time(start)}`);
      }
    });
  });
  canvas.style.cursor = "grab";
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 300), (event.offsetX - left) / (right - left));
  });
  canvas.addEventListener("dblclick", (event) => zoom(0.25, (event.offsetX - left) / (right - left)));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons === 1) move(view[0] - (event.movementX * (view[1] - view[0])) / (right - left), view[1] - view[0]);
  });
}
