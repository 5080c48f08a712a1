"""Fits a model, with each kind of predictor, to any part of one training set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernel_pipeline.common.cores import one_blas_thread
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.blocks import KernelBlock, ProblemBlock
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.features import Features, Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.ops import GENERIC, op_for
from kernel_pipeline.runtime.predictors import Ensemble, FixedRanking, Predictor, Transferred
from kernel_pipeline.runtime.predictors.led import FixedFirst, NearestFirst, problem_points
from kernel_pipeline.runtime.probe import Probe
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.constraints import learn_constraints
from kernel_pipeline.training.correction import fit_correction
from kernel_pipeline.training.ensemble import fit_ensemble
from kernel_pipeline.training.features import features_for
from kernel_pipeline.training.related import Start, tuned
from kernel_pipeline.training.sample import TrainingSample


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
    start: Start | None = None

    @cached_property
    def features(self) -> Features:
        return self.chosen or features_for(self.data)

    def seeing(self, keep: np.ndarray) -> "Trainer":
        """Gives a trainer whose features owe nothing to the timings outside the mask `keep`."""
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
        """Gives the pairs of these positions in the training set."""
        return Pairs(self.features, self.problems, self.kernels, p, k)

    def fit(self, keep: np.ndarray | None = None) -> dict[str, Model]:
        """Gives a model for each row of FITS. `keep` is a mask of the pairs to learn from."""
        data = self.data if keep is None else self.data.with_pairs(keep)
        pairs = self.pairs(data.problem, data.kernel)
        sample = TrainingSample.of(data, pairs, self.settings)
        with one_blas_thread():
            fitted = self._with_source(fit_ensemble(sample), data)
        op = self.features.op
        constraints = learn_constraints(data, pairs)
        domain = Domain.of(take(self.problems.fields, data.timed_count > 0), op)
        probe = Probe.of(self.features, self.problems.fields, self.kernels.table)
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

    def _with_source(self, own: Ensemble, data: TrainingSet) -> Predictor:
        """Blends in the related model, corrected by `data`, if there is one to start from."""
        if self.start is None:
            return own
        held_out = (self.data.timed_count > 0) & (data.timed_count == 0)
        source = self.start.sources.without(data.problems.index[held_out])
        rows = np.flatnonzero(data.works)
        pairs = self.pairs(data.problem[rows], data.kernel[rows])
        log_ms = np.log(data.pairs["label_ms"].to_numpy()[rows])
        correction = fit_correction(pairs, source, log_ms)
        return Transferred(source, correction, tuned(source, pairs, log_ms), self.start.share, own)
