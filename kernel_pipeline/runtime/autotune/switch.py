"""Patches Triton's `Autotuner` class, and so every kernel and subclass, old or new."""

import inspect
from functools import update_wrapper
from typing import Any

import triton

from ..errors import warn_safely
from .model_source import InheritedSource
from .options import Options
from .triton_config import release_of

_OLDEST_RELEASE = (3, 6)
_STOCK_RUN = "kernel_pipeline_replaces"


def patch_autotuner() -> None:
    """Applies the options in the environment. A later call replaces those of an earlier one."""
    if not hasattr(triton, "autotune"):  # another package has that name too
        return
    if release_of(triton.__version__) < _OLDEST_RELEASE:
        release = ".".join(map(str, _OLDEST_RELEASE))
        warn_safely(f"Triton {triton.__version__} tunes by itself: kernel-pipeline needs {release}")
        return
    from .summary import SUMMARY
    from .tuner import Setup, tuned_run

    autotuner = triton.runtime.autotuner
    inner = inspect.unwrap(autotuner.Autotuner.run, stop=_is_ours)
    stock = getattr(inner, _STOCK_RUN, inner)
    options = Options.of_process()
    run = update_wrapper(tuned_run(stock, Setup(InheritedSource(options), options)), stock)
    setattr(run, _STOCK_RUN, stock)
    if getattr(stock, "__globals__", None) is vars(autotuner) and _replace(inner, run):
        SUMMARY.is_switched = True
        SUMMARY.tally()
    else:  # as vLLM's does, which takes each kernel's first configuration
        module = getattr(autotuner.Autotuner.run, "__module__", "a library")
        warn_safely(f"kernel-pipeline tunes nothing: {module} has replaced Triton's Autotuner.run")


def _is_ours(run: Any) -> bool:
    # `functools.wraps` copies attributes, so a wrapper of ours has this one too.
    return getattr(run, _STOCK_RUN, None) is run.__wrapped__


def _replace(inner: Any, run: Any) -> bool:
    """Puts `run` where `inner` is: beneath any wrapper, such as flash-linear-attention's lock."""
    cls = triton.runtime.autotuner.Autotuner
    if cls.run is inner:
        cls.run = run
        return True
    wrapper = cls.run
    while wrapper.__wrapped__ is not inner:
        wrapper = wrapper.__wrapped__
    cells = [cell for cell in wrapper.__closure__ or () if cell.cell_contents is inner]
    for cell in cells:
        cell.cell_contents = wrapper.__wrapped__ = run
    return bool(cells)
