"""Words that readers could not follow stay off the screen."""

import re

import pytest
from support import ROOT, ampscope, foreign, logs

# JSON keys such as `tail_ns`, the CSV table `lanes` and the flag --chunks keep their names.
RETIRED = re.compile(
    r"(?<![\w`-])(recoverable|tail|lanes?|chunks?|by habit|beside|fullest|cures?|mend(ed)?|thrown away"
    r"|(stands?|stood) still|in place of|(it|that|job) is no|^is no|in silence|(ms|\}) a step)(?![\w`])",
    re.IGNORECASE,
)
SOURCES = [
    *(file for folder in ("reports", "cli") for file in sorted((ROOT / folder).rglob("*.[ch]pp"))),
    ROOT / "analyzers/diagnosis/catalogue.hpp",
    ROOT / "analyzers/model/note_catalogue.hpp",
]


def sentences_in(source):
    """The string literals with more than one word, joined where they span lines."""
    code = re.sub(r"^\s*//.*", "", source.read_text(), flags=re.MULTILINE).replace("'\"'", "")
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*"', "", code))
    return [each for each in literals if " " in each]


def test_no_message_has_a_retired_word():
    sentences = [each for source in SOURCES for each in sentences_in(source)]
    assert len(sentences) > 1000
    assert not [each for each in sentences if RETIRED.search(each)]


@pytest.fixture
def traces(tmp_path):
    paths = [tmp_path / f"rank{rank}.json" for rank in (0, 1)]
    for rank, path in enumerate(paths):
        path.write_bytes(foreign.kineto(foreign.training(8), rank, world=2))
    return paths


@pytest.mark.parametrize("command", ["report", "predict", "compare"])
def test_no_heading_or_cell_has_one(command, traces):
    assert not RETIRED.findall(ampscope(command, "--full", *traces).stdout)


def test_a_device_is_under_its_own_heading_and_exposed_comm_is_explained(traces):
    text = ampscope("report", *traces).stdout
    heading, row = re.search(r"\n( +rank .*exposed comm.*)\n(.*)", text).groups()
    assert heading[row.index("GPU 0") :].startswith("device")
    assert "Exposed comm is communication that" in " ".join(text.split())


def test_no_line_ends_between_a_number_and_its_unit(traces):
    events = [{**each, "ts": 2 * each["ts"], "dur": 2 * each["dur"]} for each in foreign.training(8)]
    traces[1].write_bytes(foreign.kineto(events, world=2))
    # A longer name moves the end of the line through the sentence that follows it.
    names = ["n" * length for length in range(60, 90, 2)]
    texts = [ampscope("compare", traces[0], f"{name}={traces[1]}").stdout for name in names]
    assert any(re.search(r"\n +\+\d+ us", text) for text in texts)
    assert not any(re.search(r"\d\n +us\b", text) for text in texts)


@pytest.mark.parametrize("bad_steps", [range(20, 41), [10, 20, 30]], ids=["for good", "now and then"])
def test_a_run_with_no_scaler_hears_nothing_of_loss_scales(tmp_path, bad_steps):
    run = [
        row._replace(loss=logs.NAN, norm=logs.NAN) if row.step in bad_steps else row for row in logs.rows()
    ]
    (tmp_path / "train.log").write_text(logs.text_of(logs.torchtitan(run)))
    text = ampscope("report", "--full", tmp_path / "train.log").stdout
    assert "NaN" in text and not re.search(r"\bscal(e|er|ed|ing)\b", text), text
