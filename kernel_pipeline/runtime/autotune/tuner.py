"""Takes the place of `Autotuner.run`: for one kernel, by the decorator, or for all of them."""

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .advisor import Advisor
from .first_call import FirstCall, launch
from .kernel_call import bucket_of, sizes_of
from .model_source import ModelSource
from .options import Options
from .summary import SUMMARY

Config = Any
_STATE = "kernel_pipeline_state"
_is_decorating = ContextVar("is_decorating", default=False)
# Threads tune in turns, or each would time the other's launches too. There is a lock for each
# process, since a fork copies a lock that is held, but not its holder.
_turns: dict[int, "threading.RLock"] = {}


@dataclass(frozen=True)
class Setup:
    source: ModelSource
    options: Options | None = None
    """By default those of the process, at the kernel's first call."""
    top: int = 1
    name: str | None = None


class _State:
    """What is kept for one autotuner."""

    def __init__(self, tuner: Any, setup: Setup) -> None:
        self.setup = setup
        self.options = setup.options or Options.of_process()
        self.argument_names = frozenset(tuner.arg_names)
        self.advisor = Advisor(tuner, setup.source, setup.top, setup.name, triton.__version__)
        self.by_size: dict[Any, Config] = {}
        self.latest: dict[Any, Config] = {}
        """What we last put in `cache`, by key. Any other entry is the library's own, and stands."""
        self.provisional: dict[Any, Config] = {}
        """What was chosen during graph capture."""

    def of_size(self, tuner: Any, key: Any, slot: Any) -> Config | None:
        config = tuner.cache.get(key)
        if config is None or slot is key or config is not self.latest.get(key):
            return config
        if (config := self.by_size.get(slot)) is not None:
            tuner.cache[key] = self.latest[key] = config
        return config


def tuned_run(stock_run: Callable[..., Any], setup: Setup | None = None) -> Callable[..., Any]:
    """Makes the method `run`. With no `setup`, each autotuner has its own, as `setup`."""

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1:
            return stock_run(self, *args, **kwargs)
        state = self.__dict__.get(_STATE)
        if state is None or (setup and state.setup is not setup):
            state = self.__dict__[_STATE] = _State(self, setup or self.setup)
        arguments = dict(zip(self.arg_names, args, strict=False))
        for name in kwargs:
            if name in state.argument_names:
                arguments[name] = kwargs[name]
        # As Triton spells it, so that `cache` means what it does there.
        slot = key = (
            *[arguments[name] for name in self.keys if name in arguments],
            *[str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")],
        )
        if state.options.by_size:
            slot = (key, bucket_of(sizes_of(_in_order(self, arguments), self.keys)))
        if (config := state.of_size(self, key, slot)) is None:
            with _turns.setdefault(os.getpid(), threading.RLock()):
                if (config := state.of_size(self, key, slot)) is None:
                    return _first_call(self, state, key, slot, arguments, args, kwargs)
        return launch(self, config, arguments, args, kwargs)

    return run


def _in_order(tuner: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in tuner.arg_names if name in arguments}


def _first_call(
    tuner: Any, state: _State, key: Any, slot: Any, arguments: Any, args: Any, kwargs: Any
) -> Any:
    call = FirstCall(
        tuner, state.advisor, state.options, key, _in_order(tuner, arguments), args, kwargs
    )
    if call.is_captured and slot in state.provisional:
        return launch(tuner, state.provisional[slot], arguments, args, kwargs)
    config, result = call.tune_and_launch()
    if call.is_captured:
        state.provisional[slot] = config
        return result
    if slot is not key:
        state.by_size[slot] = state.latest[key] = config
    tuner.cache[key] = config
    return result


class LearnedAutotuner(Autotuner):
    setup: Setup

    def _stock_run(self, *args: Any, **kwargs: Any) -> Any:
        return super().run(*args, **kwargs)

    run = tuned_run(_stock_run)


@cache
def _learned(cls: Any) -> Any:
    """Puts our `run` between a library's subclass and Triton's class, as the patch does."""
    if issubclass(cls, LearnedAutotuner):
        return cls
    return LearnedAutotuner if cls is Autotuner else type(cls.__name__, (cls, LearnedAutotuner), {})


def decorator(
    stock_arguments: tuple[Any, ...],
    stock_options: dict[str, Any],
    *,
    top: int,
    name: str | None,
    source: ModelSource,
) -> Callable[[Any], Any]:
    """Returns `triton.autotune`'s decorator for these arguments, with our tuner in it."""
    if not isinstance(top, int) or top < 1:
        raise ValueError(f"top must be a whole number from 1 up, not {top!r}")
    # `triton.autotune` may be a library's, which makes its subclass, or it may lead back here.
    autotune = triton.runtime.autotuner.autotune if _is_decorating.get() else triton.autotune
    token = _is_decorating.set(True)
    try:
        stock = autotune(*stock_arguments, **stock_options)
    finally:
        _is_decorating.reset(token)

    def decorate(kernel: Any) -> Any:
        # Triton makes the object, so each release's own arguments and hooks keep their meaning.
        tuner = stock(kernel)
        if isinstance(tuner, Autotuner):
            tuner.__class__ = _learned(tuner.__class__)
            tuner.setup = Setup(source, top=top, name=name)
            SUMMARY.decorated.add(tuner.base_fn)
            SUMMARY.tally()
        return tuner

    return decorate
