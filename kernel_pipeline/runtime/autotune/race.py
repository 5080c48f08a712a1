"""Times configurations briefly, and again for longer only those that may still win.

Each timing goes through the autotuner's own `_bench`, so its hooks, its subclass and its `do_bench`
all take part, and it decides which errors are a configuration's. Only the driver's default
benchmarker is replaced. A `do_bench` with its own clock is therefore called once a configuration.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import triton

from .faults import ignoring_faults

Config = Any
Timing = Any
"""What `do_bench` returns: the median and two more quantiles, or one number."""


class _Heat(NamedTuple):
    launches: int
    margin: float
    """How far behind the leader a configuration may be, and go on to the next heat."""
    places: int
    """How many go on at most. Among more that are so close, it matters little which wins."""


_HEATS = (_Heat(2, 0.15, 8), _Heat(6, 0.04, 3), _Heat(24, 0, 0))
_LONGEST_MS = 30  # of one heat's launches of one configuration; Triton spends 100
_WARM_UP_FLUSHES = 50  # the device has idled while the compiler ran


def median_of(timing: Timing) -> float:
    return timing[0] if hasattr(timing, "__len__") else timing


class _Stopwatch:
    """Stands in for Triton's `do_bench`: as it does, it flushes the cache before each launch."""

    def __init__(self, driver: Any) -> None:
        self.launches = 0
        """How many to time in the next call. The call sets it to 0."""
        self.thread: int | None = threading.get_ident()
        self.buffer: Any = None
        self._driver = driver
        self.do_bench = driver.get_benchmarker()

    def __call__(self, launch: Callable[[], None], *args: Any, **options: Any) -> Any:
        is_default = not args and list(options) == ["quantiles"] and options["quantiles"]
        if not (is_default and self.launches and self.thread == threading.get_ident()):
            return self.do_bench(launch, *args, **options)
        driver = self._driver
        device = driver.get_device_interface()
        launch()
        # With a second flush in the queue, the device does not wait for the host's first launch.
        flushes = 1
        if self.buffer is None:
            self.buffer = driver.get_empty_cache_for_benchmark()
            flushes = _WARM_UP_FLUSHES
        spans = [[device.Event(enable_timing=True) for _ in "ab"] for _ in range(self.launches)]
        for _ in range(flushes):
            driver.clear_cache(self.buffer)
        for start, end in spans:
            driver.clear_cache(self.buffer)
            start.record()
            launch()
            end.record()
        device.synchronize()
        self.launches = 0
        ms = sorted(start.elapsed_time(end) for start, end in spans)
        # Disturbances only ever slow a launch, so each quantile is rounded down.
        return [ms[int(share * (len(ms) - 1))] for share in options["quantiles"]]


@contextmanager
def _short_timing(tuner: Any) -> Iterator[_Stopwatch | None]:
    """Puts the stopwatch in the benchmarker's place. Yields None if the driver has no events."""
    driver: Any = None
    stopwatch = None
    with ignoring_faults():
        driver = triton.runtime.driver.active
        if driver.get_device_interface().Event and driver.clear_cache:
            stopwatch = _Stopwatch(driver)
    if stopwatch is None:
        yield None
        return
    # A library's `do_bench` may be a wrapper that asks the driver for the default.
    replaced: list[tuple[Any, str, Any]] = [(driver, "get_benchmarker", lambda: stopwatch)]
    if tuner.do_bench is stopwatch.do_bench:
        replaced.append((tuner, "do_bench", stopwatch))
    before = [vars(owner).get(name) for owner, name, _ in replaced]
    for owner, name, value in replaced:
        vars(owner)[name] = value
    try:
        yield stopwatch
    finally:
        stopwatch.thread = stopwatch.buffer = None
        for (owner, name, _), value in zip(replaced, before, strict=True):
            del vars(owner)[name]
            if value is not None:
                vars(owner)[name] = value


def race(
    tuner: Any, configs: Sequence[Config], count: int, args: Any, kwargs: Any
) -> dict[Config, Timing]:
    """Times the first `count` of the configurations that run. A failure's time is infinite."""
    timings: dict[Config, Timing] = {}
    heats: dict[Config, int] = {}

    def run_heat(config: Config, heat: int) -> None:
        if stopwatch:
            known_ms = median_of(timings.get(config, 0))
            most = _LONGEST_MS / known_ms if known_ms > 0 else math.inf
            stopwatch.launches = int(np.clip(most, _HEATS[0].launches, _HEATS[heat].launches))
        timings[config] = tuner._bench(*args, config=config, **kwargs)
        is_brief = stopwatch is not None and not stopwatch.launches
        heats[config] = heat if is_brief else len(_HEATS) - 1

    with _short_timing(tuner) as stopwatch:
        for config in configs:
            run_heat(config, 0)
            count -= math.isfinite(median_of(timings[config]))
            if not count:
                break
        while contenders := _contenders(timings, heats):
            for config in contenders:
                run_heat(config, heats[config] + 1)
    return timings


def ranking(timings: dict[Config, Timing]) -> list[Config]:
    """Lists the configurations that ran, fastest first."""
    ran = (config for config, timing in timings.items() if math.isfinite(median_of(timing)))
    return sorted(ran, key=timings.__getitem__)


def _contenders(timings: dict[Config, Timing], heats: dict[Config, int]) -> list[Config]:
    """Finds who goes on to another heat. One that was passed over returns if the leader slows."""
    order = ranking(timings)
    ms = [median_of(timings[config]) for config in order]
    rules = [_HEATS[heats[config]] for config in order]
    due = [
        config
        for place, (config, heat) in enumerate(zip(order, rules, strict=True))
        if place < heat.places and ms[place] <= ms[0] * (1 + heat.margin)
    ]
    is_alone = due == order[:1] and (len(ms) < 2 or ms[1] > ms[0] * (1 + rules[0].margin))
    # One false reading of the clock could give a lead in the first heat.
    return [] if is_alone and all(heats[config] for config in due) else due
