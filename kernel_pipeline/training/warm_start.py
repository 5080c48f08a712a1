"""Starts a model from a related one, whose predictions are corrected by a few new timings."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kernel_pipeline.common.cores import import_lock
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.predictors import Ensemble
from kernel_pipeline.runtime.predictors.transferred import Correction, Points, RelatedModel
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.ensemble import TrainingSample, feature_matrix, fit_ensemble
from kernel_pipeline.training.mlp import tune_networks

_SPARED_SHARE = 0.2
_MOST_TUNED = 50_000
_MOST_ROWS = 1500
_ROWS_FOR_VARIANCES = 400
_USUAL_SIZE = 0.03  # of each part, in log time
_SIZE_DOUBT = 1.5  # the deviation of the logarithm of its variance
_OFFSET = 3  # the variance of a shift of all times, beside that of a smooth change over problems
_OUTLIER = 2  # noise deviations


@dataclass(frozen=True)
class RelatedVersion:
    """A trained model that another may start from."""

    key: str
    number: int
    model: Model
    read_data: Callable[[], TrainingSet] | None = None
    """Reads its training set. Only figures need that, so a plan does without."""

    def can_read(self, data: TrainingSet) -> bool:
        """Whether the problems have its op's fields. Two tables may only share a name."""
        return set(self.model.features.op.required) <= set(data.problems)

    def source(self) -> RelatedModel:
        """Returns what the model learned from its timings alone."""
        ensemble = self.model.predictor.unaided()
        assert isinstance(ensemble, Ensemble)
        return RelatedModel(self.model.features, self.model.kernels, ensemble)


@dataclass
class BlindSources:
    """Refits a source without a fold's problems, so that the fold's figures are fair."""

    full: RelatedModel
    data: TrainingSet | None
    """The source's training set."""
    target_problems: pd.Index
    settings: TrainingSettings
    _fitted: dict[bytes, RelatedModel] = field(default_factory=dict)
    _locks: dict[bytes, threading.Lock] = field(default_factory=dict)

    def without(self, held_out: pd.Index) -> RelatedModel:
        if (data := self.data) is None:
            return self.full
        hidden = data.problems.index.isin(held_out)
        shared = data.problems.index.isin(self.target_problems)
        if hidden.any() and shared.mean() <= _SPARED_SHARE:
            hidden = shared  # it can spare them all, and then one fit serves every fold
        keep = ~hidden[data.problem]
        if not hidden.any() or not (keep & data.works).any():
            return self.full
        name = hidden.tobytes()
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._fitted:
                self._fitted[name] = self._fit(data.with_pairs(keep))
        return self._fitted[name]

    def _fit(self, data: TrainingSet) -> RelatedModel:
        features = self.full.features
        problems = features.problems(self.full.translated_fields(columns_of(data.problems)))
        kernels = features.kernels(kernel_table(data.kernels))
        pairs = Pairs(features, problems, kernels, data.problem, data.kernel)
        ensemble = fit_ensemble(TrainingSample.of(data, pairs, self.settings))
        return RelatedModel(features, kernels.table, ensemble)


def tuned_networks(source: RelatedModel, pairs: Pairs, log_ms: np.ndarray) -> Ensemble:
    """Returns the source's networks alone, tuned on these pairs' measured log times."""
    rows = slice(_MOST_TUNED)
    matrix, prior = feature_matrix(source.translated(pairs.others(pairs.p[rows], pairs.k[rows])))
    ensemble = source.ensemble
    networks = tune_networks(
        ensemble.networks, matrix, pairs.p[rows], log_ms[rows], log_ms[rows] - prior
    )
    return replace(ensemble, networks=networks, trees=None, failures=None)


@dataclass(frozen=True)
class WarmStart:
    """The related model that a training starts from, and how far."""

    related: RelatedVersion
    sources: BlindSources
    share: float


def fit_correction(pairs: Pairs, source: RelatedModel, log_ms: np.ndarray) -> Correction:
    """Fits a Gaussian process to how measured log times differ from the source's.

    The pairs are sorted by problem. The covariance is a sum of parts, each a likeness of problems
    times a likeness of kernels. The timings decide how much of each there is, so where the source
    is already right, little changes.
    """
    rows = _sample(pairs.p, log_ms, _MOST_ROWS)
    timed, p = np.unique(pairs.p[rows], return_inverse=True)
    positions, k = np.unique(pairs.k[rows], return_inverse=True)
    problems, like_problem = _points(pairs.problems.matrix, timed)
    kernels, like_kernel = _points(pairs.kernels.matrix, positions)
    predicted = source.score(pairs.others(pairs.p[rows], pairs.k[rows]))
    behind = predicted.log_ms - predicted.best_log_ms
    difference = log_ms[rows] - predicted.log_ms
    offset = np.median(difference)
    difference -= offset

    def parts(subset: np.ndarray) -> list[np.ndarray]:
        problem = like_problem[np.ix_(p[subset], p[subset])]
        kernel = like_kernel[np.ix_(k[subset], k[subset])]
        same_kernel = k[subset, None] == k[subset]
        return [
            kernel,
            problem * kernel,
            same_kernel,
            problem * same_kernel,
            problem + _OFFSET,
            np.outer(behind[subset], behind[subset]),
            p[subset, None] == p[subset],  # one problem's offset tells nothing of another's
            np.eye(len(subset)),
        ]

    few = _sample(p, log_ms[rows], _ROWS_FOR_VARIANCES)
    variances = _likeliest_variances(np.array(parts(few), float), difference[few])
    covariance = sum(map(np.multiply, variances, parts(np.arange(len(rows)))))
    weights = _robust_weights(np.asarray(covariance), variances[-1], difference)

    by_pair = np.zeros((len(timed), len(positions)))
    by_pair[p, k] = weights
    by_kernel = by_pair.sum(axis=0)
    like, like_here, same, same_here, of_problem, of_slope = variances[:6]
    return Correction(
        problems=problems,
        kernels=kernels,
        positions=positions,
        of_like_kernels=np.vstack([like_here * by_pair, like * by_kernel]),
        of_same_kernel=np.vstack([same_here * by_pair, same * by_kernel]),
        of_any_kernel=np.append(
            of_problem * by_pair.sum(axis=1), of_problem * _OFFSET * weights.sum() + offset
        ),
        slope=float(of_slope * weights @ behind),
    )


def _sample(problem: np.ndarray, log_ms: np.ndarray, most: int) -> np.ndarray:
    """Chooses the fastest kernels of the first problems, which are a fair sample."""
    if len(problem) <= most:
        return np.arange(len(problem))
    order = np.lexsort((log_ms, problem))
    place = np.arange(len(order)) - np.searchsorted(problem, problem)
    width = max(16, most // len(np.unique(problem)))
    return np.sort(order[place < width])[:most]


def _points(features: np.ndarray, timed: np.ndarray) -> tuple[Points, np.ndarray]:
    """Standardizes the timed rows so that typical ones are a third alike, and returns how alike."""
    known = np.ma.masked_invalid(features[timed].astype(np.float64))
    mean = known.mean(axis=0).filled(0)
    spread = known.std(axis=0).filled(0)
    varies = spread > 1e-6
    scale = varies / np.maximum(spread, 1e-6) / np.sqrt(max(varies.sum(), 1))
    points = Points(mean, scale, ((known - mean) * scale).filled(0))
    return points, points.likeness(features[timed])


def _likeliest_variances(parts: np.ndarray, difference: np.ndarray) -> np.ndarray:
    with import_lock:
        from scipy.linalg import cho_factor, cho_solve
        from scipy.optimize import minimize

    usual = np.full(len(parts), 2 * np.log(_USUAL_SIZE))

    def surprise(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the negative log of the marginal likelihood times the prior, and its slopes."""
        variances = np.exp(logs)
        factor = cho_factor(np.tensordot(variances, parts, 1))
        inverse = cho_solve(factor, np.eye(len(difference)))
        weights = inverse @ difference
        unusual = (logs - usual) / _SIZE_DOUBT
        value = (difference @ weights + unusual @ unusual) / 2 + np.log(np.diag(factor[0])).sum()
        slopes = np.tensordot(parts, inverse - np.outer(weights, weights), 2) * variances / 2
        return value, slopes + unusual / _SIZE_DOUBT

    bounds = [(-14, 4)] * len(parts)
    return np.exp(minimize(surprise, usual, jac=True, bounds=bounds, tol=1e-4).x)


def _robust_weights(covariance: np.ndarray, noise: float, difference: np.ndarray) -> np.ndarray:
    """Solves twice. The second time, a timing that the first could not follow counts as noisier."""
    with import_lock:
        from scipy.linalg import cho_factor, cho_solve

    weights = cho_solve(cho_factor(covariance), difference)
    excess = np.maximum((weights / _OUTLIER) ** 2 * noise - 1, 0)
    return cho_solve(cho_factor(covariance + np.diag(noise * excess)), difference)
