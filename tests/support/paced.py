"""Records the jobs of paced_layouts.py."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from support import ROOT, TORCH_PYTHON, ampscope
from support.hook import CACHE_BYTECODE, rows
from support.link import limited_link

SCRIPT = ROOT / "tests" / "support" / "paced_layouts.py"


def record_paced(folder, jobs):
    """Gives a database for each job. Beside the script's fields a job may have `ranks`, and `mbit` for a link
    in place of loopback."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    with contextlib.ExitStack() as stack:
        links, described = {}, []
        for job in jobs:
            fields = dict(job)
            mbit, ranks = key = fields.pop("mbit", None), fields.pop("ranks", 2)
            if mbit and key not in links:
                # A link lets a burst through at once, which a real one does not.
                links[key] = stack.enter_context(limited_link(mbit, ranks, burst_kb=8))
            ends = (
                [(end.namespace, end.interface) for end in links[key].ends] if mbit else [("", "lo")] * ranks
            )
            described.append({**fields, "ends": ends})
        (folder / "jobs.json").write_text(json.dumps(described))
        command = ["record", "-o", folder / "all.db", "--", TORCH_PYTHON, SCRIPT, folder / "jobs.json"]
        printed = ampscope(*command, timeout=3600, env=CACHE_BYTECODE).stdout
    paths = []
    for index, line in enumerate(line for line in printed.splitlines() if line.startswith("[")):
        part = shutil.copy(folder / "all.db", folder / "part.db")
        rows(part, f"DELETE FROM processes WHERE pid NOT IN ({line[1:-1]})")
        paths.append(folder / f"{index}.db")
        ampscope("import", part, "-o", paths[-1])
        Path(part).unlink()
    assert len(paths) == len(jobs), printed
    return paths
