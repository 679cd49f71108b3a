"""Python runs this at start-up when its folder is on PYTHONPATH. It waits for `import torch`, or a crash."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_hook() -> None:
    import importlib.util

    # By its path, so that the hook and `record` are of one version whatever the job has installed.
    path = os.path.join(os.path.dirname(_HERE), "ampscope", "__init__.py")
    spec = importlib.util.spec_from_file_location("ampscope", path)
    if "ampscope" not in sys.modules and spec and spec.loader:
        sys.modules["ampscope"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["ampscope"])


class _Waiter:
    """An import finder that finds nothing itself."""

    def __init__(self) -> None:
        self.waiting = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in ("torch", "ampscope") or not self.waiting:
            return None
        self.waiting = False
        import importlib.util

        try:
            _load_hook()
            sys.modules["ampscope"].install()
        except Exception as error:
            print(f"ampscope: this process is not annotated: {error!r}", file=sys.stderr)
        return importlib.util.find_spec(name)


def _report_early_crashes() -> None:
    show = sys.excepthook

    def report_and_show(kind: type[BaseException], error: BaseException, trace: object) -> None:
        show(kind, error, error.__traceback__)
        if "ampscope._hook" not in sys.modules and not sys.flags.interactive:
            import importlib

            _load_hook()
            importlib.import_module("ampscope.endings.exits").report_exception(error)

    sys.excepthook = report_and_show


def _drop_the_parents_nccl_log() -> None:
    """comm/nccl_log.py set these for the parent alone. Here they would hide the log that a job wants."""
    if os.environ.get("NCCL_DEBUG") == "iNFO":
        del os.environ["NCCL_DEBUG"]
    spool = os.environ.get("AMPSCOPE_SPOOL", "").replace("%", "%%")
    if spool and os.environ.get("NCCL_DEBUG_FILE", "").startswith(os.path.join(spool, "")):
        del os.environ["NCCL_DEBUG_FILE"]


def _run_the_jobs_own() -> None:
    """Only one sitecustomize is imported, so this one gives its place to the next on the path."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Waiter())  # type: ignore[arg-type]
    _report_early_crashes()
    _drop_the_parents_nccl_log()
    _run_the_jobs_own()
