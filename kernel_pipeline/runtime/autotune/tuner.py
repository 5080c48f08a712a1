"""Triton's autotuner, with a model in front of its benchmark."""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import triton
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner

from .advisor import Advice, Advisor, Config
from .model_source import HOST, Gpu, ModelSource, gpu_of

_FAILED = [math.inf] * 3


def decorator(
    stock_arguments: tuple[Any, ...],
    stock_options: dict[str, Any],
    *,
    top: int,
    name: str | None,
    source: ModelSource,
) -> Callable[[Any], Any]:
    """Returns `triton.autotune`'s decorator for these arguments, with a model added."""
    if not isinstance(top, int) or top < 1:
        raise ValueError(f"top must be a whole number from 1 up, not {top!r}")
    stock = triton.autotune(*stock_arguments, **stock_options)

    def decorate(kernel: Any) -> Any:
        # Triton makes the object, so each release's own arguments and hooks keep their meaning.
        tuner = stock(kernel)
        tuner.__class__ = LearnedAutotuner
        tuner.known_names = frozenset(tuner.arg_names)
        tuner.timed = {}
        tuner.first_calls = {}
        tuner.advisor = Advisor(
            kernel,
            name or tuner.base_fn.__name__,
            bool(name),
            list(tuner.keys),
            top,
            source,
            wants_model=source.choices != [False],
            triton_version=triton.__version__,
            find_gpu=_current_gpu,
        )
        return tuner

    return decorate


class LearnedAutotuner(Autotuner):
    advisor: Advisor
    known_names: frozenset[str]
    timed: dict[Config, Any]
    first_calls: dict[int, "threading.RLock"]
    """Threads take turns to tune, or one's timings would be stored under the other's shape.

    Each process has its own lock, since a fork copies one that is held, but not its holder.
    """
    pruned: list[Config] | None = None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1:
            return super().run(*args, **kwargs)
        arguments = dict(zip(self.arg_names, args, strict=False))
        for name in kwargs:
            if name in self.known_names:
                arguments[name] = kwargs[name]
        # As Triton spells it, so that `cache` means what it does there.
        key = (
            *[arguments[name] for name in self.keys if name in arguments],
            *[str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")],
        )
        config = self.cache.get(key)
        if config is None:
            with self.first_calls.setdefault(os.getpid(), threading.RLock()):
                if (config := self.cache.get(key)) is None:
                    in_order = {
                        name: arguments[name] for name in self.arg_names if name in arguments
                    }
                    return self._first_call(key, in_order, args, kwargs)
        return self._launch(config, arguments, args, kwargs)

    def prune_configs(self, kwargs: Any) -> Any:
        return self.pruned or super().prune_configs(kwargs)

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        self.timed[config] = super()._bench(*args, config=config, **meta)
        return self.timed[config]

    def _launch(self, config: Config, arguments: dict[str, Any], args: Any, kwargs: Any) -> Any:
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook({**arguments, **kwargs, **config.all_kwargs()})
        return self.fn.run(*args, **kwargs, **config.all_kwargs())

    def _first_call(self, key: Any, arguments: dict[str, Any], args: Any, kwargs: Any) -> Any:
        self.nargs: Any = dict(zip(self.arg_names, args, strict=False))
        self.timed = {}
        configs = self.prune_configs(kwargs)
        # Triton has its own ways with a lone configuration, and with a clash of arguments.
        is_choice = len(configs) > 1 and all(kwargs.keys().isdisjoint(c.kwargs) for c in configs)
        advice = self.advisor.advise(arguments, configs) if is_choice else None
        absent = None
        if len(configs) < len(self.configs):
            absent = "slow" if self.perf_model else "unsupported"
        # Triton's own cache may spare the timing of them all.
        if advice is None or (advice.count == len(configs) and self.cache_results):
            self.pruned = configs
            try:
                result = super().run(*args, **kwargs)
            finally:
                self.pruned = None
            self.cache[key] = self.best_config
            self.advisor.record(arguments, self._medians(), absent)
            return result
        order = self._by_timing(advice, args, kwargs) if advice.count > 1 else advice.configs
        errors = []
        for config in [*order, *advice.barred]:
            # Triton does this after tuning. A result must not depend on whether there is a model.
            self.pre_hook({**arguments, **kwargs, **config.all_kwargs()}, reset_only=True)
            try:
                result = self._launch(config, arguments, args, kwargs)
            except Exception as error:
                if not _is_config_failure(error):
                    raise
                errors.append(error)
                continue
            errors.clear()  # their tracebacks hold the caller's tensors
            self.cache[key] = config
            self.nargs = None
            if config in advice.barred:
                cause = f"only {config} runs, which is retired or may give wrong results"
                self.advisor.warn_once("launches a barred configuration", cause)
            if triton.knobs.autotuning.print:
                print(f"{self.advisor.name}, with key {key}: the model's choice is {config}")
            if self.timed:
                timed_all = all(advised in self.timed for advised in advice.configs)
                self.advisor.record(arguments, self._medians(), absent if timed_all else "unlikely")
            return result
        raise errors[0]

    def _by_timing(self, advice: Advice, args: Any, kwargs: Any) -> list[Config]:
        """Times the first few that run, and puts them in front, fastest first."""
        start = time.time()
        for config in advice.configs:
            try:
                self._bench(*args, config=config, **kwargs)
            except Exception as error:
                if not _is_config_failure(error):
                    raise
                self.timed[config] = _FAILED
            ran = {other: ms for other, ms in self._medians().items() if math.isfinite(ms)}
            if len(ran) == advice.count:
                break
        self.bench_time = time.time() - start
        self.configs_timings = self.timed
        rest = [other for other in advice.configs if other not in self.timed]
        # If none ran, to launch the first gives the user its error.
        return [*sorted(ran, key=ran.__getitem__), *rest] or advice.configs[:1]

    def _medians(self) -> dict[Config, Any]:
        """Reads the timings. A caller's `do_bench` may return one number in place of quantiles."""
        return {c: t[0] if hasattr(t, "__len__") else t for c, t in self.timed.items()}


def _is_config_failure(error: Exception) -> bool:
    """Returns whether compiling or launching failed, and not the caller or the memory."""
    # The compiler's passes and the driver raise a plain RuntimeError, and PyTorch its subclasses.
    is_plain = type(error) is RuntimeError and "out of memory" not in str(error)
    return is_plain or isinstance(error, TritonError)


def _current_gpu() -> Gpu:
    # The interpreter's timings are the host's, whatever GPU is attached.
    if triton.knobs.runtime.interpret:
        return HOST
    try:
        driver = triton.runtime.driver.active
    except RuntimeError:  # there is no GPU
        return HOST
    return gpu_of(driver)
