"""The database as a public interface."""

import gzip
import re
import sqlite3
from pathlib import Path

import pytest
from support import ROOT, ampscope, report
from support.simulated import write_trace

DOCS = (ROOT / "docs/reference/database.md").read_text()


@pytest.fixture
def database(tmp_path):
    ampscope(
        "import",
        write_trace(tmp_path / "trace.json", [10_000] * 6, kernel="a'); DROP TABLE strings; --"),
        "-o",
        tmp_path / "run.db",
    )
    return tmp_path / "run.db"


@pytest.fixture
def released(tmp_path):
    """Two ranks of the trainer with replays, as format 1 stored them."""
    (tmp_path / "v1.db").write_bytes(
        gzip.decompress((Path(__file__).parent / "version-1.db.gz").read_bytes())
    )
    return tmp_path / "v1.db"


def test_kernels_are_joined_to_their_step_and_range(database):
    rows = (
        sqlite3.connect(database)
        .execute("SELECT step, range_name, name FROM kernels WHERE stream = 7")
        .fetchall()
    )
    assert rows == [(step, f"ProfilerStep#{step}", "a'); DROP TABLE strings; --") for step in range(1, 7)]


def test_every_table_and_view_is_documented_and_every_example_runs(database, released):
    connection = sqlite3.connect(database)
    for (name,) in connection.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
    ).fetchall():
        assert f"`{name}`" in DOCS
        connection.execute(f"SELECT * FROM {name}").fetchall()
    examples = re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL)
    assert len(examples) >= 4
    for query in examples:
        assert any(sqlite3.connect(path).execute(query).fetchall() for path in (database, released)), query


def test_format_1_still_opens_whole(released):
    result = report(released)
    stored = sqlite3.connect(released).execute(
        "SELECT rank, step, duration_ns, outcome, replays FROM steps ORDER BY 1, 2"
    )
    keys = ["rank", "step", "duration_ns", "outcome", "replays"]
    assert [tuple(step[key] for key in keys) for step in result["steps"]] == stored.fetchall()
    assert len(result["steps"]) == 20
    assert result["amp"]["replays"] > 0


def test_a_missing_table_or_column_is_no_obstacle_and_a_newer_format_is_refused(database):
    before = report(database)
    connection = sqlite3.connect(database, isolation_level=None)
    connection.executescript("DROP TABLE checksum_records; ALTER TABLE gradient_records DROP COLUMN bytes")
    assert report(database) == before
    connection.execute("PRAGMA user_version = 999")
    assert "Upgrade ampscope" in ampscope("report", database, expect=2).stderr


def test_nothing_is_replaced_without_force_or_by_a_failure(database, tmp_path):
    before = database.read_bytes()
    assert "--force" in ampscope("import", tmp_path / "trace.json", "-o", database, expect=2).stderr
    assert "also an input" in ampscope("import", database, "-o", database, "--force", expect=2).stderr
    (tmp_path / "bad.json").write_text('{"traceEvents": [')
    ampscope("import", tmp_path / "bad.json", "-o", database, "--force", expect=2)
    assert database.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.json", "run.db", "trace.json"]
