"""A search's surrogate model, and its choice of what to build by expected improvement.

A pair's score is the square of its efficiency against its problem's best time so far. Squaring
spends the trees' splits on the kernels that could win. One model serves all problems: it reads the
selector's features, so what a tile does on one shape tells of other shapes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xgboost
from scipy.special import ndtr
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.predictors.transferred import RelatedModel
from kernel_pipeline.training.boosting import boost

POWER = 2
_TREES = 24
_BOOSTING = {
    "max_depth": 6,
    "eta": 0.15,
    "subsample": 0.8,
    "colsample_bytree": 0.5,
    "min_child_weight": 2,
    "max_bin": 64,
}
_BOOSTING_ROUNDS = 50
_SPREAD_GAIN = 1.3  # the trees agree more than their errors warrant
_FIRST_TRUST = 0.8
_TRUSTED_ERROR = 0.25  # in score. A prior that errs by this much keeps a third of its say.
_NEIGHBOUR_DOUBT = 0.7  # what remains of a kernel's deviation once its neighbour is being built
_COST = "total_cost_over_least"
_GAP = -99
_WIDEST_ALIGNMENT = 64


class Forecast(NamedTuple):
    """Each is an array with one entry a pair."""

    mean: np.ndarray
    deviation: np.ndarray
    works: np.ndarray
    """The chance that the kernel builds, runs and is right."""


@dataclass(frozen=True)
class Surrogate:
    related: RelatedModel | None
    aligned: list[str]
    """The parameters whose divisibility by powers of two is a feature."""
    trust: float = _FIRST_TRUST
    """The weight of the prior score. The trees learn what remains."""
    forest: ExtraTreesRegressor | None = None
    booster: xgboost.Booster | None = None
    failures: ExtraTreesClassifier | None = None

    @classmethod
    def fit(
        cls, pairs: Pairs, score: np.ndarray, related: RelatedModel | None, seed: int
    ) -> "Surrogate":
        """Learns from pairs whose score is 0 for a failure, and NaN if it has no rival."""
        parameters = pairs.kernels.parameters
        aligned = [name for name, values in parameters.items() if _has_odd_sizes(values)]
        blind = cls(related, aligned)
        if not len(pairs):
            return blind
        matrix, expected = blind._features(pairs)
        failures = None
        if (failed := score == 0).any():
            failures = ExtraTreesClassifier(_TREES, max_features=0.5, random_state=seed)
            failures.fit(matrix, failed)
        if not (scored := score > 0).any():
            return cls(related, aligned, failures=failures)
        matrix, score, expected = matrix[scored], score[scored], expected[scored]
        trust = _trust(score - expected, pairs.p[scored])
        rest = score - trust * expected
        forest = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=seed).fit(matrix, rest)
        booster = boost(matrix, rest, _BOOSTING_ROUNDS, _BOOSTING | {"seed": seed})
        return cls(related, aligned, trust, forest, booster, failures)

    @property
    def is_blind(self) -> bool:
        return self.forest is None and self.related is None

    def forecast(self, pairs: Pairs) -> Forecast:
        matrix, expected = self._features(pairs)
        works = np.ones(len(matrix))
        if self.failures is not None:
            classes = self.failures.classes_
            works -= self.failures.predict_proba(matrix)[:, classes].sum(axis=1)
        if self.forest is None or self.booster is None:
            return Forecast(expected, np.full(len(matrix), 0 if self.related else 1.0), works)
        by_tree = np.array([tree.predict(matrix, check_input=False) for tree in self.forest])
        # Boosting adds effects up, and so reaches combinations that no timed kernel has.
        rest = (by_tree.mean(axis=0) + self.booster.inplace_predict(matrix)) / 2
        return Forecast(self.trust * expected + rest, _SPREAD_GAIN * by_tree.std(axis=0), works)

    def _features(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row for each pair, and its prior score."""
        rows, _ = pairs.matrix()
        expected = np.nan_to_num(self._prior(pairs, rows))
        sizes = (np.nan_to_num(pairs.kernels.parameters[name]) for name in self.aligned)
        alignments = [np.gcd(size.astype(np.int64), _WIDEST_ALIGNMENT)[pairs.k] for size in sizes]
        columns = [rows, expected, *np.log2(alignments)]
        if not pairs.features.names.kernel or pairs.features.reads_names:
            columns.append(pairs.k)  # nothing else need tell these kernels apart
        matrix = np.column_stack([column.astype(np.float32, copy=False) for column in columns])
        matrix[~np.isfinite(matrix)] = _GAP
        return np.ascontiguousarray(matrix), expected

    def _prior(self, pairs: Pairs, rows: np.ndarray) -> np.ndarray:
        """Scores pairs by the related model, or else by their analytic cost, or else as 0."""
        if self.related:
            scores = self.related.score(pairs)
            behind = np.maximum(scores.log_ms - scores.best_log_ms, 0)
            return np.exp(-POWER * behind) * (1 - scores.failure)
        if _COST not in (names := pairs.features.names.all()):
            return np.zeros(len(pairs))
        return np.exp2(-POWER * rows[:, names.index(_COST)].clip(0), dtype=float)


def expected_improvement(forecast: Forecast, best: np.ndarray) -> np.ndarray:
    mean, deviation, works = forecast
    z = (mean - best) / deviation
    return works * deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def choose_builds(
    forecast: Forecast,
    best: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    pending: np.ndarray,
    unbuilt: np.ndarray,
    count: int,
) -> list[int]:
    """Chooses up to `count` of the `unbuilt` kernels, for the most gain over all problems.

    The forecast has a row a problem and a column a kernel, and `codes` numbers each kernel's
    parameters. Each choice, like each `pending` kernel, leaves less to gain for those like it.
    """
    deviation = forecast.deviation.copy()
    forecast = forecast._replace(deviation=deviation)
    best = best[:, None].copy()
    is_open = unbuilt.copy()

    def take(kernel: int) -> None:
        column = Forecast(*(part[:, [kernel]] for part in forecast))
        best[:] += expected_improvement(column, best)
        deviation[:, (codes != codes[kernel]).sum(axis=1) == 1] *= _NEIGHBOUR_DOUBT
        is_open[kernel] = False

    for kernel in pending:
        take(kernel)
    is_open &= forecast.works.any(axis=0)
    chosen: list[int] = []
    while len(chosen) < count and is_open.any():
        gain = weights @ expected_improvement(forecast, best)
        chosen.append(int(np.where(is_open, gain, -1).argmax()))
        take(chosen[-1])
    return chosen


def _trust(error: np.ndarray, problem: np.ndarray) -> float:
    """Weighs a prior by its errors within problems. An offset moves no choice."""
    error = error - np.bincount(problem, error)[problem] / np.bincount(problem)[problem]
    return float(np.exp(-np.mean(error**2) / _TRUSTED_ERROR**2))


def _has_odd_sizes(values: np.ndarray) -> bool:
    """Whether a parameter takes several whole numbers, not all of them powers of two."""
    if values.dtype == object or len(sizes := np.unique(values[values > 0])) < 3:
        return False
    return bool((sizes % 1 == 0).all() and (np.log2(sizes) % 1).any() and sizes[-1] < 2**53)
