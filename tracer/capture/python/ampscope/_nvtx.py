"""Annotations as NVTX text: a kind, then key=value fields. docs/annotations.md describes them."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import sys
from typing import Any
from urllib.parse import quote

_LIBRARY = "libampscope_nvtx.so"
_notes: collections.Counter[str] = collections.Counter()


@functools.cache
def _library() -> Any:
    package = os.path.dirname(os.path.realpath(__file__))
    # The copy in site-packages has the library inside it. The other lies in lib/ampscope/python.
    path = os.path.join(package, _LIBRARY)
    if not os.path.exists(path):
        path = os.path.join(package, "..", "..", "..", _LIBRARY)
    path = os.environ.get("AMPSCOPE_NVTX_LIBRARY") or path
    try:
        # PyDLL keeps the GIL: handing it over would cost far more than the call.
        shim = ctypes.PyDLL(path)
    except OSError as error:
        print(f"ampscope: this job is not annotated: {error}. Set AMPSCOPE_NVTX_LIBRARY.", file=sys.stderr)
        return None
    shim.ampscope_mark.restype = shim.ampscope_end.restype = None
    shim.ampscope_start.restype = ctypes.c_uint64
    shim.ampscope_end.argtypes = [ctypes.c_uint64]
    return shim


@functools.lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return quote(text, safe="()[],:#/+", errors="backslashreplace")


def text(kind: str, /, **fields: object) -> str:
    """A field of None is left out. A key such as `pass_` loses its underscore."""
    for key, value in fields.items():
        if isinstance(value, (int, float)):
            kind += f" {_escaped(key.rstrip('_'))}={+value}"
        elif value is not None:
            kind += f" {_escaped(key.rstrip('_'))}={_escaped(str(value))}"
    return kind


def mark(kind: str, /, **fields: object) -> None:
    """`kind` may hold fields already, so that what comes in every step need not be formatted one by one."""
    if shim := _library():
        shim.ampscope_mark((text(kind, **fields) if fields else kind).encode())


def start(message: str) -> int:
    """Begins a range, which may end on any thread."""
    shim = _library()
    return shim.ampscope_start(message.encode()) if shim else 0


def end(span: int) -> None:
    if shim := _library():
        shim.ampscope_end(span)


def note(name: str, message: str, *, once: bool = False) -> None:
    """Adds to a data_quality counter."""
    key = name + message
    _notes[key] += 1
    if not once or _notes[key] == 1:
        mark("note", id=name, message=message)
