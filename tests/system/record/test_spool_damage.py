"""Lost pages of a spool are noticed, and a writer that is running or was killed is no damage."""

import json
import lzma
import random
import signal
import time

import pytest
from support import ROOT, TEST_PROGRAMS, ampscope, quality, report

JOB = TEST_PROGRAMS / "nvtx_job"
PAGE = 4096


def recorded(folder, steps):
    ampscope("record", "--keep-spool", "--", JOB, "steps", steps, cwd=folder)
    [events] = (folder / "run.db.spool").glob("*.events")
    return events


def version_1(folder):
    """Twenty steps of nvtx_job, in chunks of one to sixteen pages. Never regenerate it."""
    events = folder / "1-1.events"
    events.write_bytes(lzma.decompress((ROOT / "tests/inputs/spool/version-1-steps.events.xz").read_bytes()))
    return events


def zero_page(content, at):
    return content[:at] + bytes(PAGE) + content[at + PAGE :]


def zero_tail(content, at):
    return content[:at].ljust(len(content), b"\0")


def cut_tail(content, at):
    return content[:at]


@pytest.mark.parametrize("harm", [zero_page, zero_tail, cut_tail])
@pytest.mark.parametrize("version", [1, 2])
def test_a_lost_page_is_noted_and_invents_no_step(tmp_path, version, harm):
    events = version_1(tmp_path) if version == 1 else recorded(tmp_path, 200)
    sound, expected = events.read_bytes(), report(events.parent)
    assert "spool_damaged" not in quality(expected)
    durations = {step["step"]: step["duration_ns"] for step in expected["steps"]}
    used = [at for at in range(PAGE, len(sound), PAGE) if any(sound[at : at + PAGE])]
    for at in [*random.Random(3).sample(used, 15), used[-1]]:
        events.write_bytes(harm(sound, at))
        result = report(events.parent)
        assert "spool_damaged" in quality(result), at
        assert not result["open_ranges"]
        # The first page holds the clock.
        if at > PAGE:
            found = {step["step"]: step["duration_ns"] for step in result["steps"]}
            # A step lasts until the next begins, and so is a little shorter if that one is lost.
            assert all(duration <= durations[step] for step, duration in found.items()), at
            if version == 2 and harm is zero_page:
                assert len(found) >= len(durations) - 2


def test_a_busy_writer_is_never_taken_for_damage_alive_or_killed(recording):
    def notes():
        result = ampscope("report", "--format", "json", recording.spool)
        return quality(json.loads(result.stdout))

    for delay in (0, 0.003, 0.01):
        script = f"echo ready; exec {JOB} threads 100000"
        process = recording.start("sh", "-c", script, flags=["--force"])
        while not any(path.stat().st_size > 100_000 for path in recording.spool.glob("*.events")):
            time.sleep(0.001)
        # Stopping only `record` keeps the spool from being removed.
        process.send_signal(signal.SIGSTOP)
        time.sleep(delay)
        if delay == 0:
            assert "spool_damaged" not in notes()
        recording.kill(process)
        assert "spool_damaged" not in notes()
