"""A sample of a model's features, by which a later release sees that it computes them alike."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.features import FORMULAS, Features

_KERNELS = 3


class Probe(BaseModel):
    problem: dict[str, float | str | None]
    features: dict[str, list[float | None]]
    """By name, for that problem with the model's first few kernels."""

    @classmethod
    def of(cls, features: Features, fields: Columns, kernels: pd.DataFrame) -> "Probe":
        problem = {
            name: values[0] if pd.notna(values[0]) else None for name, values in fields.items()
        }
        probe = cls(problem=problem, features={})
        probe.features = {
            name: [value if np.isfinite(value) else None for value in column.tolist()]
            for name, column in probe._computed(features, kernels).items()
        }
        return probe

    def mismatch(self, features: Features, kernels: pd.DataFrame) -> str | None:
        """Says how this release's features differ from those that the model learned from."""
        if features.formulas > FORMULAS:
            return "it was trained by a newer release, so upgrade kernel-pipeline"
        today = self._computed(features, kernels)
        if list(today) != list(self.features):
            return "this release has other features than the one that trained it"
        for name, values in self.features.items():
            then = np.array(values, float)
            if not np.isclose(today[name], then, 1e-4, 1e-4)[np.isfinite(then)].all():
                return f"this release computes {name} otherwise than the one that trained it"
        return None

    def _computed(self, features: Features, kernels: pd.DataFrame) -> dict[str, np.ndarray]:
        fields = {
            name: np.array([value], object if name in features.text_columns else float)
            for name, value in self.problem.items()
        }
        problems, block = features.problems(fields), features.kernels(kernels.head(_KERNELS))
        k = np.arange(len(block.names))
        matrix, prior = features.pairs(problems, block, np.zeros_like(k), k)
        return dict(zip(features.names(problems, block), matrix.T, strict=True)) | {"prior": prior}
