"""How often `sweep --until-decided` is wrong, and how often it decides, here and on made-up machines."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from support import TEST_PROGRAMS, ampscope, run

SWEEPS = 20


def sweep(folder, paces):
    """Steps are sleeps of that many milliseconds, so the noise is that of waking up."""
    job = ["--vary", f"ms={paces}", "--", TEST_PROGRAMS / "paced_job", "{ms}"]
    result = ampscope("sweep", "-o", folder, "--until-decided", "--format", "json", *job, timeout=600)
    return json.loads(result.stdout)["runs"][1]


def real_sweeps(folder):
    runs = {"20,20": [], "20,21": []}
    for index in range(SWEEPS):
        for paces, results in runs.items():
            results.append(sweep(Path(folder, f"{paces}.{index}"), paces))
    for paces, results in runs.items():
        verdicts = sorted(each["verdict"] for each in results)
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
        rounds = statistics.median(each["repeats"] for each in results)
        print(f"real sweeps of {paces} ms: {counts}, in a median of {rounds} rounds", flush=True)
    wrong = sum(each["verdict"] in ("faster", "slower") for each in runs["20,20"])
    found = sum(each["verdict"] == "slower" for each in runs["20,21"])
    return wrong <= 0.05 * SWEEPS and found >= 0.9 * SWEEPS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        passed = real_sweeps(temporary)
    simulated = run(TEST_PROGRAMS / "simulated_sweeps", expect=None, timeout=600)
    print(simulated.stdout, end="")
    sys.exit(0 if passed and simulated.returncode == 0 else 1)
