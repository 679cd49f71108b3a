// What every figure needs: units, scales, axes, a canvas that follows its size and theme, and tooltips.
// Text from a trace reaches the page only through textContent and fillText.
"use strict";

const inUnits = (value, base, names) => {
  let index = 0;
  for (; Math.abs(value) >= base && index < names.length - 1; index++) value /= base;
  return `${+value.toPrecision(value >= 1000 ? 4 : 3)} ${names[index]}`;
};
const UNITS = {
  time: (ns) => (ns === 0 ? "0" : inUnits(ns, 1000, ["ns", "µs", "ms", "s"])),
  bytes: (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  rate: (rate) => (rate === 0 ? "0" : inUnits(rate, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])),
  scale: (x) => (Number.isInteger(Math.log2(x)) && (x > 1e5 || x < 0.01) ? `2^${Math.log2(x)}` : `${+x.toPrecision(6)}`),
  count: (x) => `${Math.round(x)}`,
  number: (x) => `${+x.toPrecision(4)}`,
};

const HOUR = 3600e9;

/** To 1, 2 or 5 times a power of ten. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const extent = (values) => values.reduce(([low, high], x) => [Math.min(low, x), Math.max(high, x)], [Infinity, -Infinity]);

function element(parent, tag, className, text) {
  const made = parent.appendChild(document.createElement(tag));
  if (className) made.className = className;
  if (text !== undefined) made.textContent = text;
  return made;
}

function legend(controls, entries) {
  for (const [name, tone] of entries) {
    const entry = element(controls, "span");
    element(entry, "i").style.background = `var(--${tone})`;
    entry.append(name);
  }
}

function chooser(controls, label, names, choose) {
  const select = element(controls, "select");
  select.ariaLabel = label;
  for (const name of names) element(select, "option", "", name);
  select.onchange = () => choose(select.selectedIndex);
}

/** Cuts each name until it `fits`. The words that most names share go first, and those that tell it from its neighbours last. */
function cutWhereAlike(names, fits) {
  const words = names.map((name) => name.match(/[\p{L}\p{N}]+[^\p{L}\p{N}]*|[^\p{L}\p{N}]+/gu) ?? []);
  const namesWith = new Map();
  for (const word of words.flatMap((own) => [...new Set(own)])) namesWith.set(word, (namesWith.get(word) ?? 0) + 1);
  return words.map((own, index) => {
    if (fits(names[index])) return names[index];
    const differences = new Set(words.map((other) => own.findIndex((word, place) => word !== other[place])));
    const order = [...own.keys()].sort((a, b) => differences.has(a) - differences.has(b) || namesWith.get(own[b]) - namesWith.get(own[a]));
    const kept = [...own];
    const label = () => kept.join("").replace(/…+/g, "…");
    for (const place of order.slice(0, -1)) if (!fits(label())) kept[place] = "…";
    // One word may still be too long. Its end is where a counter would be.
    let text = label();
    while (text.length > 2 && !fits(text)) text = `…${text.slice(2)}`;
    return text;
  });
}

/** Maps [low, high] onto pixels, and knows round values to label. */
function scale([low, high], [from, to], { log = false, unit = "number" } = {}) {
  if (low === high) [low, high] = log ? [low / 2, high * 2] : [low - 1, high + 1];
  const warp = log ? Math.log2 : (x) => x;
  const at = (x) => from + ((warp(x) - warp(low)) / (warp(high) - warp(low))) * (to - from);
  /** 1, 2 and 5 times each power of ten, or as few of the powers as there is room for. */
  const decades = (spacing) => {
    const perDecade = Math.abs(at(10 * low) - at(low)) / spacing;
    const ticks = [];
    for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += Math.ceil(1 / perDecade)) {
      ticks.push(...(perDecade >= 2 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
    }
    return ticks.filter((tick) => tick >= low && tick <= high);
  };
  at.ticks = (spacing) => {
    if (log && (unit === "number" || unit === "time")) return decades(spacing);
    const rough = (warp(high) - warp(low)) / Math.max(1, Math.abs(to - from) / spacing);
    // Ticks are round in the unit that labels them.
    const base = unit === "bytes" ? 1024 ** Math.floor(Math.log2(Math.max(1, high)) / 10) : unit === "time" && high >= HOUR ? HOUR : 1;
    let stride = log ? Math.ceil(rough) : base * roundUp(rough / base);
    // One label does not show a scale.
    if (!log && Math.floor(high / stride) <= Math.ceil(low / stride)) stride = base * roundUp(stride / base / 2.6);
    if (unit === "count") stride = Math.max(1, stride);
    const ticks = [];
    for (let index = Math.ceil(warp(low) / stride); index * stride <= warp(high) && ticks.length < 50; index++) {
      ticks.push(log ? 2 ** (index * stride) : index * stride);
    }
    return ticks;
  };
  at.text = unit === "time" && !log && high >= HOUR ? (ns) => `${+(ns / HOUR).toPrecision(3)} h` : UNITS[unit];
  return at;
}

/** A canvas that `paint(pen, width)` redraws whenever needed. `pen.hint` makes an area explain itself. */
function drawing(parent, height, paint) {
  const canvas = element(parent, "canvas");
  canvas.style.height = `${height}px`;
  canvas.role = "img";
  canvas.ariaLabel = parent.closest("figure").querySelector("figcaption").textContent;
  const context = canvas.getContext("2d");
  let hints = [];
  let tones = {};
  const tone = (name) => (tones[name] ??= colour(name) || name);
  const pen = {
    context,
    hint: (x, y, width, tall, text) => hints.push([x, y, width, tall, text]),
    box(x, y, width, tall, fill) {
      context.fillStyle = tone(fill);
      context.fillRect(x, y, width, tall);
    },
    line(points, stroke, width = 1, dashes = []) {
      Object.assign(context, { strokeStyle: tone(stroke), lineWidth: width, lineJoin: "round" });
      context.setLineDash(dashes);
      context.beginPath();
      for (const [x, y] of points) context.lineTo(x, y);
      context.stroke();
    },
    dot(x, y, radius, fill) {
      context.fillStyle = tone(fill);
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    },
    text(text, x, y, align = "left", fill = "soft", room = Infinity) {
      Object.assign(context, { fillStyle: tone(fill), textAlign: align });
      const width = context.measureText(text).width;
      context.fillText(width <= room ? text : `${text.slice(0, Math.max(0, (text.length * room) / width - 2))}…`, x, y);
    },
    xAxis(x, top, bottom, labelsAt = bottom + 12) {
      for (const tick of x.ticks(64)) {
        pen.line([[x(tick), top], [x(tick), bottom]], "line");
        pen.text(x.text(tick), x(tick), labelsAt, "center");
      }
    },
    widthOf: (texts, most) => Math.min(most, extent(texts.map((text) => context.measureText(text).width))[1]) + 12,
    /** The names of rows cut to `most` pixels, and the room that they then take. */
    labels(names, most) {
      const labels = cutWhereAlike(names, (text) => context.measureText(text).width <= most);
      return [labels, pen.widthOf(labels, most)];
    },
  };
  canvas.redraw = () => {
    const width = canvas.clientWidth;
    if (width === 0) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: `12px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle" });
    [hints, tones] = [[], {}];
    paint(pen, width);
  };
  new ResizeObserver(canvas.redraw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", canvas.redraw);

  const tip = document.getElementById("tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", ({ offsetX, offsetY, clientX, clientY }) => {
    const hit = hints.findLast(([x, y, width, tall]) => offsetX >= x && offsetX <= x + width && offsetY >= y && offsetY <= y + tall);
    tip.hidden = !hit;
    if (!hit) return;
    tip.textContent = hit[4](offsetX, offsetY);
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${clientY + tip.offsetHeight + 24 > innerHeight ? clientY - tip.offsetHeight - 10 : clientY + 16}px`;
  });
  return canvas;
}
