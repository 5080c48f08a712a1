"""A sample of a model's features, by which a later release sees that it computes them alike."""

from dataclasses import dataclass

import numpy as np

from .encoding import Columns
from .features import Features, Pairs
from .kernels import KernelTable
from .values import is_missing

_KERNELS = 3
Problem = dict[str, float | str | None]


@dataclass(frozen=True)
class Probe:
    problem: Problem
    values: np.ndarray
    """For that problem with the model's first few kernels: the features, and last the prior."""

    @classmethod
    def of(cls, features: Features, fields: Columns, kernels: KernelTable) -> "Probe":
        """Samples the first of these problems."""
        first = {name: values[:1].tolist()[0] for name, values in fields.items()}
        problem = {name: None if is_missing(value) else value for name, value in first.items()}
        return cls(problem, _computed(features, problem, kernels))

    def mismatch(self, features: Features, kernels: KernelTable) -> str | None:
        """Says how this release's features differ from those that the model learned from."""
        try:
            today = _computed(features, self.problem, kernels)
        except KeyError as name:
            return f"this release lacks its feature {name}, so upgrade kernel-pipeline"
        differs = ~np.isclose(today, self.values, 1e-4, 1e-4) & np.isfinite(self.values)
        if not differs.any():
            return None
        feature = [*features.names.all(), "prior"][differs.any(axis=0).argmax()]
        return f"this release computes {feature} otherwise than the one that trained it"


def _computed(features: Features, problem: Problem, kernels: KernelTable) -> np.ndarray:
    fields = {
        name: np.array([value], object if name in features.text_columns else float)
        for name, value in problem.items()
    }
    block = features.kernels(kernels.head(_KERNELS))
    k = np.arange(len(block.table))
    pairs = Pairs(features, features.problems(fields), block, np.zeros_like(k), k)
    return np.column_stack(pairs.matrix())
