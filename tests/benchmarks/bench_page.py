"""The size of the HTML page of 1,024 ranks and 100,000 steps, and how long Chromium takes to draw it.

`report` cannot hold so many steps, so that page is put together from three made-up runs. Its tables, bars and
timeline are those of a report on 1,024 ranks. Its curves over the steps are those of a report on 100,000
steps. Its heat map, the only part that depends on both numbers, is given every step of every rank.
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import TEST_PROGRAMS, ampscope, run
from support.browser import DRAWN, NEXT_FRAME, chromium
from support.goals import Goals

RANKS, STEPS = 1024, 100_000
FIGURE = re.compile(r'<figcaption>([^<]*)</figcaption><script type="application/json">([^<]*)</script>')


def page_of(folder, ranks, steps):
    """Each step has 50 collectives, and the first 20 have detail."""
    database, page = folder / f"{ranks}.db", folder / f"{ranks}.html"
    run(TEST_PROGRAMS / "simulated_run", database, ranks, steps, 50, 20, timeout=900)
    ampscope("report", database, "-o", page, timeout=900)
    print(f"{ranks} ranks of {steps} steps, through `report`: {page.stat().st_size / 1e6:.2f} MB", flush=True)
    return page.read_text()


def whole_page(folder):
    wide, long = page_of(folder, RANKS, 1000), page_of(folder, 8, STEPS)
    heat_map = run(TEST_PROGRAMS / "simulated_heat_map", RANKS, STEPS, timeout=900).stdout
    over_steps = {caption: data for caption, data in FIGURE.findall(long) if '"name":"step"' in data}
    assert over_steps and wide.count('"type":"heat"') == 1

    def at_full_size(figure):
        caption, data = figure.groups()
        return figure[0].replace(data, heat_map if '"type":"heat"' in data else over_steps.get(caption, data))

    (folder / "whole.html").write_text(FIGURE.sub(at_full_size, wide))
    return folder / "whole.html"


def seconds_to_draw(browser, path):
    """From asking a new tab for the page until the frame after every figure was painted."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    start = time.monotonic()
    page.goto(path.as_uri())
    page.evaluate(NEXT_FRAME)
    seconds = time.monotonic() - start
    assert set(page.locator("canvas").evaluate_all(DRAWN)) == {True}
    assert page.get_by_text(f"Highest mean: rank {2 * RANKS // 3},").count() == 1
    page.close()
    return seconds


def main(folder):
    path = whole_page(folder)
    with chromium() as browser:
        seconds = [seconds_to_draw(browser, path) for _ in range(5)]
    print(f"{RANKS} ranks of {STEPS} steps; five loads took {min(seconds):.2f} to {max(seconds):.2f} s")
    goals = Goals()
    goals.under("its size", path.stat().st_size / 1e6, goal=5, form="{:.2f} MB")
    goals.under("the median time to draw it", statistics.median(seconds), goal=2, form="{:.2f} s")
    return goals.exit_status()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
