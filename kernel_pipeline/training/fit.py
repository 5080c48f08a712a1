"""Fits a model to any part of a training set, and chooses a related model to start from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernel_pipeline.common.cores import Item, Result, core_count, on_threads, one_blas_thread
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.columns import take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.features import Features, Pairs
from kernel_pipeline.runtime.kernels import KernelBlock
from kernel_pipeline.runtime.model import FeatureProbe, Model
from kernel_pipeline.runtime.ops import GENERIC, op_for
from kernel_pipeline.runtime.predictors import Ensemble, FixedRanking, Predictor, Transferred
from kernel_pipeline.runtime.predictors.baselines import FixedFirst, NearestFirst, problem_points
from kernel_pipeline.runtime.problems import Domain, ProblemBlock
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.scoring import folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.constraints import learn_constraints
from kernel_pipeline.training.ensemble import TrainingSample, fit_ensemble
from kernel_pipeline.training.features import features_for
from kernel_pipeline.training.mlp import SMALL_TABLE
from kernel_pipeline.training.warm_start import (
    BlindSources,
    RelatedVersion,
    WarmStart,
    fit_correction,
    tuned_networks,
)

_PAIRS_PER_CORE = 500_000
_LEAST_PROBLEMS = 3
_MOST_ROWS = 20_000
_SHARES = np.linspace(0, 1, 11)
_LEAST_SHARE = 0.2
_NOISE = 0.05
_LEVEL_WEIGHT = 0.1


def _fixed_ranking(sample: TrainingSample, model: Predictor) -> Predictor:
    ensemble = model.unaided()
    assert isinstance(ensemble, Ensemble)
    return FixedRanking(sample.mean_efficiency, ensemble)


def _fixed_first(sample: TrainingSample, model: Predictor) -> Predictor:
    return FixedFirst(model, int(sample.mean_efficiency.argmax()))


def _nearest_first(sample: TrainingSample, model: Predictor) -> Predictor:
    data = sample.data
    won = data.efficiency() == 1
    rows = np.flatnonzero(won & sample.scorable if sample.scorable.any() else won)
    problems, first = np.unique(data.problem[rows], return_index=True)
    points = problem_points(sample.pairs, problems).T.copy()
    return NearestFirst(model, points, data.kernel[rows[first]])


FITS: dict[str, Callable[[TrainingSample, Predictor], Predictor]] = {
    "fixed": _fixed_ranking,
    "model": lambda _, model: model,
    "fixed_first": _fixed_first,
    "nearest_first": _nearest_first,
}
"""How each predictor that may be served is made from the fitted model. The simplest is first."""


@dataclass(frozen=True)
class Trainer:
    data: TrainingSet
    settings: TrainingSettings
    chosen: Features | None = None
    start: WarmStart | None = None

    @cached_property
    def features(self) -> Features:
        return self.chosen or features_for(self.data)

    def seeing(self, keep: np.ndarray) -> "Trainer":
        """Returns a trainer whose features owe nothing to the timings outside the mask `keep`."""
        tiling = self.features.tiling
        if tiling is None or not tiling.is_inferred:
            return self
        features = features_for(self.data.with_pairs(keep))
        return self if features.tiling == tiling else replace(self, chosen=features)

    @cached_property
    def problems(self) -> ProblemBlock:
        return self.features.problems(columns_of(self.data.problems))

    @cached_property
    def kernels(self) -> KernelBlock:
        return self.features.kernels(kernel_table(self.data.kernels))

    def pairs(self, p: np.ndarray, k: np.ndarray) -> Pairs:
        """Returns the pairs of these positions in the training set."""
        return Pairs(self.features, self.problems, self.kernels, p, k)

    def fit(self, keep: np.ndarray | None = None) -> dict[str, Model]:
        """Returns a model for each row of FITS. `keep` is a mask of the pairs to learn from."""
        data = self.data if keep is None else self.data.with_pairs(keep)
        pairs = self.pairs(data.problem, data.kernel)
        sample = TrainingSample.of(data, pairs, self.settings)
        with one_blas_thread():
            fitted = self._with_source(fit_ensemble(sample), data)
        op = self.features.op
        constraints = learn_constraints(data, pairs)
        domain = Domain.of(take(self.problems.fields, data.timed_count > 0), op)
        probe = FeatureProbe.of(self.features, self.problems.fields, self.kernels.table)
        return {
            name: Model(
                features=self.features,
                kernels=self.kernels.table,
                predictor=fit(sample, fitted),
                constraints=constraints,
                domain=domain,
                kernel_patterns=data.about.kernel_patterns,
                counts_flops=op_for(data.about.key.op_type, op.required) is not GENERIC,
                proven=np.flatnonzero(sample.mean_efficiency).tolist(),
                probe=probe,
                suspects=data.about.suspects,
            )
            for name, fit in FITS.items()
        }

    def _with_source(self, unaided: Ensemble, data: TrainingSet) -> Predictor:
        """Blends in the related model, corrected by `data`, if there is one to start from."""
        if self.start is None:
            return unaided
        held_out = (self.data.timed_count > 0) & (data.timed_count == 0)
        source = self.start.sources.without(data.problems.index[held_out])
        rows = np.flatnonzero(data.works)
        pairs = self.pairs(data.problem[rows], data.kernel[rows])
        log_ms = np.log(data.pairs["label_ms"].to_numpy()[rows])
        correction = fit_correction(pairs, source, log_ms)
        return Transferred(
            source, correction, tuned_networks(source, pairs, log_ms), self.start.share, unaided
        )


def in_parallel(
    data: TrainingSet, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Maps on as many threads as the cores, and the memory that usually comes with them, allow."""
    with one_blas_thread():
        most = max(1, core_count() * _PAIRS_PER_CORE // max(len(data.pairs), 1))
        most = most if len(data.pairs) > SMALL_TABLE else 1
        yield from on_threads(function, items, most)


def can_judge(data: TrainingSet) -> bool:
    """Whether enough problems have rival timings to judge a model by."""
    return bool((data.timed_count > 1).sum() >= _LEAST_PROBLEMS)


def warm_started(trainer: Trainer, related: Sequence[RelatedVersion]) -> Trainer:
    """Returns a trainer that starts from the closest of these models, if that one helps."""
    data = trainer.data
    if not related or not can_judge(data):
        return trainer
    trainer = replace(trainer, chosen=trainer.features)
    if (start := _closest(trainer, related)) is None:
        return trainer
    share = _earned_share(replace(trainer, start=start))
    return replace(trainer, start=replace(start, share=share) if share >= _LEAST_SHARE else None)


def _closest(trainer: Trainer, related: Sequence[RelatedVersion]) -> WarmStart | None:
    timed = trainer.data.problems.index[trainer.data.timed_count > 0]
    usable = (version for version in related if version.can_read(trainer.data))
    for version in sorted(usable, key=lambda version: _uncorrected_error(trainer, version)):
        with suppress(PipelineError):  # without its timings, no figure could be fair
            source_data = version.read_data() if version.read_data else None
            return WarmStart(
                version, BlindSources(version.source(), source_data, timed, trainer.settings), 1
            )
    return None


def _uncorrected_error(trainer: Trainer, related: RelatedVersion) -> float:
    data = trainer.data
    rows = np.flatnonzero(data.works)[:_MOST_ROWS]
    predicted = related.source().score(trainer.pairs(data.problem[rows], data.kernel[rows]))
    error = predicted.log_ms - np.log(data.pairs["label_ms"].to_numpy()[rows])
    return float(np.abs(error - _levels(error, data.problem[rows])).mean())


def _earned_share(trainer: Trainer) -> float:
    """Finds the corrected source's share that best predicts the timings of held-out problems."""
    data = trainer.data
    folds = folds_of(data, trainer.settings.folds)[data.problem]
    log_ms = np.log(data.pairs["label_ms"].to_numpy())

    def errors(number: int) -> np.ndarray:
        rows = np.flatnonzero((folds == number) & data.works)[:_MOST_ROWS]
        if not ((folds != number) & data.works).any():
            return np.empty((3, 0))
        blend = trainer.fit(folds != number)["model"].predictor
        assert isinstance(blend, Transferred)
        pairs = trainer.pairs(data.problem[rows], data.kernel[rows])
        predicted = (blend.from_scratch.score(pairs).log_ms, blend.score(pairs).log_ms)
        return np.vstack([rows, predicted - log_ms[rows]])

    rows, alone, carried = np.hstack(list(in_parallel(data, errors, np.unique(folds[data.works]))))
    if not len(rows):
        return 0
    problem = data.problem[rows.astype(int)]

    def loss(share: float) -> float:
        error = alone + share * (carried - alone)
        level = _levels(error, problem)
        return np.mean(np.hypot(error - level, _NOISE) + _LEVEL_WEIGHT * np.hypot(level, _NOISE))

    return round(float(min(_SHARES, key=loss)), 1)


def _levels(error: np.ndarray, problem: np.ndarray) -> np.ndarray:
    """Returns the mean error of each row's problem, which moves no pick."""
    return np.bincount(problem, error)[problem] / np.bincount(problem)[problem]
