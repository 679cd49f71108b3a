"""--steps and --last are refused alike by every command that reads."""

import pytest
from support import ampscope
from support.simulated import write_trace

COMMANDS = [
    ["report", "trace"],
    ["import", "trace", "-o", "out"],
    ["export", "trace", "-o", "out"],
    ["compare", "trace", "trace"],
    ["predict", "trace"],
    ["sweep", "-o", "out", "--vary", "A=1", "--", "true"],
]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_bad_window_is_refused_before_anything_is_written(tmp_path, command):
    write_trace(tmp_path / "trace", [10_000] * 6)
    bad = [([f"--steps={text}"], "give A:B") for text in ("5", ":", "5:5", "-1:", ":0", "a:", "1:2:3")]
    for flags, cause in [*bad, (["--last", "0"], "--last"), (["--steps", "1:", "--last", "2"], "excludes")]:
        assert cause in ampscope(command[0], *flags, *command[1:], expect=2, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["trace"]
