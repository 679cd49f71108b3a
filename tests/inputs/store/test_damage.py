"""A damaged database gives the sound file's report, says that it is damaged, or is refused."""

import contextlib
import gzip
import json
import random
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
from support import ampscope, quality, report
from support.foreign import apex, imported, kineto, nccl_tests, training

PAGE = 4096


def unpacked(version, folder):
    path = folder / "run.db"
    path.write_bytes(gzip.decompress((Path(__file__).parent / f"version-{version}.db.gz").read_bytes()))
    return path


@pytest.fixture
def database(tmp_path):
    ampscope("import", unpacked(1, tmp_path), "-o", tmp_path / "now.db")
    return tmp_path / "now.db"


def edit(path, script):
    connection = sqlite3.connect(path)
    connection.executescript(script)
    connection.close()


def zeroed(content, pick):
    at = pick(content) // PAGE * PAGE
    return content[:at] + bytes(PAGE) + content[at + PAGE :]


def cut(content, pick):
    return content[: pick(content)]


def zeroed_tail(content, pick):
    return cut(content, pick).ljust(len(content), b"\0")


def changed(content, pick):
    at = pick(content)
    return content[:at] + bytes([content[at] ^ (1 << at % 8)]) + content[at + 1 :]


def verdicts(path, harm, trials):
    sound, expected, chance = path.read_bytes(), report(path), random.Random(7)

    def pick(content):
        """A byte that holds something, since most of a small database is empty."""
        while not content[at := chance.randrange(len(content))]:
            pass
        return at

    found = Counter()
    for trial in range(trials):
        path.write_bytes(harm(sound, pick))
        result = ampscope("report", "--format", "json", path, expect=None)
        if result.returncode == 2:
            assert str(path) in result.stderr
            assert "again" in result.stderr or "Upgrade" in result.stderr, result.stderr
            found["refused"] += 1
        elif "database_damaged" in quality(answer := json.loads(result.stdout)):
            found["noted"] += 1
        else:
            assert answer == expected, trial
            found["harmless"] += 1
    return found


@pytest.mark.parametrize(("harm", "trials"), [(zeroed, 40), (cut, 15), (zeroed_tail, 15), (changed, 150)])
def test_no_damage_changes_a_report_in_silence(database, harm, trials):
    found = verdicts(database, harm, trials)
    assert found["refused"] + found["noted"] > trials / 4


@pytest.mark.parametrize("harm", [zeroed, cut, zeroed_tail])
def test_version_1_shows_lost_pages(tmp_path, harm):
    assert verdicts(unpacked(1, tmp_path), harm, 20)["harmless"] < 5


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE range_records SET end_ns = end_ns + 1 WHERE id = 3",
        "DELETE FROM update_records WHERE id = 2",
        "UPDATE strings SET text = 'other' WHERE id = 1",
        "UPDATE processes SET state = 'abandoned'",
        "DROP TABLE update_records",
        "DROP TABLE digests",
    ],
)
def test_edited_records_are_noted(database, script):
    edit(database, script)
    assert "database_damaged" in quality(report(database))


def test_a_user_may_add_to_the_file_and_delete_a_process(database):
    expected = report(database)
    edit(
        database,
        """CREATE TABLE mine AS SELECT * FROM steps; CREATE INDEX by_end ON range_records (end_ns);
        CREATE VIEW seen AS SELECT 1; ALTER TABLE range_records ADD COLUMN remark DEFAULT 'x'; ANALYZE;
        PRAGMA page_size = 1024; VACUUM""",
    )
    assert report(database) == expected
    assert "database_damaged" not in quality(expected)
    edit(database, "DELETE FROM processes WHERE rank = 1")
    assert "database_damaged" not in quality(report(database))


def test_version_2_still_opens_whole(tmp_path):
    """The fixture holds the records of version 1's. Never regenerate either."""
    assert report(unpacked(2, tmp_path)) == report(unpacked(1, tmp_path))


def test_version_3_still_opens_whole(tmp_path):
    """A recording in which rank 1 of 2 raised at step 5. Never regenerate it."""
    result = report(unpacked(3, tmp_path))
    failure = result["findings"][0]
    assert (failure["id"], failure["rank"], failure["step"]) == ("rank_failed", 1, 5)
    assert result["unfinished"][1]["stack"][0]["function"] == "fail"
    assert result["steps"][3]["gradient_norm"] > 0 and "database_damaged" not in quality(result)


def test_version_4_still_opens_whole(tmp_path):
    """A second optimizer joins at step 4 of 8, and an evaluation follows step 5. Never regenerate it."""
    path = unpacked(4, tmp_path)
    result = report(path)
    assert [step["outcome"] for step in result["steps"]] == ["applied"] * 8 and not quality(result)
    ampscope("import", path, "-o", tmp_path / "again.db")
    for database in (path, tmp_path / "again.db"):
        execute = sqlite3.connect(database).execute
        assert execute("SELECT min(step), max(step) FROM updates WHERE scaler = 1").fetchall() == [(4, 7)]
        assert execute("SELECT count(*) FROM ranges WHERE name = 'evaluation'").fetchall() == [(1,)]
        # Two products forward, and three backward, since the batch needs no gradient.
        assert execute("SELECT DISTINCT flops FROM usage_records").fetchall() == [(5 * 2 * 2 * 4 * 4,)]


@pytest.mark.parametrize(
    ("content", "shows"),
    [(kineto(training()), (1, 1, 0)), (apex(4).encode(), (0, 1, 0)), (nccl_tests().encode(), (0, 0, 0))],
    ids=["kineto", "log", "nccl-tests"],
)
def test_capabilities_are_kept_and_version_1_has_them_from_its_format(tmp_path, content, shows):
    columns = ["shows_times", "shows_outcomes", "shows_liveness"]
    query = f"SELECT DISTINCT {', '.join(columns)} FROM processes"
    (tmp_path / "input").write_bytes(content)
    assert imported(tmp_path / "input", query) == [shows]
    drops = "".join(f"ALTER TABLE processes DROP COLUMN {column};" for column in columns)
    edit(tmp_path / "input.db", drops + "DROP TABLE digests; PRAGMA user_version = 1")
    assert imported(tmp_path / "input.db", query) == [shows]
    assert imported(unpacked(1, tmp_path), query) == [(1, 1, 1)]


def test_every_command_tells_of_damage_and_no_check_passes(tmp_path):
    trace, whole, damaged = tmp_path / "trace.json", tmp_path / "whole.db", tmp_path / "damaged.db"
    trace.write_bytes(kineto(training(12), world=2))
    for path in (whole, damaged):
        ampscope("import", trace, "-o", path)
    with contextlib.closing(sqlite3.connect(damaged)) as database, database:
        database.execute("DELETE FROM kernel_records WHERE id = 5")
    ampscope("report", whole, "--fail-on", "step>1s")
    assert "damaged" in ampscope("report", damaged, "--fail-on", "step>1s", expect=1).stderr
    compared = ampscope("compare", whole, damaged, "--fail-on", "slower>50%", expect=1)
    assert "damaged or were edited" in " ".join(compared.stdout.split())
    for command in (["predict"], ["export", "-o", tmp_path / "a.json"], ["import", "-o", tmp_path / "b.db"]):
        assert "damaged or were edited" in ampscope(*command, damaged).stderr
