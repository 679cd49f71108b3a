"""What a reader cannot use is refused or noted, and a small file stays cheap."""

import gzip
import io
import pickle
import tarfile
import warnings
import zipfile

import pytest
from support import ampscope, dumps, foreign, logs, quality, report
from support.logs import NAN, rows, text_of

TRACES = [foreign.kineto(foreign.training(), rank, 2) for rank in range(2)]


def refusal(path):
    return ampscope("report", path, expect=2).stderr


@pytest.mark.parametrize("pack", logs.ARCHIVERS)
def test_a_name_that_is_not_ascii_keeps_its_rank(save, pack):
    files = {
        f"données/nccl_trace_{rank}": pickle.dumps(dumps.dump(rank, 76 if rank == 2 else 77, 76))
        for rank in range(4)
    }
    assert report(save(logs.ARCHIVERS[pack](files)))["ending"]["ranks"] == [2]


def test_files_joined_by_cat_are_refused(save):
    assert "several traces" in refusal(save(b"\n".join(TRACES)))
    assert "several dumps" in refusal(
        save(b"".join(pickle.dumps(dumps.dump(rank, 3, 2)) for rank in range(2)))
    )


def test_members_with_one_name_are_both_read(save):
    packed = io.BytesIO()
    with warnings.catch_warnings(), zipfile.ZipFile(packed, "w") as archive:
        warnings.simplefilter("ignore")
        for trace in TRACES:
            archive.writestr("trace.json", trace)
    assert len(report(save(packed.getvalue()))["ranks"]) == 2


def test_a_link_and_a_cut_between_members_are_noted(save):
    packed = io.BytesIO(logs.tar({"rank0.json": TRACES[0]}))
    with tarfile.open(fileobj=packed, mode="a") as archive:
        link = tarfile.TarInfo("rank1.json")
        link.type, link.linkname = tarfile.SYMTYPE, "/elsewhere"
        archive.addfile(link)
    whole = packed.getvalue()
    notes = quality(report(save(whole)))
    assert (notes["archive_members_left_out"], "truncated_files" in notes) == (1, False)
    assert "truncated_files" in quality(report(save(whole[: whole.index(b"rank1.json")])))


def test_small_files_that_stand_for_much_are_refused(save):
    assert "10,000 folders" in refusal(save(logs.tar({f"{at}/{'d/' * 60}f": b"" for at in range(200)}, "xz")))
    assert "far larger" in refusal(
        save(gzip.compress(pickle.dumps(dumps.dump(0, 3, 2), 2)[:-1] + b"N" * (2 << 20)))
    )


def test_a_log_whose_steps_are_not_used_is_named(save):
    first, second = (
        save(text_of(logs.megatron(rows(40))), "a.log"),
        save(text_of(logs.megatron(rows(30))), "b.log"),
    )
    [note] = report(first, second)["data_quality"]
    assert note["id"] == "logs_left_out" and "b.log" in note["message"]


def test_the_end_of_a_very_long_line_is_read(save):
    result = report(
        save(text_of(logs.megatron(rows(20))) + "." * (2 << 20) + logs.megatron([logs.Row(21, NAN, NAN)])[1])
    )
    assert (result["step_count"], quality(result)["log_lines_cut"]) == (21, 1)
