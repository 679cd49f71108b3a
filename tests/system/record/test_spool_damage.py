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


def recorded(folder, shelf):
    ampscope("record", "--keep-spool", "--", JOB, "steps", 200, cwd=folder)
    [segment] = (folder / "run.db.spool").glob(f"*.{shelf}")
    return segment


def released(folder, version):
    """Twenty steps of nvtx_job, as that version wrote them. Never regenerate these."""
    events = folder / "1-1.events"
    fixture = ROOT / f"tests/inputs/spool/version-{version}-steps.events.xz"
    events.write_bytes(lzma.decompress(fixture.read_bytes()))
    return events


def zero_page(content, at):
    return content[:at] + bytes(PAGE) + content[at + PAGE :]


def zero_tail(content, at):
    return content[:at].ljust(len(content), b"\0")


def cut_tail(content, at):
    return content[:at]


@pytest.mark.parametrize("harm", [zero_page, zero_tail, cut_tail])
@pytest.mark.parametrize("kind", [1, 2, "steps", "detail"])
def test_a_lost_page_is_noted_and_invents_no_step(tmp_path, kind, harm):
    events = released(tmp_path, kind) if kind in (1, 2) else recorded(tmp_path, kind)
    sound, expected = events.read_bytes(), report(events.parent)
    assert "spool_damaged" not in quality(expected)
    durations = {step["step"]: step["duration_ns"] for step in expected["steps"]}
    used = [at for at in range(PAGE, len(sound), PAGE) if any(sound[at : at + PAGE])]
    for at in [*random.Random(3).sample(used, min(15, len(used))), used[-1]]:
        events.write_bytes(harm(sound, at))
        result = report(events.parent)
        assert "spool_damaged" in quality(result), at
        assert not result["open_ranges"]
        # The first page holds the clock.
        if at > PAGE:
            found = {step["step"]: step["duration_ns"] for step in result["steps"]}
            # A step lasts until the next begins, and so is a little shorter if that one is lost.
            assert all(duration <= durations[step] for step, duration in found.items()), at
            if kind != 1 and harm is zero_page:
                # A page holds about one step with its detail, and 32 without.
                assert len(found) >= len(durations) - {2: 2, "steps": 34, "detail": 0}[kind]


def test_a_missing_segment_is_damage(tmp_path):
    recorded(tmp_path, "detail").unlink()
    result = report(tmp_path / "run.db.spool")
    assert (quality(result)["spool_damaged"], result["step_count"]) == (1, 200)


def test_a_busy_writer_is_never_taken_for_damage_alive_or_killed(recording):
    def notes():
        result = ampscope("report", "--format", "json", recording.spool)
        return quality(json.loads(result.stdout))

    for delay in (0, 0.003, 0.01):
        script = f"echo ready; exec {JOB} threads 100000"
        process = recording.start("sh", "-c", script, flags=["--force", "--detail", "all"])
        while not any(path.stat().st_size > 100_000 for path in recording.spool.glob("*.detail")):
            time.sleep(0.001)
        # Stopping only `record` keeps the spool from being removed.
        process.send_signal(signal.SIGSTOP)
        time.sleep(delay)
        if delay == 0:
            assert "spool_damaged" not in notes()
        recording.kill(process)
        assert "spool_damaged" not in notes()
