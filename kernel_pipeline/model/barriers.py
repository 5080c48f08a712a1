"""The known rules for what cannot run, less those that measurements have proved wrong."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from kernel_pipeline.kernels.can_run import PARAMETERS, barred
from kernel_pipeline.model.features import Features, KernelBlock, ProblemBlock

_CHUNK_ROWS = 250_000


class Barriers(BaseModel):
    waived: dict[str, list[int]] = {}
    """By rule: positions of kernels that ran against it, and never failed where it applied."""

    @classmethod
    def learn(
        cls,
        features: Features,
        problems: ProblemBlock,
        kernels: KernelBlock,
        p: np.ndarray,
        k: np.ndarray,
        works: np.ndarray,
    ) -> "Barriers":
        ran: dict[str, set[int]] = {}
        failed: dict[str, set[int]] = {}
        for rows, rule, mask in _rules(features, problems, kernels, p, k):
            ran.setdefault(rule, set()).update(np.unique(k[rows][mask & works[rows]]).tolist())
            failed.setdefault(rule, set()).update(np.unique(k[rows][mask & ~works[rows]]).tolist())
        return cls(
            waived={
                rule: sorted(ran[rule] - failed[rule]) for rule in ran if ran[rule] - failed[rule]
            }
        )

    def by_rule(
        self,
        features: Features,
        problems: ProblemBlock,
        kernels: KernelBlock,
        p: np.ndarray,
        k: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """For each rule, a mask of the pairs that it bars."""
        masks: dict[str, np.ndarray] = {}
        for rows, rule, mask in _rules(features, problems, kernels, p, k):
            if rule in self.waived:
                mask = mask & ~np.isin(k[rows], self.waived[rule])
            masks.setdefault(rule, np.zeros(len(p), bool))[rows] = mask
        return masks


def _rules(
    features: Features, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
) -> Iterator[tuple[slice, str, np.ndarray]]:
    parameters = {
        name: values
        for name, values in kernels.parameters.items()
        if name in PARAMETERS and (values.dtype != object or name.startswith("for_"))
    }
    for start in range(0, len(p), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        problem = {name: values[p[rows]] for name, values in problems.fields.items()}
        kernel = {name: values[k[rows]] for name, values in parameters.items()}
        for rule, mask in barred(features.key, features.device, problem, kernel).items():
            yield rows, rule, mask
