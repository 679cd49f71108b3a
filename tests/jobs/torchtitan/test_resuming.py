"""torchtitan on the null device, stopped by SIGTERM and resumed. tests/gpu/run does the same on a GPU."""

from types import SimpleNamespace

import pytest
from gpu import titan
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.null_device import on_null_device

# The signal has to arrive before the job has made its last steps.
pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchtitan")
    null_device = on_null_device(folder)
    probe = "from importlib.util import find_spec; exit(not find_spec('torchtitan'))"
    if run(TORCH_PYTHON, "-c", probe, expect=None).returncode:
        pytest.skip("needs torchtitan")
    training = titan.Titan(folder, TORCH_PYTHON)
    stopped, resumed = training.stop_and_resume(*null_device, AMPSCOPE, "record", "-o", "run.db", "--")
    yield SimpleNamespace(folder=folder, training=training, stopped=stopped, resumed=resumed)
    training.remove_checkpoints_and_traces()


def test_the_same_command_resumes_from_the_checkpoint(job):
    titan.check_resuming(job.training, job.stopped, job.resumed)


def test_its_own_profiler_writes_its_traces_in_both_attempts(job):
    titan.check_own_traces(job.training)


def test_the_stopped_attempt_has_the_steps_of_its_log(job):
    titan.check_steps(report(job.folder / "run.attempt1.db"), job.stopped)


def test_the_resumed_attempt_has_the_steps_of_its_log(job):
    titan.check_steps(report(job.folder / "run.db"), job.resumed)


def test_the_report_has_both_attempts_and_the_steps_that_were_lost(job):
    titan.check_restart(report(job.folder / "run.db"), job.stopped, job.resumed)
