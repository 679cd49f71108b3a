"""The page in a real browser."""

import contextlib
import random

import pytest
from support import ampscope
from support.browser import chromium
from support.nccl import pair_log
from support.simulated import write_ranks, write_trace

MARKUP = '</script><img src="missing.png" onerror="document.title=1"><!--'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def opened(browser, path, scheme="light"):
    """Fails if the page logs anything, throws, or asks for anything but itself."""
    page = browser.new_page(color_scheme=scheme, offline=True)
    events = []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    drawn = """(all) => all.map((c) =>
        c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some((x) => x))"""
    assert set(page.locator("canvas").evaluate_all(drawn)) == {True}
    yield page
    assert events == [path.as_uri()]
    page.close()


def timeline_of(page):
    return page.locator("section", has=page.get_by_role("heading", name="Timeline"))


def test_the_matrix_of_links_explains_its_cells(browser, tmp_path):
    rates = {("a", "<b>"): 10, ("a", "c"): 40, ("<b>", "c"): 40}
    (tmp_path / "pairs.log").write_text("".join(pair_log(*pair, rate) for pair, rate in rates.items()))
    ampscope("report", tmp_path / "pairs.log", "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        page.locator("canvas").first.hover(position={"x": 130, "y": 15})
        assert page.locator("#tip").inner_text() == "<b> to a\n25% of the usual rate"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_markup_stays_text_and_the_timeline_zooms(browser, tmp_path, scheme):
    for rank in range(2):
        write_trace(tmp_path / f"rank{rank}.json", [10_000] * 8 + [20_000], kernel=MARKUP)
    ampscope("report", tmp_path, "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html", scheme) as page:
        assert page.locator("h2").first.inner_text() == "Findings"
        assert page.locator("img").count() == 0
        assert MARKUP in page.locator("body").inner_text()
        timeline = timeline_of(page)
        assert timeline.locator("option").all_inner_texts() == ["typical step (1)", "worst step (9)"]
        canvas = timeline.locator(".scroller canvas")
        canvas.hover(position={"x": 300, "y": 22})
        assert page.locator("#tip").inner_text() == f"{MARKUP}\nrank 0, compute: 9 ms, from 0"
        before = canvas.evaluate("(c) => c.toDataURL()")
        timeline.get_by_text("Zoom in").click()
        assert canvas.evaluate("(c) => c.toDataURL()") != before


def test_a_comparison(browser, tmp_path):
    runs = [write_trace(tmp_path / f"{time}.json", [time] * 20) for time in (10_000, 12_000)]
    ampscope("compare", *runs, "-o", tmp_path / "compare.html")
    with opened(browser, tmp_path / "compare.html") as page:
        page.locator("canvas").first.hover(position={"x": 500, "y": 42})
        assert "1.200 (1.200 to 1.200): slower" in page.locator("#tip").inner_text()


def test_256_ranks_stay_under_5_mb(browser, tmp_path):
    """Past 1,000 steps every figure is binned. bench_page.py runs 10,000."""
    times = random.Random(1).choices(range(100_000, 200_000), k=1000)
    write_ranks(tmp_path / "run", 256, times)
    ampscope("report", tmp_path / "run", "-o", tmp_path / "report.html", timeout=600)
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    with opened(browser, tmp_path / "report.html") as page:
        assert "256 ranks on GPU" in page.title() and "1000 steps" in page.title()
        timeline_of(page).locator("select").select_option(index=1)


def test_the_navigation_leads_to_each_section_and_stays_in_view(browser, tmp_path):
    for rank in range(2):
        write_trace(tmp_path / f"rank{rank}.json", [10_000] * 9)
    ampscope("report", tmp_path, "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
        page.get_by_role("link", name="Timeline").click()
        navigation, heading = page.locator("nav").bounding_box(), timeline_of(page).bounding_box()
        assert navigation["y"] == 0 and navigation["height"] <= heading["y"] < page.viewport_size["height"]
