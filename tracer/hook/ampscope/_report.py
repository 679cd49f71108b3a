"""A report as Python objects. The `ampscope` program does all the analysis."""

from __future__ import annotations

import functools
import html
import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
_NOT_FINITE = ("nan", "inf", "-inf")
_COLUMNS_OF_VALUES = ("loss", "gradient_norm", "peak")


def _program() -> str:
    """The one that was installed with this package, so that both are of one version."""
    package = Path(__file__).resolve().parent
    # From lib/ampscope/python/ampscope of a tree, and from lib/pythonX.Y/site-packages/ampscope of a wheel.
    folders = [str(parent / "bin") for parent in list(package.parents)[3:4]] + [sysconfig.get_path("scripts")]
    found = shutil.which("ampscope", path=os.pathsep.join(folders)) or shutil.which("ampscope")
    if found is None:
        raise FileNotFoundError("the ampscope program is neither beside this package nor on the PATH")
    return found


def _with_floats(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has to spell NaN and infinity as strings."""
    return {**row, **{key: float(row[key]) for key in _COLUMNS_OF_VALUES if row.get(key) in _NOT_FINITE}}


class Report(Mapping[str, Any]):
    """The keys are those of `ampscope report --format json`."""

    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        self._data: dict[str, Any] = json.loads(self._run("json"), object_hook=_with_floats)

    def _run(self, form: str) -> str:
        result = subprocess.run(
            [_program(), "report", "--format", form, *self._arguments],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode != 0:
            raise ValueError(result.stderr.strip())
        return result.stdout

    def __getitem__(self, key: str) -> Any:
        return self._data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    @functools.cached_property
    def rows(self) -> dict[str, Rows]:
        """Each table by its name, with those inside `amp`, `run_time` and `pipeline`."""
        holders = [self.get(key) or {} for key in ("amp", "run_time", "pipeline")] + [self._data]
        return {
            name: value for holder in holders for name, value in holder.items() if isinstance(value, list)
        }

    def table(self, name: str) -> Any:
        """A DataFrame where pandas is installed, and otherwise the rows."""
        if name not in self.rows:
            raise KeyError(f"there is no table {name!r}. Choose from {', '.join(self.rows)}")
        if importlib.util.find_spec("pandas") is None:
            return self.rows[name]
        return importlib.import_module("pandas").DataFrame(self.rows[name])

    @functools.cached_property
    def page(self) -> str:
        """The HTML report. The inputs are read again for it."""
        return self._run("html")

    def __str__(self) -> str:
        return self._run("text")

    def __repr__(self) -> str:
        return f"<ampscope report: {self['step_count']} steps, {len(self['findings'])} findings>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'
