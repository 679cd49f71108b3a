"""Hangs from what a job leaves anyway: flight recorders' dumps and watchdogs' lines."""

import gzip
import pickle
import shutil

import pytest
from support import TRACES, ampscope, dumps, foreign, report
from support.failures import finding


def verdict(*inputs):
    found = finding(report(*inputs), "hang")
    return found and (found["cause"], found["ranks"])


def write(folder, ranks, form="pickle"):
    for rank, dump in ranks.items():
        (folder / f"nccl_trace_{rank}").write_bytes(dumps.WRITERS[form](dump))
    return folder


def waiting(**options):
    return {rank: dumps.dump(rank, 9, 6, **options) for rank in range(4)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dumps/lock_gil_1st", ("never_called", [9, 14])),
        ("dumps/gpu_error_1st", ("gpu_stuck", [12, 14])),
        ("cases/watchdog-deepspeed", ("never_called", [5])),
    ],
)
def test_public_hangs(name, expected):
    if not (TRACES.parent / name).exists():
        pytest.skip("the public inputs are not here")
    assert verdict(TRACES.parent / name) == expected


@pytest.mark.parametrize("form", dumps.WRITERS)
@pytest.mark.parametrize("only_active", [False, True])
@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"last": 6, "done": 6}, ("never_called", [2])),
        ({"last": 9, "done": 5}, ("gpu_stuck", [2])),
        ({"last": 9, "done": 6, "elements": 512}, ("mismatch", [2])),
        ({"last": 9, "done": 6}, ("network", [])),
    ],
)
def test_each_kind_of_hang_is_told_from_the_others(tmp_path, form, only_active, odd, expected):
    ranks = {**waiting(only_active=only_active), 2: dumps.dump(2, only_active=only_active, **odd)}
    assert verdict(write(tmp_path, ranks, form)) == expected


def test_a_rank_without_a_dump_is_named_as_that(tmp_path):
    ranks = waiting()
    del ranks[3]
    found = finding(report(write(tmp_path, ranks)), "hang")
    assert found["ranks"] == [3] and "no log line or dump from rank 3" in found["message"]


def test_dumps_in_which_nothing_waits_are_no_all_clear(tmp_path):
    text = ampscope("report", write(tmp_path, {rank: dumps.dump(rank, 9, 9) for rank in range(4)})).stdout
    assert "no rank in this input is waiting" in text and "nothing stands out" not in text


def test_dumps_go_beside_traces_into_archives_and_into_a_database(tmp_path):
    (folder := tmp_path / "run").mkdir()
    write(folder, {**waiting(), 1: dumps.dump(1, 6, 6)})
    for rank in range(4):
        (folder / f"trace{rank}.json").write_bytes(foreign.kineto(foreign.training(), rank, 4))
    plain = folder / "nccl_trace_0"
    (folder / "nccl_trace_0.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    ampscope("import", folder, "-o", tmp_path / "run.db")
    for given in (folder, shutil.make_archive(tmp_path / "all", "gztar", folder), tmp_path / "run.db"):
        assert verdict(given) == ("never_called", [1])


@pytest.mark.parametrize("form", dumps.FORMS)
@pytest.mark.parametrize("missing", [0, 2])
def test_the_rank_that_did_not_time_out_is_the_missing_one(tmp_path, form, missing):
    (tmp_path / "job.log").write_text(
        dumps.watchdog_log([rank for rank in range(4) if rank != missing], form)
    )
    assert verdict(tmp_path) == ("never_called", [missing])


@pytest.mark.parametrize(
    ("size", "expected"), [("", ("unknown", [])), (3, ("network", [])), (4, ("never_called", [3]))]
)
def test_whether_the_last_rank_is_missing_depends_on_the_jobs_size(tmp_path, size, expected):
    (tmp_path / "job.log").write_text(
        f"host:1:2 [0] NCCL INFO comm 0x1 rank 0 nranks {size} cudaDev 0\n"
        + dumps.watchdog_log(range(3), "new")
    )
    assert verdict(tmp_path) == expected


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def nested(width, depth):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (RunsCode, "names Python code"),
        (lambda _: nested(1, 40), "nested far deeper"),
        (lambda _: nested(10, 20), "far larger"),
    ],
)
def test_a_pickle_is_only_data(tmp_path, protocol, entries, cause):
    (tmp_path / "dump_0").write_bytes(
        pickle.dumps({"pg_status": {}, "entries": entries(tmp_path / "ran")}, protocol)
    )
    error = ampscope("report", tmp_path / "dump_0", expect=2).stderr
    assert "dump_0" in error and cause in error and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", dumps.WRITERS)
def test_a_dump_that_is_cut_off_is_refused(tmp_path, form):
    (tmp_path / "dump_0").write_bytes(dumps.WRITERS[form](dumps.dump(0, 9, 6))[:-40])
    assert "cut off" in ampscope("report", tmp_path / "dump_0", expect=2).stderr


def test_the_last_of_two_hangs_in_a_log_is_judged(tmp_path):
    first = dumps.watchdog_log([0, 1, 3], "new").replace("[E ", "[E105 10:20:30.1 ")
    second = dumps.watchdog_log([2, 0, 3], "new").replace("[E ", "[E105 11:00:00.1 ")
    (tmp_path / "job.log").write_text(first + second.replace("77", "97").replace(": 7", ": 9"))
    assert verdict(tmp_path) == ("never_called", [1])


@pytest.mark.parametrize("ranks", [[3], [4, 5, 6, 7]])
def test_a_part_of_the_jobs_log_blames_nobody(tmp_path, ranks):
    (tmp_path / "job.log").write_text(dumps.watchdog_log(ranks, "new"))
    assert verdict(tmp_path) == ("unknown", [])


@pytest.mark.parametrize(
    "line",
    [
        "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress",
        "Received a dump signal due to a collective timeout from  rank 1 and we will try our best. "
        "Last enqueued NCCL work: 5, last completed NCCL work: 5.",
    ],
)
def test_the_monitors_lines_show_a_hang_too(tmp_path, line):
    (tmp_path / "job.log").write_text(f"[rank0]:[PG ID 0 PG GUID 0(default_pg) Rank 0] {line}\n")
    assert verdict(tmp_path)


@pytest.mark.parametrize("retired", [False, True])
def test_gloo_may_dump_before_it_has_retired_a_call_that_completed(tmp_path, retired):
    ranks = {rank: dumps.dump(rank, 6 if rank == 2 else 7, 0) for rank in range(4)}
    for rank, dump in ranks.items():
        for entry in dump["entries"]:
            entry.update(profiling_name="gloo:all_reduce", retired=True)
        dump["entries"][-1]["retired"] = retired or rank != 2
    assert verdict(write(tmp_path, ranks)) == ("never_called", [2])
