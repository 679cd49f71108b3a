"""ampscope.load()"""

import html
import importlib
import math
import sys

import pytest
from support import BUILD, foreign, logs, report


@pytest.fixture
def package(monkeypatch):
    monkeypatch.syspath_prepend(BUILD / "lib" / "ampscope" / "python")
    monkeypatch.setenv("PATH", "")
    return importlib.import_module("ampscope")


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "-trace.json"
    path.write_bytes(foreign.kineto(foreign.training(6)))
    return path


def test_it_is_the_programs_report(package, trace):
    assert dict(package.load(trace)) == report(trace)
    assert package.load(trace, last=2).rows["steps"] == report(trace, "--last", 2)["steps"]
    assert str(package.load(trace)).startswith("ampscope report")


def test_tables_are_data_frames_with_pandas_and_rows_without(package, trace, monkeypatch):
    loaded = package.load(trace)
    assert loaded.table("steps")["duration_ns"].tolist() == [step["duration_ns"] for step in loaded["steps"]]
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert loaded.table("parts") == loaded["run_time"]["parts"]
    with pytest.raises(KeyError, match="Choose from"):
        loaded.table("step")


def test_a_nan_is_a_float(package, tmp_path):
    rows = [*logs.rows(12, 10), *(logs.Row(step, logs.NAN, logs.NAN) for step in (130, 140, 150))]
    (tmp_path / "trainer_state.json").write_text(logs.trainer_state(rows))
    assert math.isnan(package.load(tmp_path)["spikes"][0]["peak"])


def test_a_notebook_gets_the_page_in_a_frame(package, trace):
    loaded = package.load(trace)
    assert html.unescape(loaded._repr_html_().split('srcdoc="')[1].removesuffix('"></iframe>')) == loaded.page


def test_bad_input_raises_the_programs_message(package, tmp_path):
    with pytest.raises(ValueError, match=r"missing\.db: cannot be opened"):
        package.load(tmp_path / "missing.db")
