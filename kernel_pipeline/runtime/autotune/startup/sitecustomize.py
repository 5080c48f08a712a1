"""Patches Triton's autotuner as soon as a process has imported Triton.

Every Python process under `exec` runs this at its start, whatever its release and its packages. So
it keeps to old syntax, and until then imports next to nothing.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOLDER = Path(__file__).parent
_RUNTIME = FOLDER.parents[1]
# No other part of our environment may show in the program's, so the runtime is loaded by its path.
_PRIVATE_NAME = "_kernel_pipeline.runtime"


class _TritonWatcher:
    """An import hook that finds nothing by itself."""

    def __init__(self, callback: "Callable[[], None]") -> None:
        self.callback = callback

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "triton":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None or not hasattr(spec.loader, "exec_module") or not spec.has_location:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            if module.__name__ == name:  # a loader may serve other modules too
                self.callback()

        spec.loader.exec_module = exec_module
        return spec


def when_triton_is_imported(callback: "Callable[[], None]") -> None:
    if "triton" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _TritonWatcher(callback))


def _runtime_name() -> str:
    """Makes the runtime importable. A program that has this very copy shares it."""
    installed = importlib.util.find_spec("kernel_pipeline")
    if installed and installed.origin and Path(installed.origin).parent == _RUNTIME.parent:
        return "kernel_pipeline.runtime"
    parent = type(sys)(_PRIVATE_NAME.partition(".")[0])
    parent.__path__ = [str(_RUNTIME.parent)]
    sys.modules.setdefault(parent.__name__, parent)
    return _PRIVATE_NAME


def _patch() -> None:
    try:
        importlib.import_module(_runtime_name() + ".autotune.switch").patch_autotuner()
    except Exception as error:
        print(
            f"kernel-pipeline: Triton tunes by itself, since {error!r}. `exec` needs Python 3.10"
            f" and numpy, in {sys.executable}",
            file=sys.stderr,
        )


def _run_hidden_namesake() -> None:
    """Runs the environment's own sitecustomize, if it has one."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    when_triton_is_imported(_patch)
    _run_hidden_namesake()
