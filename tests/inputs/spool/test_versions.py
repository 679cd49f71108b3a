"""A spool of version 3 stays readable. tests/unit/spool has those of the earlier versions."""

import gzip
import tarfile
from pathlib import Path

import pytest
from support import ampscope, quality, report

STEPS = 400


@pytest.fixture
def spool(tmp_path):
    """Of `record --steps 0:6 -- scripted_gpu_job 1 steps=400`. Never regenerate it."""
    with tarfile.open(Path(__file__).with_name("version-3.spool.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run.db.spool"


def test_its_packed_and_plain_segments_and_its_last_collectives_are_read(spool, tmp_path):
    assert any(spool.glob("*.detail.packed")) and any(spool.glob("*.steps"))
    result = report(spool)
    assert [step["step"] for step in result["steps"]] == list(range(STEPS))
    assert result["windows"] == [{"first_step": 0, "end_step": 6}]
    assert result["lanes"][0]["kernels"] == 6 * 7
    assert [each["count"] for each in result["collective_totals"]] == [STEPS]
    assert "spool_damaged" not in quality(result)
    ampscope("import", spool, "-o", tmp_path / "run.db")
    assert report(tmp_path / "run.db")["steps"] == result["steps"]


@pytest.mark.parametrize("kept", [0, 100, 0.5])
def test_a_packed_segment_that_is_cut_off_is_damage(spool, kept):
    [packed] = spool.glob("*.detail.packed")
    content = packed.read_bytes()
    packed.write_bytes(content[: kept if isinstance(kept, int) else int(kept * len(content))])
    result = report(spool)
    assert "spool_damaged" in quality(result) and result["step_count"] == STEPS


def test_the_database_that_was_written_of_it_in_parts_has_the_same_steps(spool, tmp_path):
    packed = Path(__file__).parents[1] / "store" / "version-4-parts.db.gz"
    (tmp_path / "parts.db").write_bytes(gzip.decompress(packed.read_bytes()))
    stored, spooled = report(tmp_path / "parts.db"), report(spool)
    assert (stored["steps"], quality(stored)) == (spooled["steps"], quality(spooled))
