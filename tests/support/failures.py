"""Runs the jobs of tests/jobs/failures/jobs, and gives each a spool of its own."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from support import AMPSCOPE, ROOT, TORCH_PYTHON, report

JOBS = ROOT / "tests" / "jobs" / "failures" / "jobs"
ENDINGS = {"exception": "ValueError: a sample is corrupt", "kill": 9, "abort": 6}


def wait_until(holds, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def finding(result, name):
    return next((each for each in result["findings"] if each["id"] == name), None)


class Failures:
    """Jobs that stand still do so until end() kills them."""

    def __init__(self, folder, labels):
        self.folder = Path(folder)
        record = [AMPSCOPE, "record", "--keep-spool", "-o", self.folder / "all.db", "--"]
        with open(self.folder / "errors", "w") as errors:
            self.process = subprocess.Popen(
                [*record, TORCH_PYTHON, JOBS / "failing.py", folder, *labels],
                stdin=subprocess.PIPE,
                stderr=errors,
            )
        wait_until(lambda: (self.folder / "standing").exists() or self.process.poll() is not None, 900)

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(120) == 0, (self.folder / "errors").read_text()[-4000:]

    def truth(self, label):
        return json.loads((self.folder / f"{label}.json").read_text())

    def spool(self, label):
        """Hard links share their files' locks, so a job that runs is seen to."""
        part, whole = self.folder / f"{label}.spool", self.folder / "all.db.spool"
        part.mkdir(exist_ok=True)
        shutil.copy(whole / "manifest", part)
        for pid in self.truth(label)["pids"]:
            for path in whole.glob(f"*-{pid}.*"):
                if not (part / path.name).exists():
                    (part / path.name).hardlink_to(path)
        return part

    def report(self, label, *flags):
        return report(self.spool(label), *flags)

    def wait_for_standstill(self, label, seconds=5):
        def stands_still():
            ranks = self.report(label)["unfinished"]
            return len(ranks) == 3 and all(
                each["step"] and each["still_ns"] > seconds * 1e9 for each in ranks
            )

        wait_until(stands_still)

    def names_rightly(self, label):
        """The rank, the step, the ending, and the planted function in the stack. SIGKILL leaves no stack."""
        fault, truth, result = label.split("+")[0], self.truth(label), self.report(label)
        blamed = [0, 1, 2] if fault.endswith("_all") else [truth["rank"]]
        alarms = [each for each in result["findings"] if each["id"] in ("hang", "stalled", "rank_failed")]
        expected = [("rank_failed" if fault in ENDINGS else "hang", blamed, truth["step"])]
        if [(each["id"], each["ranks"], each["step"]) for each in alarms] != expected:
            return False
        for own in (result["unfinished"][rank] for rank in blamed):
            if fault in ENDINGS and ENDINGS[fault] not in (own["exception"], own["signal"]):
                return False
            if fault != "kill" and f"planted_{fault.removesuffix('_all')}" not in [
                frame["function"] for frame in own["stack"]
            ]:
                return False
        return True
