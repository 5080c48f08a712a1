"""One ranking of the kernels for every problem."""

from dataclasses import dataclass

import numpy as np

from ..features import Pairs
from .base import Prediction, Predictor
from .ensemble import Ensemble


@dataclass(frozen=True)
class FixedRanking(Predictor):
    mean_efficiency: np.ndarray
    """Of each of the model's kernels, over the training problems."""
    ensemble: Ensemble
    """It gives the best time, the failures, and the times of kernels that were never measured."""

    remark = "One fixed ranking is served, and it is faster on average."

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        log_ms, failure, best, _ = self.ensemble.score(pairs)
        is_own = pairs.k < len(self.mean_efficiency)
        shares = np.maximum(self.mean_efficiency, 1e-6)[pairs.k * is_own]
        log_ms = np.where(is_own, best - np.log(shares), log_ms)
        return Prediction(log_ms, np.zeros(len(pairs)) if all_run else failure)

    def failure(self, pairs: Pairs) -> np.ndarray:
        return self.ensemble.failure(pairs)

    def for_times(self) -> Predictor:
        return self.ensemble
