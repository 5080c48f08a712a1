"""Turns kernel benchmarks into a kernel selector, and checks its picks on hardware."""

from typing import TYPE_CHECKING, Any

from kernel_pipeline.runtime.errors import NothingFits, PipelineError

if TYPE_CHECKING:
    from kernel_pipeline.runtime.selector import Pick, Selector

__all__ = ["NothingFits", "Pick", "PipelineError", "Selector"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the measuring worker and --help load neither pandas nor XGBoost.
    if name in ("Pick", "Selector"):
        from kernel_pipeline.runtime import selector

        return getattr(selector, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
