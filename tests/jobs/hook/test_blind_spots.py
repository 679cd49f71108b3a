"""What the hook cannot follow, it says."""

import pytest
from support import TORCH_PYTHON, ampscope
from support.hook import CACHE_BYTECODE, JOBS, rows


@pytest.fixture(scope="module")
def notes_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blind")
    command = TORCH_PYTHON, JOBS / "blind_spots.py", folder
    output = ampscope(
        "record", "-o", folder / "all.db", "--", *command, env=CACHE_BYTECODE, timeout=600
    ).stdout
    pids = dict(line.split() for line in output.splitlines())
    query = "SELECT note FROM quality_records q JOIN processes p ON p.id = q.process_id WHERE pid = {}"
    return lambda loop: [note for (note,) in rows(folder / "all.db", query.format(pids[loop]))]


@pytest.mark.parametrize(
    "note",
    [
        "collectives_not_awaited",
        "collectives_not_seen",
        "forward_not_seen",
        "optimizer_never_ran",
        "scaler_unknown",
    ],
)
def test_a_loop_gets_the_note_that_it_is_named_for(notes_of, note):
    assert notes_of(note) == [note]
