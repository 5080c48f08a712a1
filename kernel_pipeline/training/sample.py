"""The pairs that a predictor is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.timings.training_set import CUT_SLOWDOWN, TrainingSet

# Times the slowest kernel kept. A wide margin keeps noise in the fit from lifting a cut kernel.
_CUT_LABEL = 1.5
_LEAST_FILLED = 16  # kernels a problem
_CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class TrainingSample:
    data: TrainingSet
    pairs: Pairs
    """One for each row of `data`."""
    settings: TrainingSettings

    @classmethod
    def of(cls, data: TrainingSet, pairs: Pairs, settings: TrainingSettings) -> "TrainingSample":
        """Adds the pairs that were cut for being slow, and keeps no more than `max_pairs`."""
        data = _capped(_with_cut_pairs(data, settings), settings)
        return cls(data, pairs.others(data.problem, data.kernel), settings)

    @cached_property
    def efficiency(self) -> np.ndarray:
        return self.data.efficiency("label_ms")

    @cached_property
    def scorable(self) -> np.ndarray:
        """Marks the rows of problems on which enough was timed for the best to be the oracle."""
        return self.data.scorable(self.settings.min_candidates)[self.data.problem]

    @cached_property
    def mean_efficiency(self) -> np.ndarray:
        """Gives each kernel's mean efficiency, over the scorable problems if there are any."""
        counted = self.scorable if self.scorable.any() else np.ones(len(self.scorable), bool)
        kernel = self.data.kernel[counted]
        tries = np.bincount(kernel, minlength=len(self.data.kernels))
        total = np.bincount(kernel, self.efficiency[counted], len(tries))
        # One more try that counts 0 keeps a single lucky timing from the top.
        return total / (tries + 1) * (1 + 1 / tries.max())


def feature_matrix(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Gives `Pairs.matrix` of many pairs, with little memory beside the result."""
    parts = [chunk.matrix() for chunk in pairs.chunks(_CHUNK_ROWS)]
    return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _with_cut_pairs(data: TrainingSet, settings: TrainingSettings) -> TrainingSet:
    if data.is_winners_only and not data.scorable(settings.min_candidates).any():
        data = replace(data, origins=data.origins.assign(absent="slow"))
    cut = np.flatnonzero(data.absent_means("slow") & (data.timed_count > 0))
    if not len(cut):
        return data
    kernels = np.unique(data.kernel[data.works])
    width = min(len(kernels), max(_LEAST_FILLED, settings.max_pairs // len(cut)))
    # Each problem takes the next stretch of one shuffled list, so all kernels get their turn.
    k = np.resize(np.random.default_rng(settings.seed).permutation(kernels), len(cut) * width)
    p = np.repeat(cut, width)
    ms = data.implied_ms(p, k) * (_CUT_LABEL / CUT_SLOWDOWN)
    added = pd.DataFrame({"problem": p, "kernel": k, "latency_ms": ms, "label_ms": ms})
    added = added[(data.find_pairs(p, k) < 0) & np.isfinite(ms)]
    pairs = pd.concat([data.pairs[list(added)].assign(was_cut=False), added.assign(was_cut=True)])
    return replace(data, pairs=pairs.sort_values(["problem", "kernel"], ignore_index=True))


def _capped(data: TrainingSet, settings: TrainingSettings) -> TrainingSet:
    if len(data.pairs) <= settings.max_pairs:
        return data
    # Problems lie in the order of their hashes, so the first ones are a fair sample.
    last = data.problem[max(settings.max_pairs, int(data.works.argmax()))]
    return data.with_pairs(data.problem <= last)
