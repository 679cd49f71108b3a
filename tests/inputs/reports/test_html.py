"""The page in a real browser."""

import contextlib
import html
import json
import random
import re

import pytest
from support import ampscope, logs
from support.browser import DRAWN, NEXT_FRAME, chromium
from support.nccl import pair_log
from support.simulated import write_ranks, write_trace

MARKUP = '</script><img src="missing.png" onerror="document.title=1"><!--'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def opened(browser, path, scheme="light", width=1366):
    """Fails if the page logs anything, throws, or asks for anything but itself."""
    page = browser.new_page(color_scheme=scheme, offline=True, viewport={"width": width, "height": 768})
    events = []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    page.evaluate(NEXT_FRAME)
    assert set(page.locator("canvas").evaluate_all(DRAWN)) == {True}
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
    """Past 1,000 steps every figure is binned. bench_page.py has 1,024 ranks of 100,000."""
    times = random.Random(1).choices(range(100_000, 200_000), k=1000)
    write_ranks(tmp_path / "run", 256, times)
    ampscope("report", tmp_path / "run", "-o", tmp_path / "report.html", timeout=600)
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    with opened(browser, tmp_path / "report.html") as page:
        assert "256 ranks on GPU" in page.title() and "1000 steps" in page.title()
        timeline_of(page).locator("select").select_option(index=1)


@pytest.mark.parametrize("width", [1366, 390])
def test_the_navigation_leads_to_each_section_and_stays_in_view(browser, tmp_path, width):
    for rank in range(2):
        write_trace(tmp_path / f"rank{rank}.json", [10_000] * 9)
    ampscope("report", tmp_path, "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html", width=width) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
        page.locator("nav").get_by_role("link", name="Timeline").click()
        navigation, section = page.locator("nav").bounding_box(), timeline_of(page).bounding_box()
        assert navigation["y"] == 0 and 0 <= section["y"] < 100
        assert navigation["height"] <= section["y"] or navigation["x"] + navigation["width"] <= section["x"]


def test_links_work_in_a_notebooks_frame(browser, tmp_path):
    report = ampscope("report", write_trace(tmp_path / "trace.json", [10_000] * 6), "--format", "html").stdout
    frame = f'<iframe sandbox="allow-scripts" width=900 height=500 srcdoc="{html.escape(report)}"></iframe>'
    (tmp_path / "notebook.html").write_text(frame)
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    page.frames[1].locator("nav").get_by_role("link", name="Timeline").click()
    assert page.frames[1].url == "about:srcdoc"
    assert page.frames[1].locator("#timeline").bounding_box()["y"] < 100
    page.close()


def test_the_first_screen_says_how_the_run_went(browser, tmp_path):
    rows = [row._replace(loss=30.0) if row.step == 25 else row for row in logs.rows()]
    crash = [
        "Traceback (most recent call last):",
        '  File "/home/me/<b>/train.py", line 41, in main',
        "ValueError: bad batch",
    ]
    (tmp_path / "train.log").write_text(logs.text_of([*logs.torchtitan(rows), *crash]))
    ampscope("report", tmp_path / "train.log", "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        facts = dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts()))
        assert facts["Ending"] == "failed: exception (step 40)" and facts["Median step"] == "2.00 s"
        assert re.fullmatch(r"20\d\d-\d\d-\d\d \d\d:\d\d by the log's clock", facts["Date"])
        assert page.locator(".command").inner_text().endswith("train.log")
        assert page.locator(".source").inner_text() == "main (/home/me/<b>/train.py:41)"
        assert page.locator("aside figcaption").all_inner_texts() == ["Loss", "Step time after warm-up"]
        for part in page.locator("header, .finding summary, aside canvas").all():
            assert part.bounding_box()["y"] + part.bounding_box()["height"] <= 768
        links = page.locator(".finding a")
        assert links.all_inner_texts() == ["Ending", "Loss and gradients"]
        for link in links.all():
            assert page.locator(f"{link.get_attribute('href')} h2").inner_text() == link.inner_text()


def test_one_slow_rank_and_one_slow_step_stand_out_among_1024_ranks(browser, tmp_path):
    write_ranks(tmp_path / "run", 1024, [10_000] * 6)
    for rank, times in {701: [11_000] * 6, 333: [10_000] * 3 + [15_000] + [10_000] * 2}.items():
        (tmp_path / f"run/rank{rank}.json").unlink()
        write_trace(tmp_path / f"run/rank{rank}.json", times)
    ampscope("report", tmp_path / "run", "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        bars = json.loads(page.locator("#step-time-and-overlap script").text_content())["rows"]
        assert [row["name"] for row in bars[:2]] == ["rank 701", "rank 333"] and len(bars) == 16
        assert page.get_by_text("Highest mean: rank 701, 10 ms. Median: 9 ms.").count() == 1
        canvas = page.locator("#ranks-by-steps canvas")
        x = round(0.58 * canvas.bounding_box()["width"])
        # A band is 3 pixels high, and has 8 ranks.
        y_of = {rank: 18 + 3 * (rank // 8) + 1 for rank in (0, 333, 701)}
        green = """(canvas, [x, y]) => {
            const copy = new OffscreenCanvas(1, 1).getContext('2d');
            copy.drawImage(canvas, x, y, 1, 1, 0, 0, 1, 1);
            return copy.getImageData(0, 0, 1, 1).data[1];
        }"""
        usual, slow_step, slow_rank = (canvas.evaluate(green, [x, y]) for y in y_of.values())
        assert slow_step < slow_rank - 30 and slow_rank < usual - 20
        canvas.hover(position={"x": x, "y": y_of[333]})
        assert page.locator("#tip").inner_text() == "rank 333, step 4\n14 ms"


def test_a_curve_of_many_steps_keeps_its_peak(tmp_path):
    trace = write_trace(tmp_path / "trace.json", [10_000] * 1234 + [10_500] + [10_000] * 1800)
    page = ampscope("report", trace, "--format", "html").stdout
    (line,) = json.loads(re.search('"application/json">([^<]*)', page)[1])["series"]
    assert len(line["points"]) < 1100 and max(line["points"], key=lambda point: point[1])[:2] == [
        1235,
        10.5e6,
    ]


def test_a_narrow_axis_has_two_labels(browser, tmp_path):
    write_trace(tmp_path / "rank0.json", [10_000] * 8)
    ampscope("report", tmp_path, "-o", tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        assert page.evaluate("scale([1, 99], [0, 300], {unit: 'count'}).ticks(64)") == [20, 40, 60, 80]


def test_long_names_are_cut_where_they_are_alike(browser, tmp_path):
    trace = write_trace(tmp_path / "trace.json", [10_000] * 6)
    ampscope("report", trace, "-o", tmp_path / "report.html")
    names = [
        f"base_model.model.decoder.layers.{layer}.self_attention.{part}.lora_A.default"
        for layer in (3, 17)
        for part in ("q_proj", "v_proj")
    ]
    with opened(browser, tmp_path / "report.html") as page:
        labels = page.evaluate("(names) => cutWhereAlike(names, (text) => text.length <= 30)", names)
    assert len(set(labels)) == 4 and max(map(len, labels)) <= 30
    assert "17." in labels[3] and "v_" in labels[3]
