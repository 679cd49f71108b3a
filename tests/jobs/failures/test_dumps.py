"""The dumps and the log that PyTorch itself leaves of a hang."""

from support import TORCH_PYTHON, report, run
from support.failures import JOBS, finding


def test_the_real_dumps_of_a_hung_gloo_job(tmp_path):
    run(TORCH_PYTHON, JOBS / "gloo_hang.py", tmp_path)
    for form in ("pickled", "json"):
        hang = finding(report(tmp_path / form), "hang")
        assert (hang["cause"], hang["ranks"]) == ("never_called", [2])
    # The first to time out closes its connections, and the others then fail of that.
    assert finding(report(tmp_path / "log"), "hang")
    stacks = [each["stack"] for each in report(tmp_path / "pickled")["unfinished"]]
    assert "run_rank" in [frame["function"] for frame in stacks[0]]
