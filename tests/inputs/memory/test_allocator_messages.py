"""What a log alone says of a lack of GPU memory."""

import pytest
from support import logs, report
from support.logs import rows, text_of

GIB = 1 << 30
OWN = "Including non-PyTorch memory, this process has {} GiB memory in use. "
LISTED = "Process {} has {} GiB memory in use. "


def message(request, free, holders, tensors, cached, total="80.00", word="capacity"):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request}. GPU 1 has a total {word} "
        f"of {total} GiB of which {free} is free. {holders}Of the allocated memory {tensors} GiB is "
        f"allocated by PyTorch, and {cached} is reserved by PyTorch but unallocated. If reserved but"
    )


def older(allocated, free, reserved):
    return (
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; "
        f"{allocated} GiB already allocated; {free} GiB free; {reserved} GiB reserved in total by PyTorch)"
    )


MESSAGES = {
    "full": (message("2.00 GiB", "1.00 GiB", OWN.format(79), 77, "300.00 MiB"), "too_large"),
    "nothing free": (message("512 bytes", "0 bytes", OWN.format(80), 79, "0 bytes"), "too_large"),
    "one tensor": (
        message("900.00 GiB", "9.00 GiB", OWN.format(31) + LISTED.format(9, 40), 30, "9.00 MiB"),
        "too_large",
    ),
    "no figure": (message("more than 1EB memory", "9.00 GiB", OWN.format(71), 70, "9.00 MiB"), "too_large"),
    "a stray context": (
        message("2.00 GiB", "1.00 GiB", LISTED.format(9, 0.6) + OWN.format(78.4), 77, "9.00 MiB"),
        "too_large",
    ),
    "a neighbour": (
        message("2.00 GiB", "1.00 GiB", LISTED.format(9, 48) + OWN.format(31), 30, "9.00 MiB"),
        "neighbour",
    ),
    "in a container": (
        message(
            "2.00 GiB",
            "1.00 GiB",
            LISTED.format(8, 48) + LISTED.format(9, 31),
            30,
            "9.00 MiB",
            word="capacty",
        ),
        "neighbour",
    ),
    "alone in a container": (
        message("2.00 GiB", "1.00 GiB", LISTED.format(9, 79), 77, "9.00 MiB"),
        "too_large",
    ),
    "an unlisted neighbour": (message("2.00 GiB", "1.00 GiB", OWN.format(31), 30, "9.00 MiB"), "neighbour"),
    "another allocator": (message("2.00 GiB", "1.00 GiB", OWN.format(79), 30, "9.00 MiB"), "outside_pytorch"),
    "pieces": (message("2.00 GiB", "1.00 GiB", OWN.format(79), 66, "12.00 GiB"), "fragmentation"),
    "its own fraction": (
        message(
            "2.00 GiB",
            "20.00 GiB",
            LISTED.format(9, 40) + OWN.format(20) + "20.00 GiB allowed; ",
            19,
            "9.00 MiB",
        ),
        "too_large",
    ),
    "unmapped tensors": (message("2.00 GiB", "1.00 GiB", OWN.format(79), 120, "9.00 MiB"), "too_large"),
    "too large without its neighbour too": (
        message("60.00 GiB", "9.00 GiB", LISTED.format(9, 20) + OWN.format(51), 50, "9.00 MiB"),
        "too_large",
    ),
    "refused with much free": (message("432.00 MiB", "40.00 GiB", "", 39, "300.00 MiB"), None),
    "refused with much free and cached": (message("2.00 MiB", "50.00 GiB", "", 20, "9.00 GiB"), None),
    "older and full": (older(14, 1, 14.2), "too_large"),
    "older and in pieces": (older(10, 1, 14.2), "fragmentation"),
    "NCCL": ("RuntimeError: CUDA error: out of memory", None),
}


def report_on(folder, error):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', error]
    (folder / "job.log").write_text(
        text_of([*logs.megatron(rows()), *(f"[rank3]: {each}" for each in lines)])
    )
    return report(folder / "job.log")


@pytest.mark.parametrize("name", MESSAGES)
def test_the_message_gives_the_cause(tmp_path, name):
    error, cause = MESSAGES[name]
    result = report_on(tmp_path, error)
    shortage = result["memory"]["out_of_memory"]
    assert (result["ending"]["cause"], shortage["cause"], shortage["rank"]) == ("gpu_memory", cause, 3)


def test_a_neighbour_has_its_figures_and_no_advice_to_shrink_the_batch(tmp_path):
    result = report_on(tmp_path, MESSAGES["a neighbour"][0])
    shortage, finding = result["memory"]["out_of_memory"], result["findings"][0]
    keys = "requested_bytes", "other_processes_bytes", "allocated_bytes", "device"
    assert [shortage[key] for key in keys] == [2 * GIB, 48 * GIB, 30 * GIB, 1]
    assert "other processes hold 48.0 GiB" in finding["message"] and "micro-batch" not in finding["advice"]


def test_the_rounding_of_the_figures_is_no_other_process(tmp_path):
    result = report_on(tmp_path, message("2.00 GiB", "1.00 GiB", OWN.format(78.98), 77, "300.00 MiB"))
    assert result["memory"]["out_of_memory"]["other_processes_bytes"] == 0
