"""The recipes of docs/frameworks/ray.md. Ray listens on every interface, so it gets a network of its own."""

import json
import os
import tempfile

import pytest
from support import AMPSCOPE, TORCH_PYTHON, quality, report, run
from support.frameworks import JOBS

pytestmark = [
    pytest.mark.alone,
    pytest.mark.skipif(
        not os.environ.get("AMPSCOPE_ALL_FRAMEWORKS"), reason="`make test-frameworks` runs it"
    ),
]

AROUND_THE_SCRIPT = 'ampscope record -o run.db -- python "$@"'
AROUND_THE_NODE = """
    ampscope record -o run.db -- ray start --head --block --num-cpus 3 --include-dashboard false &
    until ray status --address 127.0.0.1:6379; do sleep 1; done
    RAY_ADDRESS=127.0.0.1:6379 python "$@"
    kill $! && wait
"""


def record(folder, recipe, *arguments):
    programs = os.pathsep.join([str(AMPSCOPE.parent), os.path.dirname(TORCH_PYTHON), os.environ["PATH"]])
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory() as scratch:
        env = {
            "PATH": programs,
            "RAY_TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        script = ["sh", "-c", f"ip link set lo up; {recipe}", "sh", JOBS / "ray_train.py", *arguments]
        run("unshare", "--net", *script, cwd=folder, env=env, expect=None, timeout=300)
    return report(folder / "run.db")


@pytest.mark.parametrize("recipe", [AROUND_THE_SCRIPT, AROUND_THE_NODE], ids=["script", "node"])
def test_the_workers_are_the_ranks_and_have_the_jobs_loss(tmp_path, recipe):
    result = record(tmp_path, recipe, "train")
    assert [(rank["rank"], rank["state"]) for rank in result["ranks"]] == [(0, "finished"), (1, "finished")]
    logged = json.loads((tmp_path / "losses.json").read_text())
    assert [each["loss"] for each in result["losses"]] == pytest.approx(logged, rel=1e-5)
    assert result["ending"]["state"] == "finished"
    assert not quality(result).keys() & {"hook_failed", "target_missing"}


@pytest.mark.parametrize("kind", ["train", "actors"])
def test_an_exception_that_ray_catches_is_the_ranks_failure(tmp_path, kind):
    result = record(tmp_path, AROUND_THE_SCRIPT, kind, 7)
    ending = result["ending"]
    assert (ending["state"], ending["cause"], ending["ranks"], ending["step"]) == (
        "failed",
        "exception",
        [1],
        7,
    )
    assert result["ranks"][1]["exception"] == "ValueError: a sample is damaged"
