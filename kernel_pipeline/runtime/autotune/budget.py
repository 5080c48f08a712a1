"""How many configurations to time on a new shape: as many as the held-out picks say are needed."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from ..code_hash import AUTOTUNE_FAMILY
from ..columns import Columns
from ..model import Model

MOST_LOSS = 0.02
"""The share of exhaustive tuning's speed that may be lost, on average."""
LEAST_SCORED = 10
LEAST_SCORED_TO_SKIP = 30
_UNSEEN_LOSS = 0.2
_LEAST_IN_DOUBT = 10
_FAR = 2
_RARE = 0.1


class Distance(Enum):
    """How far a shape lies from those that the model learned from."""

    WITHIN = auto()
    OUTSIDE = auto()
    FAR = auto()


def configs_to_time(record: Mapping[str, Any], family: str, distance: Distance, total: int) -> int:
    """Returns how many of the first picks to time, of `total`. With 1, none is timed.

    `record` is the model version's, as its model file stores it.
    """
    figures = record["figures"]
    is_partial = _is_upper_bound(record, family)
    if not figures or figures["problems"] < LEAST_SCORED or is_partial or distance is Distance.FAR:
        return total
    scored = figures["problems"]
    sizes, means = np.array(sorted((int(k), mean) for k, mean in figures["top_k"].items())).T
    loss = np.maximum(1 - np.interp(np.arange(1, sizes[-1] + 1), sizes, means), 0)
    # Add the largest standard error that such losses can have, and one poor pick not yet seen.
    loss += np.sqrt(loss * (1 - figures["worst"]) / scored) + _UNSEEN_LOSS / scored
    if (loss <= MOST_LOSS).any():
        count = int((loss <= MOST_LOSS).argmax()) + 1
    else:  # past the longest list that was scored, take the loss to fall as 1 / count
        count = max(math.ceil(len(loss) * loss[-1] / MOST_LOSS), figures.get("shortlist") or total)
    if scored < LEAST_SCORED_TO_SKIP or distance is Distance.OUTSIDE:
        count = max(count, _LEAST_IN_DOUBT)
    return min(count, total)


def _is_upper_bound(record: Mapping[str, Any], family: str) -> bool:
    # What `autotune`'s own drops lack was pruned, and so cannot be its pick.
    assumes_times = "cut_picks" in record.get("note_ids", ()) and family != AUTOTUNE_FAMILY
    return bool(record.get("partial") or record.get("winners_only") or assumes_times)


def is_sampled(problem_id: int, count: int, total: int) -> bool:
    """Returns whether to time everything on a shape that needs `count` timings.

    Only such shapes can improve a figure, since a shortlist's best is no oracle. They cost as much
    as the shortlists do. The id is a hash, so the sample is fair, and the same in every process.
    """
    return count > 1 and problem_id / 2**63 < count / total


def distance_of(model: Model, fields: Columns, predicted_ms: float) -> Distance:
    """Places one shape, by its fields and by the time of its first pick."""
    domain = model.domain
    for name, (low, high) in domain.bounds.items():
        value = fields[name][0]
        is_new = value < low or value > high
        is_far = value <= low - abs(low) * (1 - 1 / _FAR) or value >= high + abs(high) * (_FAR - 1)
        if is_new and (is_far or low == high):
            return Distance.FAR
    if any(fields[name][0] not in ("", *levels) for name, levels in domain.levels.items()):
        return Distance.FAR
    # A figure says little of a mode or a head size that only a few of its shapes have.
    rare = {
        name
        for name, counts in domain.counts.items()
        if counts.get(str(fields[name].tolist()[0]), 0)
        < min(LEAST_SCORED, _RARE * sum(counts.values()))
    }
    if not rare.isdisjoint(domain.levels):
        return Distance.FAR
    # Tiny and huge shapes span a range, but say nothing of its middle.
    timings = model.timings
    best_ms = timings.ms[timings.starts[:-1][np.diff(timings.starts) > 0]]
    if len(best_ms) and np.abs(np.log(best_ms / predicted_ms)).min() > math.log(_FAR):
        return Distance.FAR
    is_within = not rare and domain.contains(fields, model.features.op)[0]
    return Distance.WITHIN if is_within else Distance.OUTSIDE
