"""Python stacks as marks."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from urllib.parse import quote

from ..core import native

_MOST_FRAMES = 100


def text_of(frames: Iterable[tuple[FrameType, int | None]]) -> str:
    """Of frames with their lines, innermost first. Of a deep stack, both ends are kept."""
    lines = [
        "\t".join(
            str(part).replace("\t", " ").replace("\n", " ")[-200:]
            for part in (code.co_filename, line or 0, code.co_name)
        )
        for frame, line in frames
        if (code := frame.f_code) and not str(frame.f_globals.get("__name__")).startswith("ampscope.")
    ]
    if len(lines) > _MOST_FRAMES:
        lines[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = []
    return "\n".join(lines)


def mark(cause: str, text: str) -> None:
    native.mark(f"stack cause={cause} frames={quote(text, safe='/<>', errors='backslashreplace')}")
