"""Tells whether the device still gives the recorded timings."""

import time
from collections.abc import Sequence

import numpy as np

from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.data.validations import Drift
from kernel_pipeline.measure.comparison import Comparison
from kernel_pipeline.measure.runner import Runner, spread_over

_LOOKS = 6


def confirmed_drift(
    sessions: Sequence[Runner],
    duels: Sequence[Comparison],
    noise_floor: float | None,
    settings: ValidationSettings,
) -> Drift | None:
    """Compares today's timings with the recorded ones, and looks again before it calls them stale.

    A processor that is shared, as in any virtual machine, runs up to twice as slowly for seconds at
    a time, and a whole validation can fall in one such spell. A real change shows at every look.
    """
    allowed = np.log1p(max(settings.drift, 3 * (noise_floor or 0)))

    def has_drifted(today: float, recorded: float) -> bool:
        return (
            abs(np.log(today / recorded)) > allowed
            and abs(today - recorded) > settings.drift_least_ms
        )

    for look in range(_LOOKS + 1):
        timings = [timing for duel in duels for timing in duel.beside_record()]
        drifted = [timing for timing in timings if has_drifted(*timing)]
        stale = 3 * len(drifted) > len(timings)
        if not stale or look == _LOOKS:
            break
        time.sleep(settings.drift_wait_seconds / _LOOKS)
        due = [duel for duel in duels if any(has_drifted(*each) for each in duel.beside_record())]
        list(spread_over(sessions, lambda session, duel: duel.look_again(session, settings), due))
    if not timings:
        return None
    return Drift(
        timings=len(timings),
        drifted=len(drifted),
        slower=sum(today > recorded for today, recorded in drifted),
        median_ratio=float(np.median([today / recorded for today, recorded in timings])),
        stale=stale,
    )
