"""Turns kernel benchmarks into a kernel selector, and checks its picks on hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernel_pipeline.runtime.errors import NothingFits, PipelineError

if TYPE_CHECKING:
    from kernel_pipeline.api import (
        Comparison,
        Evaluation,
        Selector,
        autotune,
        compare,
        evaluate,
        export,
        patch_triton,
        read,
        train,
        train_all,
        workload,
    )
    from kernel_pipeline.runtime.selector import Pick

__all__ = [
    "Comparison",
    "Evaluation",
    "NothingFits",
    "Pick",
    "PipelineError",
    "Selector",
    "autotune",
    "compare",
    "evaluate",
    "export",
    "patch_triton",
    "read",
    "train",
    "train_all",
    "workload",
]
_HOMES = dict.fromkeys(__all__, "api") | {"Pick": "runtime.selector"}


def __getattr__(name: str) -> Any:
    # Lazy, so that the measuring worker and --help load no model code.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
