"""Predictors that serve a simple baseline, where it beats the model on held-out problems."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ..cache import cached_property
from ..columns import chunks, distinct
from ..features import Pairs
from .base import Prediction, Predictor
from .ensemble import Ensemble

_LEAD = 0.005  # in log time


@dataclass(frozen=True)
class FixedRanking(Predictor):
    """One ranking of the kernels for every problem."""

    mean_efficiency: np.ndarray
    """Each kernel's mean efficiency over the training problems."""
    ensemble: Ensemble
    """Predicts the best time, the failures, and the times of kernels that were never measured."""

    remark = "One fixed ranking is served, and it is faster on average."

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        log_ms, failure, best, _ = self.ensemble.score(pairs)
        is_measured = pairs.k < len(self.mean_efficiency)
        shares = np.maximum(self.mean_efficiency, 1e-6)[pairs.k * is_measured]
        log_ms = np.where(is_measured, best - np.log(shares), log_ms)
        zeros = np.zeros(len(pairs))
        return Prediction(log_ms, zeros if all_run else failure, zeros)

    def failure(self, pairs: Pairs) -> np.ndarray:
        return self.ensemble.failure(pairs)

    def for_times(self) -> Predictor:
        return self.ensemble


@dataclass(frozen=True)
class BaselineFirst(Predictor):
    """A baseline makes the first pick, and a model orders the rest."""

    model: Predictor

    @abstractmethod
    def leaders(self, pairs: Pairs, problems: np.ndarray) -> np.ndarray:
        """Returns the position of the kernel that comes first on each of these problems."""

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        log_ms, failure, penalty = self.model.predict(pairs, all_run=all_run)
        problems, problem_of_pair = distinct(pairs.p, pairs.problems.count)
        leaders = self.leaders(pairs, problems)
        first = self.model.predict(pairs.others(problems, leaders), all_run=True).log_ms[
            problem_of_pair
        ]
        # What the model puts ahead of the leader goes just behind it, in the same order.
        ahead = first + _LEAD - log_ms
        log_ms = np.where(ahead > 0, first + _LEAD / (1 + np.abs(ahead)), log_ms)
        is_leader = pairs.k == leaders[problem_of_pair]
        penalty = np.where(is_leader | (ahead > 0), 0, penalty)
        return Prediction(np.where(is_leader, first, log_ms), failure, penalty)

    def failure(self, pairs: Pairs) -> np.ndarray:
        return self.model.failure(pairs)

    def for_times(self) -> Predictor:
        return self.model

    def importance(self) -> np.ndarray | None:
        return self.model.importance()


@dataclass(frozen=True)
class FixedFirst(BaselineFirst):
    kernel: int

    remark = "The kernel that is fastest on average comes first wherever it runs."

    def leaders(self, pairs: Pairs, problems: np.ndarray) -> np.ndarray:
        return np.full(len(problems), self.kernel)


@dataclass(frozen=True)
class NearestFirst(BaselineFirst):
    points: np.ndarray
    """The `problem_points` of the training problems, transposed."""
    winners: np.ndarray

    remark = "The winner of the nearest measured problem comes first."

    def leaders(self, pairs: Pairs, problems: np.ndarray) -> np.ndarray:
        queries = problem_points(pairs, problems)
        nearest = np.empty(len(queries), int)
        for rows in chunks(len(queries), len(self.winners)):
            # This falls as the distance grows. Unlike BLAS, einsum treats every row alike.
            closeness = np.einsum("ij,jk->ik", queries[rows], self.points) - self._half_norms
            nearest[rows] = closeness.argmax(axis=1)
        return self.winners[nearest]

    @cached_property
    def _half_norms(self) -> np.ndarray:
        return (self.points**2).sum(axis=0) / 2


def problem_points(pairs: Pairs, problems: np.ndarray) -> np.ndarray:
    """Places problems by the logarithms of their fields."""
    encoded = (pairs.problems.features[name] for name in pairs.features.problem_encoding.names())
    columns = [np.zeros(len(problems)), *(values[problems] for values in encoded)]
    return np.nan_to_num(np.column_stack(columns))
