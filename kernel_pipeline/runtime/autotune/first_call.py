"""Chooses a configuration for a key that the process has not met, and launches it.

The cheapest sound basis comes first: Triton's disk cache, a recorded winner, the model, and then
timing. If a choice cannot be launched, the next is tried.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import triton
from triton.errors import TritonError

from .advisor import Advice, Advisor
from .faults import ignoring_faults, is_interruption
from .kernel_call import HOST, Gpu, KernelCall, gpu_of
from .options import Options
from .precompile import precompile
from .race import Timing, median_of, race, ranking
from .summary import SUMMARY, Basis
from .triton_config import release_of
from .winners import Winners

Config = Any
_FIRST_CONFIG = "takes its first configuration"
_SKIPS_LONE_CONFIG = (3, 8)  # from this release, Triton times nothing that pruning leaves alone


class Choice(NamedTuple):
    config: Config
    basis: Basis
    resets: bool = True
    """False where Triton too would time nothing, and so zero no `reset_to_zero` buffer."""


class _NotCached(Exception):
    pass


def launch(tuner: Any, config: Config, arguments: dict[str, Any], args: Any, kwargs: Any) -> Any:
    tuner.best_config = config
    if config.pre_hook is not None:
        config.pre_hook({**arguments, **kwargs, **config.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


class FirstCall:
    def __init__(
        self,
        tuner: Any,
        advisor: Advisor,
        options: Options,
        key: Any,
        arguments: dict[str, Any],
        args: Any,
        kwargs: Any,
    ) -> None:
        self._tuner = tuner
        self._advisor = advisor
        self._options = options
        self._key = key
        self._arguments = arguments
        self._args = args
        self._kwargs = kwargs
        self.is_captured = _is_capturing()
        is_plain = not (self.is_captured or kwargs.get("warmup"))
        self._of_other_sizes = tuner.cache.get(key)
        self._triton_times = is_plain and self._of_other_sizes is None
        # Timing zeroes some kernels' buffers, which is safe only where Triton does so too.
        has_resets = tuner.reset_to_zero or tuner.user_defined_pre_hook
        self._can_time = self._triton_times or (is_plain and not has_resets)
        self._call: KernelCall | None = None
        self._failed: list[Config] = []
        self._timings: dict[Config, Timing] = {}
        self._winners: Winners | None = None

    def tune_and_launch(self) -> tuple[Config, Any]:
        """Returns the configuration, and what its launch returned."""
        tuner, start = self._tuner, time.perf_counter()
        tuner.nargs = dict(zip(tuner.arg_names, self._args, strict=False))
        errors = []
        try:
            for config, basis, resets in self._choices(list(tuner.prune_configs(self._kwargs))):
                if config in self._failed:
                    continue
                # A result must not depend on how its configuration was chosen.
                if resets and self._triton_times:
                    everything = {**self._arguments, **self._kwargs, **config.all_kwargs()}
                    tuner.pre_hook(everything, reset_only=True)
                try:
                    result = launch(tuner, config, self._arguments, self._args, self._kwargs)
                except Exception as error:
                    if not _is_config_failure(error):
                        raise
                    errors.append(error)
                    self._failed.append(config)
                    continue
                self._announce(config, basis, time.perf_counter() - start)
                return config, result
            raise errors[0]
        finally:  # both hold the caller's tensors
            errors.clear()
            tuner.nargs = None

    def _choices(self, configs: list[Config]) -> Iterator[Choice]:
        advisor, source = self._advisor, self._advisor.source
        if clash := {name for config in configs for name in config.kwargs} & self._kwargs.keys():
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(sorted(clash))} is given in the call,"
                " and in the configurations too"
            )
        if len(configs) < 2:  # a library may pin one because a second launch would do harm
            resets = release_of(triton.__version__) < _SKIPS_LONE_CONFIG
            yield Choice((configs or self._tuner.configs)[0], Basis.ONLY, resets)
            return
        self._call = call = advisor.describe(self._arguments, _current_gpu)
        advice = advisor.advise(call, configs) if advisor.may_bar(call) else None
        allowed = advice.configs if advice else configs
        if call:
            self._winners = advisor.winners(call, self._options)

        # Each host has its own disk cache, so under `frozen` the workspace decides.
        earlier = [self._in_disk_cache(configs, allowed), self._recorded(allowed)]
        for choices in reversed(earlier) if self._options.frozen else earlier:
            yield from choices

        advice = advice or advisor.advise(call, configs)
        if advice.count == 1 or (advice.picks and (self._options.frozen or not self._can_time)):
            for pick in advice.picks or advice.configs:
                yield Choice(self._agreed(pick, allowed) or pick, Basis.MODEL)
        elif self._can_time:
            timed = self._timed(advice, configs)
            for config in timed:
                rivals = [] if source.always_times else allowed
                if agreed := self._agreed(config, rivals, is_timed=True):
                    yield Choice(agreed, Basis.TIMED)
                elif not self._options.frozen:
                    yield Choice(config, Basis.TIMED)
                else:
                    cause = "it is frozen, and cannot tell other ranks its winner"
                    advisor.warn_once(_FIRST_CONFIG, cause)
                    yield from (Choice(first, Basis.UNTIMED) for first in allowed)
        elif self._of_other_sizes and self._of_other_sizes in allowed:
            yield Choice(self._of_other_sizes, Basis.FAR)
        elif self.is_captured:
            cause = "it is first called during graph capture. Call it once before the capture"
            advisor.warn_once(_FIRST_CONFIG, cause)
        else:  # as under Triton, a warm-up decides: its caller expects no later call to be repeated
            self._precompile(allowed)
        # If nothing ran, to launch the first again gives the caller its error.
        untried = [config for config in allowed if config not in self._timings]
        yield from (Choice(config, Basis.UNTIMED) for config in untried or allowed[:1])
        for config in advice.barred:
            cause = f"no other runs, and {config} is retired or may give wrong results"
            advisor.warn_once("launches a barred configuration", cause)
            yield Choice(config, Basis.UNTIMED)

    @property
    def _uses_disk_cache(self) -> bool:
        # Its entries know nothing of sizes.
        return bool(self._tuner.cache_results) and not self._options.by_size

    def _in_disk_cache(self, configs: list[Config], allowed: list[Config]) -> Iterator[Choice]:
        def miss() -> None:
            raise _NotCached

        tuner, config = self._tuner, None
        if self._uses_disk_cache:
            with ignoring_faults():  # a miss, or an entry that cannot be read
                tuner.check_disk_cache(self._key, configs, miss)
                config = tuner.cache.pop(self._key)
        if config is not None and config in allowed:
            self._tell_listener(config, cache_hit=True)
            yield Choice(self._agreed(config, allowed) or config, Basis.RECORDED, resets=False)

    def _recorded(self, allowed: list[Config]) -> Iterator[Choice]:
        while self._winners and not self._advisor.source.always_times:
            found = None
            with self._advisor.errors_as_warnings("cannot read its recorded winners"):
                found = self._winners.find(self._usable(allowed), of_any_size=not self._can_time)
            if found is None:
                return
            yield Choice(found.config, Basis.FAR if found.is_far else Basis.RECORDED)

    def _agreed(
        self, config: Config, rivals: list[Config], *, is_timed: bool = False
    ) -> Config | None:
        """Records a choice that must last, and returns it, or that of a process that was sooner."""
        must_last = self._options.frozen or (is_timed and self._call and not self._call.is_empty)
        if self._winners and config not in self._failed and must_last:
            with self._advisor.errors_as_warnings("saves nothing"):
                self._advisor.source.before_writing()
                return self._winners.settle(config, self._usable(rivals), is_timed=is_timed)
        return None

    def _usable(self, configs: Sequence[Config]) -> list[Config]:
        return [config for config in configs if config not in self._failed]

    def _precompile(self, configs: Sequence[Config]) -> None:
        with self._advisor.errors_as_warnings("compiles on one core"):
            precompile(self._tuner, configs, self._args, self._kwargs, self._advisor.source.cores)

    def _timed(self, advice: Advice, configs: list[Config]) -> list[Config]:
        """Times as many as advised, saves their timings, and returns them, fastest first."""
        tuner, start = self._tuner, time.perf_counter()
        self._precompile(advice.configs[: advice.count])
        self._timings = race(tuner, advice.configs, advice.count, self._args, self._kwargs)
        tuner.bench_time = time.perf_counter() - start
        tuner.configs_timings = self._timings
        if not (order := ranking(self._timings)):
            return []
        absent = None
        if any(config not in self._timings for config in advice.configs):
            absent = "unlikely"
        elif len(configs) < len(tuner.configs):
            absent = "slow" if tuner.perf_model else "unsupported"
        medians = {config: median_of(timing) for config, timing in self._timings.items()}
        self._advisor.record(self._call, medians, absent)
        if self._uses_disk_cache and all(config in self._timings for config in configs):
            with ignoring_faults():  # the library asked for it, but it need not stop a launch
                tuner.check_disk_cache(self._key, configs, lambda: None)
            tuner.cache.pop(self._key, None)
        self._tell_listener(order[0], cache_hit=False)
        return order

    def _tell_listener(self, config: Config, *, cache_hit: bool) -> None:
        if listener := getattr(triton.knobs.autotuning, "listener", None):
            kernel = self._tuner.fn
            while not isinstance(kernel, triton.JITFunction):
                kernel = kernel.fn
            listener(
                fn=kernel,
                key=self._key,
                best_config=config,
                configs_timings=self._tuner.configs_timings,
                duration=None if cache_hit else self._tuner.bench_time,
                cache_hit=cache_hit,
            )

    def _announce(self, config: Config, basis: Basis, seconds: float) -> None:
        SUMMARY.add(self._tuner, basis, len(self._timings), seconds)
        if triton.knobs.autotuning.print:
            print(f"{self._advisor.name}, with key {self._key}: {config} ({basis.value})")


def _is_config_failure(error: Exception) -> bool:
    """Returns whether compiling or launching failed, and not the caller or the memory."""
    # The compiler's passes and the driver raise a plain RuntimeError, and PyTorch its subclasses.
    is_plain = type(error) is RuntimeError and "out of memory" not in str(error)
    return (is_plain or isinstance(error, TritonError)) and not is_interruption(error)


def _is_capturing() -> bool:
    """Returns whether launches now go into a CUDA or HIP graph. PyTorch has one call for both."""
    with ignoring_faults():
        device = triton.runtime.driver.active.get_device_interface()
        return bool(device.is_current_stream_capturing())
    return False


def _current_gpu() -> Gpu:
    # The interpreter's timings are the host's, whatever GPU is attached.
    if triton.knobs.runtime.interpret:
        return HOST
    try:
        driver = triton.runtime.driver.active
    except RuntimeError:  # there is no GPU
        return HOST
    return gpu_of(driver)
