"""Tables stay straight whatever script a name is in."""

from support import ampscope
from support.foreign import kernel, kineto


def test_a_wide_character_takes_two_columns(tmp_path):
    events = [
        kernel(name, 100 * index, 50) for index, name in enumerate(["世界世界", "abcdefgh", "abcdefge\u0301"])
    ]
    (tmp_path / "trace.json").write_bytes(kineto(events))
    lines = ampscope("report", "--full", tmp_path / "trace.json").stdout.splitlines()
    rows = [line for line in lines if "世界" in line or "abcdefg" in line]
    assert len(rows) == 3
    assert len({row.replace("世界世界", "abcdefgh").replace("e\u0301", "h") for row in rows}) == 1


def test_long_names_that_are_alike_keep_what_differs(tmp_path):
    names = [f"triton_red_fused_{'log_softmax_' * 12}{end}" for end in ("forward_3", "backward_7")]
    events = [kernel(name, 100 * index, 50) for index, name in enumerate(names)]
    (tmp_path / "trace.json").write_bytes(kineto(events))
    lines = ampscope("report", tmp_path / "trace.json").stdout.splitlines()
    rows = [line for line in lines if "  triton_red_fused_" in line]
    assert sorted(row.split("...")[1] for row in rows) == ["backward_7", "forward_3"]
    assert max(map(len, rows)) <= 100
