"""Timings that a person should look at. They are pointed out, and left as they are."""

import hashlib

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.suspects import remarks_on
from kernel_pipeline.timings.training_set import TrainingSet

_SPIKE = np.log(4)
_MIN_PEERS = 5


def note_anomalies(data: TrainingSet) -> None:
    quality = data.about.quality
    timed = data.with_pairs(data.works)
    spikes = timed.pairs.iloc[_spikes(timed)]
    op = shape_for(data.about.key.op_type, list(data.problems))
    quality.spikes = len(spikes)
    quality.spike_examples = [
        f"{data.kernels.index[pair.kernel]} at {pair.latency_ms:.4g} ms on "
        + describe(data.problems.iloc[pair.problem].to_dict(), op)
        for pair in spikes.head(1).itertuples()
    ]
    quality.alike_kernels = _identical_kernels(timed)[:20]
    quality.restrictions = remarks_on(data.about.suspects)


def _spikes(data: TrainingSet) -> np.ndarray:
    """Finds rows far from every other kernel on their problem, and from their kernel's habit."""
    log_ms = pd.Series(np.log(data.pairs["latency_ms"].to_numpy()))
    off = (log_ms - log_ms.groupby(data.problem).transform("median")).to_numpy()
    order = np.lexsort((off, data.problem))
    counts = data.timed_count[data.timed_count > 0]
    ends = np.cumsum(counts)[counts >= _MIN_PEERS]
    starts = ends - counts[counts >= _MIN_PEERS]
    by_kernel = pd.Series(off).groupby(data.kernel)
    often_timed = np.bincount(data.kernel) >= _MIN_PEERS
    found = []
    for sign, edge, habit in ((1, ends - 1, 0.9), (-1, starts, 0.1)):
        outer = order[edge]
        inner = order[edge - sign]
        kernel = data.kernel[outer]
        usual = by_kernel.quantile(habit, interpolation="lower" if sign > 0 else "higher")
        apart = np.minimum(
            sign * (off[outer] - off[inner]), sign * (off[outer] - usual[kernel].to_numpy())
        )
        found.append(outer[(apart > _SPIKE) & often_timed[kernel]])
    return np.sort(np.concatenate(found))


def _identical_kernels(data: TrainingSet) -> list[list[str]]:
    groups: dict[bytes, list[str]] = {}
    latency = data.pairs["latency_ms"].to_numpy()
    for kernel, rows in data.pairs.groupby("kernel").indices.items():
        # A coarse clock makes any two kernels equal on a problem or two.
        if len(np.unique(latency[rows])) >= 3:
            mark = hashlib.sha256(data.problem[rows].tobytes() + latency[rows].tobytes()).digest()
            groups.setdefault(mark, []).append(data.kernels.index[kernel])
    return [names for names in groups.values() if len(names) > 1]
