"""Damaged, foreign and oddly saved files."""

import gzip
import json
import os
import random
import re
import sqlite3

import pytest
from support import ampscope, quality, report
from support.foreign import (
    GEMM,
    apex,
    host,
    imported,
    kernel,
    kineto,
    lane_figures,
    nccl_tests,
    nsys_tables,
    training,
    training_figures,
    write_database,
)

LOG = "".join(apex(2**power) for power in (15, 14, 13))
DAMAGE = {"damaged_events", "repaired_events", "truncated_files", "impossible_durations"}


def damage(result):
    return {name: count for name, count in quality(result).items() if name in DAMAGE}


def refusal(*inputs):
    result = ampscope("report", *inputs, expect=2)
    assert result.stdout == ""
    assert all(str(path) in result.stderr for path in inputs)
    return result.stderr


def kernels(count):
    return [kernel(GEMM, 1000 + 10 * index, 5, note="}, {") for index in range(count)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_cut_anywhere_loses_only_the_event_that_it_falls_in(save, indent):
    whole = kineto(kernels(3000), indent=indent)
    ends = [found.end() for found in re.finditer(rb'{"\s*}\s*}', whole)]
    assert len(ends) == 3000
    cuts = random.Random(1).sample(range(ends[0], ends[-1]), 25)
    for cut in [*cuts, ends[5], ends[5] + 1, ends[-1], len(whole) - 5]:
        result = report(save(whole[:cut]))
        kept = [end for end in ends if end <= cut]
        partial = cut <= ends[-1] and whole[kept[-1] : cut].strip(b", \n")
        assert result["lanes"][0]["kernels"] == len(kept)
        assert damage(result) == {"truncated_files": 1, **({"damaged_events": 1} if partial else {})}


def test_a_cut_gzip_file_keeps_what_came_before(save):
    packed = gzip.compress(kineto(kernels(3000)))
    result = report(save(packed[: len(packed) // 2]))
    assert 1000 < result["lanes"][0]["kernels"] < 2000
    assert damage(result)["truncated_files"] == 1


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("raw", "mended"),
    [
        (b'say "hi"', 'say "hi"'),
        (b'one " quote', 'one " quote'),
        (b'{"a": "b", "c": 1}', '{"a": "b", "c": 1}'),
        (b"C:\\dir\\", "C:\\dir\\"),
        (b"\xff\xfe stray", "?? stray"),
        (b"nul\0 and\nline", "nul? and?line"),
    ],
)
def test_raw_bytes_in_a_name_lose_nothing(save, raw, mended, indent):
    events = kernels(3000)
    for index in (0, 1500, 1501, 2999):
        events[index]["name"] = "RAW"
    result = report(save(kineto(events, indent=indent).replace(b"RAW", raw)))
    assert {row["name"]: row["count"] for row in result["top_kernels"]} == {GEMM: 2996, mended: 4}
    assert damage(result) == {"repaired_events": 4}


def test_a_run_of_zeros_loses_only_the_events_that_it_touches(save):
    events = kernels(3000)
    events[700]["name"], events[702]["name"] = "FROM", "UNTIL"
    whole = kineto(events)
    start, end = whole.index(b"FROM"), whole.index(b"UNTIL") + 20
    result = report(save(whole[:start] + bytes(end - start) + whole[end:]))
    # What is left of the first and the last may read as one event with a strange name.
    assert result["lanes"][0]["kernels"] in (2997, 2998)
    assert damage(result)


@pytest.mark.parametrize("duration", [-5, 10**11, 18446744073709551, 1e300, 50_000])
def test_an_impossible_duration_is_flagged_and_not_summed(save, duration):
    result = report(save(kineto([*training(6), kernel(GEMM, 1050, duration)])))
    assert lane_figures(result) == [training_figures(6)]
    assert damage(result) == {"impossible_durations": 1}


def members(content):
    return b"".join(gzip.compress(content[at : at + 97]) for at in range(0, len(content), 97))


SAVED_AS = {
    "byte-order mark": lambda content: b"\xef\xbb\xbf" + content,
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "UTF-16": lambda content: content.decode().encode("utf-16"),
    "gzip": gzip.compress,
    "gzip members": members,
    "padded gzip": lambda content: gzip.compress(content) + bytes(512),
}


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("content", [kineto(training()), LOG.encode(), nccl_tests().encode()], ids=len)
def test_the_way_a_file_is_saved_changes_nothing(save, content, way):
    expected = report(save(content))
    assert report(save(SAVED_AS[way](content))) == expected


@pytest.mark.parametrize(
    "form",
    [
        "\x1b[1;32m{}\x1b[0m",
        "[rank0]: {}",
        "[default0]:{}",
        " 0: {}",
        "[1,0]<stdout>:{}",
        "node-1.cluster: {}",
        "10.0.0.1: {}",
        "\x1b[36m(worker pid=12)\x1b[0m {}",
        "2024-05-01T10:00:00.123456789Z {}",
        "[pod/job-launcher-x1/main] {}",
        "I0105 my own logger> {}",
    ],
)
@pytest.mark.parametrize("content", [LOG, nccl_tests()], ids=["log", "nccl-tests"])
def test_colours_and_launcher_prefixes_change_nothing(save, content, form):
    expected = report(save(content))
    assert report(save("".join(form.format(line) + "\n" for line in content.splitlines()))) == expected


def test_logs_with_nuls_and_no_break_spaces(save):
    expected = report(save(LOG))
    for text in (LOG.replace(" ", "\xa0"), "\0" * 100_000 + LOG, LOG.replace("step", "st\0ep"), LOG.strip()):
        assert report(save(text)) == expected


@pytest.mark.parametrize(("lost", "skipped"), [(6, 3), (20, 2)])
def test_a_log_cut_inside_its_last_line_shows_no_false_scale(save, lost, skipped):
    result = report(save(LOG[:-lost]))
    assert (result["amp"]["skipped"], result["amp"]["min_scale"]) == (skipped, 16384)
    assert quality(result)["damaged_log_lines"] == 1


@pytest.mark.parametrize("rank", [3.0, "3"])
def test_a_rank_that_another_tool_rewrote(save, rank):
    assert report(save(kineto(training(), rank, 4)))["ranks"][0]["rank"] == 3


def test_a_damaged_later_gzip_member_is_counted(save):
    result = report(save(gzip.compress(LOG.encode()) + b"XX" + gzip.compress(LOG.encode())[2:]))
    assert (result["amp"]["skipped"], damage(result)) == (3, {"truncated_files": 1})


def with_bad_checksum(packed):
    return packed[:-8] + bytes(4) + packed[-4:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\x1f\x8b\x08", "cut off"),
        (with_bad_checksum(gzip.compress(kineto(kernels(3000)))), "corrupt"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "no format"),
        (b"PK\x03\x04....", "archive"),
        (b'{"loss": 1}', "no traceEvents"),
        (b'{"schemaVersion": 1, "devicePro', "cut off"),
        (kineto([]), "no operator"),
        (kineto(kernels(1))[:200], "no whole event"),
        (b'{"traceEvents": [' + b"[" * 100_000, "no whole event"),
        (b"epoch 1 accuracy 0.3\n", "no line from"),
        (nccl_tests(rows=[]).encode(), "no whole result row"),
        (b"SQLite format 3\0" + b"x" * 4000, "cannot read the database"),
        (kineto([host("aten::mm", 1, 1, "cpu_op") | {"pid": pid} for pid in (1, 2)]), "2 processes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_its_cause(save, tmp_path, content, cause):
    path = save(content)
    assert cause in refusal(path)
    for command in ("import", "export"):
        assert cause in ampscope(command, path, "-o", tmp_path / "out", expect=2).stderr
    assert list(tmp_path.iterdir()) == [path]


def test_unusable_databases_and_paths(save, tmp_path):
    assert "not one from" in refusal(write_database(tmp_path / "other.db", {"people(name)": [("x",)]}))
    whole = write_database(tmp_path / "whole.sqlite", nsys_tables()).read_bytes()
    assert "cut off" in refusal(save(whole[: len(whole) // 2]))
    assert "cut off" in refusal(save(gzip.compress(whole[: len(whole) // 2])))
    assert "Check the path" in refusal(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(tmp_path / "pipe")
    assert "holds no trace" in refusal(save("text", "folder/notes.txt").parent)


def test_a_folder_may_hold_other_things(save, tmp_path):
    save(kineto(training()), "trace.json")
    ampscope("export", tmp_path, "-o", tmp_path / "timeline.json")
    ampscope("report", tmp_path, "-o", tmp_path / "report.json")
    (tmp_path / "latest").symlink_to("gone")
    result = ampscope("report", "--format", "json", tmp_path)
    assert result.stderr.count("skipping") == 3
    assert lane_figures(json.loads(result.stdout)) == [training_figures()]


@pytest.mark.parametrize(("rank", "source"), [(1, "contents"), (None, "file names")])
def test_two_files_that_claim_one_rank(save, rank, source):
    paths = [save(kineto(training(steps), rank), f"{steps}-rank1.json") for steps in (3, 4)]
    assert f"both claim rank 1 (by their {source})" in refusal(*paths)


def test_inputs_are_left_as_they_were(tmp_path):
    path = write_database(tmp_path / "input?#%.sqlite", nsys_tables())
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.close()
    before = (path.read_bytes(), path.stat().st_mtime_ns, tmp_path.stat().st_mtime_ns)
    assert len(report(path)["lanes"]) == 2
    assert tmp_path.stat().st_mtime_ns == before[2]
    for command in (["report"], ["import", "--force"], ["export", "--force"]):
        ampscope(*command, path, "-o", path, expect=2)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before[:2]


def test_gradients_past_the_limit_are_counted(save):
    inputs = {"Input Dims": [[4]], "Input type": ["float"]}
    gradients = [host("torch::autograd::AccumulateGrad", at, 1, "cpu_op", **inputs) for at in range(50_007)]
    path = save(kineto(training() + gradients, indent=None))
    assert quality(report(path))["gradients_dropped"] == 7


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_keeps_every_character(save, encoding):
    # Long enough for the file to be read in pieces, with pairs of surrogates on both sides of an even place.
    names = ["é世" + "\U0001f600" * 100_000, "x", "é" + "\U0001f600" * 100_000, "half \ud800 a pair"]
    events = [host(name, 10 * index, 5) for index, name in enumerate(names)]
    text = "\ufeff" + json.dumps({"traceEvents": events}, ensure_ascii=False)
    path = save(text.encode(encoding, "surrogatepass"))
    found = imported(path, "SELECT name FROM ranges ORDER BY start_ns")
    assert [name for (name,) in found] == [*names[:3], "half \ufffd a pair"]
