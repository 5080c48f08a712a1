"""Fits a model, with each kind of predictor, to any part of one training set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.data.frames import columns_of, kernel_table
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.features import Features, KernelBlock, Pairs, ProblemBlock
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.ops import GENERIC, op_for
from kernel_pipeline.runtime.predictors import Ensemble, FixedRanking, Predictor
from kernel_pipeline.runtime.probe import Probe
from kernel_pipeline.training.constraints import learn_constraints
from kernel_pipeline.training.ensemble import fit_ensemble
from kernel_pipeline.training.features import features_for
from kernel_pipeline.training.sample import TrainingSample


def fit_fixed_ranking(sample: TrainingSample, fitted: Mapping[str, Predictor]) -> Predictor:
    """Ranks the kernels by their mean efficiency."""
    ensemble = fitted["model"]
    assert isinstance(ensemble, Ensemble)
    return FixedRanking(sample.mean_efficiency, ensemble)


FITS: dict[str, Callable[[TrainingSample, Mapping[str, Predictor]], Predictor]] = {
    "model": fit_ensemble,
    "fixed": fit_fixed_ranking,
}
"""How each of the runtime's PREDICTORS is fitted, given those above it. The simplest is last."""


@dataclass(frozen=True)
class Trainer:
    data: TrainingSet
    settings: TrainingSettings
    chosen: Features | None = None

    @cached_property
    def features(self) -> Features:
        return self.chosen or features_for(self.data)

    def seeing(self, keep: np.ndarray) -> "Trainer":
        """Gives a trainer whose features owe nothing to the timings outside the mask `keep`."""
        tiling = self.features.tiling
        if tiling is None or not tiling.is_inferred:
            return self
        features = features_for(self.data.with_pairs(keep))
        return self if features.tiling == tiling else Trainer(self.data, self.settings, features)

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
        predictors: dict[str, Predictor] = {}
        for name, fit in FITS.items():
            predictors[name] = fit(sample, predictors)
        op = self.features.op
        constraints = learn_constraints(data, pairs)
        domain = Domain.of(take(self.problems.fields, data.timed_count > 0), op)
        probe = Probe.of(self.features, self.problems.fields, self.kernels.table)
        return {
            name: Model(
                features=self.features,
                kernels=self.kernels.table,
                predictor=predictor,
                constraints=constraints,
                domain=domain,
                kernel_patterns=data.about.kernel_patterns,
                counts_flops=op_for(data.about.key.op_type, op.required) is not GENERIC,
                proven=np.flatnonzero(sample.mean_efficiency).tolist(),
                probe=probe,
            )
            for name, predictor in predictors.items()
        }
