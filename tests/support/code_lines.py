"""The right answers for tests/jobs/hook/jobs/slow_lines.py."""

import json

from support import ampscope
from support.hook import JOBS

SCRIPT = JOBS / "slow_lines.py"


def marked(name):
    """The file and the line that have the comment `# at NAME`."""
    (number,) = [n for n, line in enumerate(SCRIPT.read_text().splitlines(), 1) if f"# at {name}" in line]
    return str(SCRIPT), number


def place_of(row):
    return row["source"] and (row["source"]["file"], row["source"]["line"])


def finding(result, name):
    return next(each for each in result["findings"] if each["id"] == name)


def compared(*databases):
    """The last run's row."""
    return json.loads(ampscope("compare", "--format", "json", *databases).stdout)["runs"][-1]
