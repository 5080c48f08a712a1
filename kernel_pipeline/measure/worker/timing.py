"""Times kernels in turns, so that a device that warms up or slows down favours none."""

from collections.abc import Callable, Sequence

import numpy as np

from kernel_pipeline.measure.backends.base import Call
from kernel_pipeline.measure.messages import Timing

Clock = Callable[[Sequence[Call]], list[float]]
_CONTENDER = 2.0


def time_in_turns(clock: Clock, calls: Sequence[Call], timing: Timing) -> list[list[float]]:
    """Gives each call's samples, in milliseconds. Sample i of every call comes from round i."""
    estimates = np.maximum(clock(calls), 1e-4)  # and the warm-up
    affordable = int(min(timing.budget_ms / estimates.min(), timing.max_repeats))
    samples: list[list[float]] = [[] for _ in calls]
    # A fresh order each round: a kernel's time depends a little on the one before it.
    shuffle = np.random.default_rng(0).permutation
    taking_part = np.arange(len(calls))
    for number in range(max(affordable, timing.min_repeats)):
        if number == timing.min_repeats:
            medians = np.median(samples, axis=1)
            taking_part = np.flatnonzero(medians <= _CONTENDER * medians.min())
        order = shuffle(taking_part)
        for index, elapsed in zip(order, clock([calls[i] for i in order]), strict=True):
            samples[index].append(elapsed)
    return samples
