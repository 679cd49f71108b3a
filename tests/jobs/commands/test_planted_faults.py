"""Real runs of the trainer, with faults whose place and size are known."""

import subprocess
import time

import pytest
from support import AMPSCOPE, TRAINER, ampscope, report
from support.trainer import needs_trainer

pytestmark = needs_trainer
TRAIN = [TRAINER, "--nproc", "2", "--device", "cpu", "--opt-level", "O0", "--steps", "20"]


@pytest.mark.alone
@pytest.mark.parametrize(("rank", "phase"), [(1, "backward"), (0, "outside")])
def test_a_late_rank(tmp_path, rank, phase):
    ampscope(
        "record", "-o", tmp_path / "run.db", "--", *TRAIN, "--inject", f"late:rank={rank}:phase={phase}:ms=80"
    )
    first = report(tmp_path / "run.db")["findings"][0]
    assert (first["id"], first["rank"], first["phase"]) == ("straggler", rank, phase)
    assert first["cost_ns"] == pytest.approx(80e6, rel=0.2)


def test_a_hang_shows_in_the_live_spool_and_in_the_database(tmp_path):
    command = [
        AMPSCOPE,
        "record",
        "-o",
        tmp_path / "run.db",
        "--",
        *TRAIN,
        "--inject",
        "hang:rank=1:step=5:phase=data",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as recording:
        try:
            deadline = time.monotonic() + 90
            while (
                ampscope("report", tmp_path / "run.db.spool", "--fail-on", "hang", expect=None).stderr.count(
                    "hung"
                )
                == 0
            ):
                assert time.monotonic() < deadline
                time.sleep(0.5)
            live = report(tmp_path / "run.db.spool")
        finally:
            recording.terminate()
    assert [rank["state"] for rank in live["unfinished"]] == ["running", "running"]
    for result in (live, report(tmp_path / "run.db")):
        first = result["findings"][0]
        assert (first["id"], first["rank"], first["phase"], first["step"]) == ("hang", 1, "data", 5)
