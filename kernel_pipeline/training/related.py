"""A trained model that another may start from."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.predictors import Ensemble
from kernel_pipeline.runtime.predictors.transferred import SourceModel
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.ensemble import fit_ensemble
from kernel_pipeline.training.mlp import tune_networks
from kernel_pipeline.training.sample import TrainingSample, feature_matrix

_SPARED_SHARE = 0.2
_MOST_TUNED = 50_000


@dataclass(frozen=True)
class Related:
    key: str
    number: int
    model: Model
    read_data: Callable[[], TrainingSet] | None = None
    """Gives what it was trained on. Only figures need that, so a plan does without."""

    def can_read(self, data: TrainingSet) -> bool:
        """Tells whether the problems have its op's fields. Two tables may only share a name."""
        return set(self.model.features.op.required) <= set(data.problems)

    def source(self) -> SourceModel:
        """Gives what it learned from its own timings."""
        ensemble = self.model.predictor.unaided()
        assert isinstance(ensemble, Ensemble)
        return SourceModel(self.model.features, self.model.kernels, ensemble)


@dataclass
class BlindSources:
    """Gives a source that never saw a fold's problems, so that the fold's figures are fair."""

    whole: SourceModel
    data: TrainingSet | None
    """The source's."""
    target_problems: pd.Index
    settings: TrainingSettings
    _fitted: dict[bytes, SourceModel] = field(default_factory=dict)
    _locks: dict[bytes, threading.Lock] = field(default_factory=dict)

    def without(self, held_out: pd.Index) -> SourceModel:
        if (data := self.data) is None:
            return self.whole
        hidden = data.problems.index.isin(held_out)
        shared = data.problems.index.isin(self.target_problems)
        if hidden.any() and shared.mean() <= _SPARED_SHARE:
            hidden = shared  # it can spare them all, and then one fit serves every fold
        keep = ~hidden[data.problem]
        if not hidden.any() or not (keep & data.works).any():
            return self.whole
        name = hidden.tobytes()
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._fitted:
                self._fitted[name] = self._fit(data.with_pairs(keep))
        return self._fitted[name]

    def _fit(self, data: TrainingSet) -> SourceModel:
        features = self.whole.features
        problems = features.problems(self.whole.own_fields(columns_of(data.problems)))
        kernels = features.kernels(kernel_table(data.kernels))
        pairs = Pairs(features, problems, kernels, data.problem, data.kernel)
        ensemble = fit_ensemble(TrainingSample.of(data, pairs, self.settings))
        return SourceModel(features, kernels.table, ensemble)


def tuned(source: SourceModel, pairs: Pairs, log_ms: np.ndarray) -> Ensemble:
    """Gives the source's networks alone, tuned on these pairs' measured log times."""
    rows = slice(_MOST_TUNED)
    matrix, prior = feature_matrix(source.translated(pairs.others(pairs.p[rows], pairs.k[rows])))
    ensemble = source.ensemble
    networks = tune_networks(
        ensemble.networks, matrix, pairs.p[rows], log_ms[rows], log_ms[rows] - prior
    )
    return replace(ensemble, networks=networks, trees=None, failures=None)


@dataclass(frozen=True)
class Start:
    """The related model that a training starts from, and how far."""

    related: Related
    sources: BlindSources
    share: float
