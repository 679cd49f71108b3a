"""PyTorch's memory snapshots."""

import gzip
import os
import pickle
import random

import pytest
from support import ampscope, report
from support.snapshots import MIB, Allocator, frames_at, small_job


def saved(path, snapshot, protocol=4):
    path.write_bytes(pickle.dumps(snapshot, protocol))
    return path


@pytest.mark.parametrize("seed", range(8))
def test_the_peak_is_right_wherever_the_history_begins(tmp_path, seed):
    choose, allocator = random.Random(seed), Allocator()
    for _ in range(1500):
        if allocator.blocks and choose.random() < 0.47:
            allocator.free(choose.choice(list(allocator.blocks)))
        else:
            allocator.alloc(choose.randrange(1, 1 << 33), frames_at(choose.randrange(1, 9)))
    first = choose.randrange(1500) if seed else 0
    memory = report(saved(tmp_path / "memory.pickle", allocator.snapshot(first), 2 + seed % 4))["memory"]
    assert (memory["start_bytes"], memory["peak_bytes"]) == (
        allocator.levels[first],
        max(allocator.levels[first:]),
    )
    assert sum(line["bytes"] for line in memory["lines"]) == memory["peak_bytes"]
    assert memory["parts"] == []


@pytest.mark.parametrize("file", ["/home/me/model.py", "D:\\me\\model.py"])
def test_blocks_count_for_the_users_own_line(tmp_path, file):
    path = saved(tmp_path / "memory.pickle", small_job(file=file).snapshot())
    lines = [(each["line"], each["bytes"], each["count"]) for each in report(path)["memory"]["lines"]]
    assert lines == [(7, 16 * MIB, 2), (3, 10 * MIB, 1), (9, 4 * MIB, 1)]
    text = ampscope("report", path).stdout
    assert "1 memory snapshot" in text and "peak 30.0 MiB" in text and "block (model.py:7)" in text


def test_ranks_are_set_side_by_side_and_survive_a_database(tmp_path):
    folder = tmp_path / "snapshots"
    folder.mkdir()
    saved(folder / "rank0_memory_snapshot.pickle", small_job().snapshot())
    (folder / "rank5_memory_snapshot.pickle.gz").write_bytes(
        gzip.compress(pickle.dumps(small_job(3).snapshot()))
    )
    memory = report(folder)["memory"]
    assert [(each["rank"], each["peak_bytes"]) for each in memory["ranks"]] == [(0, 30 * MIB), (5, 70 * MIB)]
    assert (memory["rank"], memory["peak_bytes"]) == (5, 70 * MIB)
    ampscope("import", folder, "-o", tmp_path / "all.db")
    assert report(tmp_path / "all.db")["memory"] == memory


def test_a_snapshot_without_history_has_its_final_blocks(tmp_path):
    assert (
        report(saved(tmp_path / "a.pickle", small_job().snapshot(first=99)))["memory"]["peak_bytes"]
        == 10 * MIB
    )


@pytest.mark.parametrize(("cached", "cause"), [(MIB, None), (40 * MIB, "fragmentation")])
def test_a_failed_allocation_has_only_the_cause_that_a_snapshot_can_show(tmp_path, cached, cause):
    allocator = small_job()
    allocator.events.append(
        [{"action": "oom", "size": 20 * MIB, "device_free": MIB, "frames": frames_at(11)}]
    )
    result = report(saved(tmp_path / "oom.pickle", allocator.snapshot(cached=cached)))
    shortage = result["memory"]["out_of_memory"]
    assert (shortage["requested_bytes"], shortage["allocated_bytes"], shortage["cause"]) == (
        20 * MIB,
        10 * MIB,
        cause,
    )
    assert result["findings"] == []


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_snapshots_are_refused_and_nothing_in_them_runs(tmp_path):
    good = small_job().snapshot()
    vast = small_job(1 << 30).snapshot()
    cases = {
        "names Python code": pickle.dumps({**good, "more": Trap(tmp_path / "ran")}),
        "cut off or damaged": pickle.dumps(good)[:-40],
        "no block and no history": pickle.dumps({"segments": [], "device_traces": [[]]}),
        "sizes that no GPU has": pickle.dumps(vast),
        "repeats its lists": pickle.dumps({"device_traces": [good["device_traces"][1] * 1000] * 1000}),
    }
    for words, data in cases.items():
        (tmp_path / "bad.pickle").write_bytes(data)
        error = " ".join(ampscope("report", tmp_path / "bad.pickle", expect=2).stderr.split())
        assert "bad.pickle" in error and words in error
    assert not (tmp_path / "ran").exists()
