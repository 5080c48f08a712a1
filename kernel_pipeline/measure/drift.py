"""Tells whether the device still gives the recorded timings."""

import time
from collections.abc import Sequence

import numpy as np

from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.measure.comparison import Comparison
from kernel_pipeline.measure.runner import Runner, map_on_runners
from kernel_pipeline.workspace.validation_record import Drift

_LOOKS = 6


def confirmed_drift(
    runners: Sequence[Runner],
    comparisons: Sequence[Comparison],
    noise_floor: float | None,
    settings: ValidationSettings,
) -> Drift | None:
    """Compares today's timings with the recorded ones, and looks again before it calls them stale.

    A processor that is shared, as in any virtual machine, runs up to twice as slowly for seconds at
    a time, and a whole validation can fall in one such spell. A real change shows at every look.
    """
    allowed = np.log1p(max(settings.drift, 3 * (noise_floor or 0)))

    def has_drifted(today: float, recorded: float) -> bool:
        is_large = abs(today - recorded) > settings.drift_least_ms
        return is_large and abs(np.log(today / recorded)) > allowed

    for look in range(_LOOKS + 1):
        timings = [timing for each in comparisons for timing in each.beside_record()]
        drifted = [timing for timing in timings if has_drifted(*timing)]
        stale = 3 * len(drifted) > len(timings)
        if not stale or look == _LOOKS:
            break
        time.sleep(settings.drift_wait_seconds / _LOOKS)
        due = [each for each in comparisons if any(has_drifted(*t) for t in each.beside_record())]
        list(map_on_runners(runners, lambda runner, each: each.look_again(runner, settings), due))
    if not timings:
        return None
    return Drift(
        timings=len(timings),
        drifted=len(drifted),
        slower=sum(today > recorded for today, recorded in drifted),
        median_ratio=float(np.median([today / recorded for today, recorded in timings])),
        stale=stale,
        upsets=sum(
            each.is_upset(2 * settings.drift, settings.drift_least_ms) for each in comparisons
        ),
    )
