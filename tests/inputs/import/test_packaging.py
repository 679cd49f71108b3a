"""Archives, compression, standard input, duplicates, profiler cycles and formats that are not read."""

import gzip
import io
import json
import random
import subprocess
import tarfile
import zipfile

import pytest
from support import AMPSCOPE, ROOT, ampscope, quality, report, run
from support.foreign import (
    apex,
    kineto,
    lane_figures,
    nsys_tables,
    training,
    training_figures,
    write_database,
)
from support.logs import ARCHIVERS, COMPRESSORS, tar, zipped

LOG = "".join(apex(2**power) for power in (15, 14, 13)).encode()
FILES = {
    "run/rank0.json": kineto(training(), None),
    "run/rank1.json.gz": gzip.compress(kineto(training(4), None)),
    "run/train.log": LOG,
    "run/notes.txt": b"nothing",
}


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    assert not list(scratch.iterdir())


def refusal(*inputs, **options):
    return ampscope("report", *inputs, expect=2, **options).stderr


@pytest.mark.parametrize("kind", ARCHIVERS)
def test_an_archive_is_the_folder_that_it_holds(save, tmp_path, kind):
    for name, content in FILES.items():
        save(content, f"plain/{name}")
    path = save(ARCHIVERS[kind](FILES), "packed")
    inside = f"{path}/inner.zip" if " in " in kind else str(path)
    result = ampscope("report", "--format", "json", path)
    expected = ampscope("report", "--format", "json", tmp_path / "plain")
    assert result.stdout == expected.stdout.replace(str(tmp_path / "plain"), inside)
    assert result.stderr == expected.stderr.replace(str(tmp_path / "plain"), inside)


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_compressed_file_is_the_file(save, tmp_path, kind):
    database = write_database(tmp_path / "nsys", nsys_tables()).read_bytes()
    for content in (LOG, kineto(training(), None), database):
        expected = report(save(content, "rank3"))
        assert report(save(COMPRESSORS[kind](content), "rank3")) == expected


def test_a_spool_in_an_archive_beside_itself(save):
    spool = ROOT / "tests/inputs/spool/version-1.spool"
    path = save(tar({f"run.spool/{file.name}": file.read_bytes() for file in spool.iterdir()}))
    assert report(path)["steps"] == report(spool)["steps"]
    assert quality(report(path, spool))["duplicate_inputs"] == 1


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "tar.xz", "zip"])
def test_a_cut_archive_keeps_what_came_before(save, kind):
    packed = ARCHIVERS[kind]({"a.log": LOG, "weights": b"\0\1" + random.Random(1).randbytes(1 << 20)})
    result = report(save(packed[: len(packed) // 2]))
    assert (result["amp"]["skipped"], quality(result)["truncated_files"]) == (3, 1)


def test_a_corrupt_archive_is_refused(save):
    packed = tar({"a.log": LOG, "b": bytes(1 << 20)}, "gz")
    assert "corrupt" in refusal(save(packed[:-8] + bytes(4) + packed[-4:]))
    stored = zipped({"a.log": LOG}, zipfile.ZIP_STORED)
    assert "cannot be unpacked" in refusal(save(stored.replace(b"16384", b"16385")))


def test_an_error_names_the_file_inside(save):
    path = save(tar({"run/empty.json": kineto([])}))
    assert f"{path}/run/empty.json: has no operator" in refusal(path)
    assert "holds no trace" in refusal(save(tar({"notes": b"text"})))


def test_names_and_links_lead_nowhere_else(save, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        for name in ("out/a.log", "../../b.log", f"{tmp_path}/c.log"):
            entry = tarfile.TarInfo(name)
            entry.size = len(LOG)
            archive.addfile(entry, io.BytesIO(LOG))
    path = save(packed.getvalue())
    assert quality(report(path))["duplicate_inputs"] == 2
    assert list(tmp_path.iterdir()) == [path]


def test_limits(save):
    nested = LOG
    for _ in range(4):
        nested = zipped({"inner": nested})
    assert report(save(nested))["amp"]["skipped"] == 3
    assert "more than 4 deep" in refusal(save(zipped({"inner": nested})))
    huge = tarfile.TarInfo("huge")
    huge.size = 1 << 32
    assert "1,000 times its size" in refusal(save(huge.tobuf() + bytes(1024)))
    assert "64 folders" in refusal(save(tar({"a/" * 70 + "log": LOG})))


def test_an_archive_is_not_written_over(save):
    path = save(tar(FILES))
    for command in (["report"], ["import", "--force"]):
        ampscope(*command, path, "-o", path, expect=2)
    assert path.read_bytes() == tar(FILES)


def test_a_file_that_is_met_twice_counts_once(save, tmp_path):
    trace = kineto(training())
    paths = [
        save(trace, "a.json"),
        save(gzip.compress(trace), "a.json.gz"),
        save(tar({"a.json": trace}), "a.tar"),
    ]
    for inputs, count in [(paths, 2), ([paths[0], paths[0]], 1), ([tmp_path, paths[0]], 3)]:
        result = report(*inputs)
        assert (lane_figures(result), quality(result)["duplicate_inputs"]) == ([training_figures()], count)


def test_files_that_only_begin_alike_both_count(save):
    paths = [save(kineto(training(steps), None), f"{steps}.json") for steps in (200, 201)]
    assert len(report(*paths)["ranks"]) == 2


@pytest.mark.parametrize("content", [LOG, gzip.compress(kineto(training())), zipped(FILES)], ids=len)
def test_standard_input(save, content):
    path = save(content)
    expected = ampscope("report", "--format", "json", path).stdout.replace(str(path), "standard input")
    piped = subprocess.run([AMPSCOPE, "report", "--format", "json", "-"], input=content, capture_output=True)
    assert piped.stdout.decode() == expected


def test_other_streams(save):
    assert "standard input: is empty" in refusal("-", input="")
    result = run("bash", "-c", '"$0" report --format json <(cat "$1")', AMPSCOPE, save(LOG))
    assert json.loads(result.stdout)["amp"]["skipped"] == 3


def cycle(rank, first_step, pid=None, clock="goes on"):
    """Three steps of a trace that began at step 0, with the correlation ids of a first cycle."""
    events = training()
    late = 1000 * first_step
    for event in events:
        event["ts"] += late if clock == "goes on" else 0
        if event["name"].startswith("ProfilerStep#"):
            event["name"] = f"ProfilerStep#{first_step + int(event['name'][13:])}"
        if pid and event["cat"] != "kernel":
            event["pid"] = pid
    trace = json.loads(kineto(events, rank, 2))
    trace["baseTimeNanoseconds"] += 1000 * late if clock == "has a new base" else 0
    return json.dumps(trace)


@pytest.mark.parametrize("clock", ["goes on", "has a new base", "begins again"])
@pytest.mark.parametrize("says_its_rank", [True, False])
def test_cycles_are_one_run_with_gaps(save, tmp_path, says_its_rank, clock):
    for rank in range(2):
        for first in (2, 9, 16):
            content = cycle(rank if says_its_rank else None, first, 40 + rank, clock)
            last = save(content, f"traces/node_{40 + rank}.{1_700_000_000_000 + first}.pt.trace.json")
    result = report(tmp_path / "traces")
    assert [step["step"] for step in result["steps"]] == [2, 3, 4, 9, 10, 11, 16, 17, 18] * 2
    assert lane_figures(result) == [training_figures(9)] * 2
    # Each cycle is idle between its three steps, and the time between cycles is no idleness.
    assert {lane["idle_ns"] for lane in result["lanes"]} == {3 * 2 * 400_000}
    assert quality(result)["profiler_cycles_joined"] == 4
    assert ("profiler_cycles_moved" in quality(result)) == (clock == "begins again")
    assert report(tmp_path / "traces", "--steps", "9:18")["step_count"] == 5
    ampscope("import", "--force", tmp_path / "traces", "-o", last, expect=2)
    ampscope("import", tmp_path / "traces", "-o", tmp_path / "run.db")
    assert report(tmp_path / "run.db")["lanes"] == result["lanes"]


def test_two_runs_are_no_cycles(save):
    first = save(cycle(0, 2, 40), "first.json")
    assert "both claim rank 0" in refusal(first, save(cycle(0, 9, 41), "other.json"))
    assert "both claim rank 0" in refusal(first, save(cycle(0, 2, 40, "has a new base"), "other.json"))
    assert "two runs" in refusal(first, save(cycle(0, 3, 40), "other.json"))


HOROVOD = """[
{"name": "process_name", "ph": "M", "pid": 0, "args": {"start_time_since_epoch_in_micros": 1700000000}},
{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 5, "pid": 1},
"""


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (HOROVOD, "Horovod timeline"),
        ('{"traceEvents": [{"ph": "M", "args": {"name": "/host:CPU"}}]}', "JAX or TensorFlow"),
        ('{"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": []}', "execution trace"),
        ('{"header": {"rank": 0}, "coll_perf": {}}', "NCCL Inspector"),
        (zipped({"model/data.pkl": b"."}), "PyTorch checkpoint"),
        (b"\x20" + bytes(7) + b'{"__metadata__":{}}', "safetensors"),
        ("node:1:2 [0] NCCL INFO Bootstrap : Using eth0\n", "NCCL_DEBUG log"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_a_known_format_is_refused_by_its_name(save, content, name):
    message = refusal(save(content))
    assert name in message and "damaged" not in message
