"""Text, Markdown, CSV and JSON tell the same, and keep a trace's names as text."""

import csv
import io
import json

import pytest
from support import ampscope, report
from support.simulated import write_trace

NAME = '=cmd|"<b>x</b>",\x1b[2J`[a](b)'


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "trace.json", [10_000] * 6, kernel=NAME)


def test_text_fits_a_screen_and_cannot_move_the_cursor(tmp_path):
    for rank in range(16):
        write_trace(tmp_path / f"rank{rank}.json", [10_000] * 6, kernel=NAME + "x" * 500)
    text = ampscope("report", tmp_path).stdout
    assert "\x1b" not in text
    assert "median 10.0 ms" in text
    assert len(text.splitlines()) <= 50
    assert max(map(len, text.splitlines())) <= 100


def test_a_healthy_job_takes_40_lines_and_says_what_full_has(tmp_path):
    shapes = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}
    for rank in range(8):
        trace = json.loads(write_trace(tmp_path / "trace", [100_000] * 12, rank=rank).read_text())
        # Operators, several kernels and collectives of several sizes give it more to say than fits.
        for event in list(trace["traceEvents"]):
            if event["cat"] == "kernel":
                event["name"] += f"_{event['args']['correlation'] % 5}"
                event["args"]["In msg nelems"] = 4 ** (event["args"]["correlation"] // 2)
            elif event["name"].startswith("ProfilerStep"):
                operator = {"cat": "cpu_op", "name": "aten::mm", "dur": 10, "args": shapes}
                trace["traceEvents"].append({**event, **operator})
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    traces = sorted(tmp_path.glob("rank*.json"))
    text, full = ampscope("report", *traces).stdout, ampscope("report", *traces, "--full").stdout
    assert "nothing stands out" in text and "Step time and overlap" in text and "Data quality" in text
    assert len(text.splitlines()) <= 40 and max(map(len, text.splitlines())) <= 100
    assert text.endswith("\nMore with --full: Bandwidth\n") and "\nBandwidth: " not in text
    assert "\nBandwidth: " in full and "More with" not in full


def test_json_keeps_the_name(trace):
    assert report(trace)["top_kernels"][0]["name"] == NAME


def test_markdown_escapes_the_name(trace):
    assert (
        r'=cmd\|"\<b\>x\</b\>",\\x1b\[2J\`\[a\](b)'
        in ampscope("report", trace, "--format", "markdown").stdout
    )


def test_csv_is_one_rectangle_and_starts_no_formula(trace):
    rows = list(csv.reader(io.StringIO(ampscope("report", trace, "--format", "csv").stdout)))
    assert len({len(row) for row in rows}) == 1
    assert {"lanes", "steps", "amp", "bandwidth"} <= {row[0] for row in rows}
    assert not any(cell.startswith("=") for row in rows for cell in row)
    steps = csv.DictReader(io.StringIO(ampscope("report", trace, "--table", "steps").stdout))
    assert [(row["duration_ns"], row["loss_scale"]) for row in steps] == [("10000000", "")] * 6


def test_a_report_replaces_a_report_and_never_a_trace(trace, tmp_path):
    before = trace.read_bytes()
    assert "would be lost" in ampscope("report", trace, "-o", trace, expect=2).stderr
    assert trace.read_bytes() == before
    for name in ["out.json", "out.md", "out.csv", "out.html", "out.txt"] * 2:
        ampscope("report", trace, "-o", tmp_path / name)
    assert (tmp_path / "out.md").read_text().startswith("# ampscope report")
    assert "cannot be written" in ampscope("report", trace, "-o", tmp_path / "no/out.json", expect=2).stderr


def test_no_finding_is_no_praise_where_there_are_no_steps(tmp_path):
    trace = write_trace(tmp_path / "trace.json", [10_000] * 6, comm=10)
    assert "nothing stands out" in ampscope("report", trace).stdout
    stepless = tmp_path / "stepless.json"
    stepless.write_text(
        trace.read_text().replace("ProfilerStep#", "Part ").replace("Optimizer.step#", "Other ")
    )
    assert "speed was not judged" in ampscope("report", stepless).stdout


def test_json_has_every_csv_table_with_its_columns_and_values(tmp_path):
    for rank in range(2):
        write_trace(tmp_path / f"rank{rank}.json", [10_000] * 8, rank=rank, comm=4000)
    result = report(tmp_path)
    assert "Prediction" in ampscope("report", tmp_path, "--full").stdout
    tables = {**result["prediction"], **result["amp"], **result, "summary": result}
    tables["run_time"] = result["run_time"]["parts"]
    rows = csv.DictReader(io.StringIO(ampscope("report", tmp_path, "--format", "csv").stdout))
    for name in {row["table"] for row in rows}:
        flat = list(csv.DictReader(io.StringIO(ampscope("report", tmp_path, "--table", name).stdout)))
        nested = tables[name] if isinstance(tables[name], list) else [tables[name]]
        assert len(flat) == len(nested), name
        for row, same in zip(flat, nested):
            numbers = {key: same[key] for key in row if type(same[key]) in (int, float)}
            assert {key: float(row[key]) for key in numbers} == numbers, name


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "json", "csv"])
def test_a_report_is_replaced_by_the_next_and_is_never_taken_for_a_log(tmp_path, suffix):
    lines = [f"step {step}: loss {3 - step / 100:.3f}, time 210.0ms" for step in range(60)]
    lines += ["Traceback (most recent call last):", '  File "train.py", line 7, in <module>', "KeyError: 'x'"]
    (tmp_path / "job.out").write_text("\n".join(lines) + "\n")
    written = []
    for _ in range(2):
        ampscope("report", tmp_path, "--full", "-o", tmp_path / f"report.{suffix}")
        written.append(report(tmp_path))
    assert written[0] == written[1] and written[0]["step_count"] >= 59
