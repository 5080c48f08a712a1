"""The known rules for what cannot run, less those that measurements have proved wrong."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.features import Features, KernelBlock, ProblemBlock
from kernel_pipeline.runtime.rules import PARAMETERS, barred

_CHUNK_ROWS = 250_000
UNTRIED_AND_LARGE = "it was never measured, and its stages do not fit in shared memory"


class Constraints(BaseModel):
    waived: dict[str, list[int]] = {}
    """By rule: positions of kernels that ran against it, and never failed where it applied."""
    tried: list[int] = []
    most_shared_bytes: float | None = None
    """Compilers differ in how many stages they keep, so a kernel that works may raise this."""

    @classmethod
    def learn(
        cls,
        features: Features,
        problems: ProblemBlock,
        kernels: KernelBlock,
        p: np.ndarray,
        k: np.ndarray,
        works: np.ndarray,
    ) -> "Constraints":
        ran: dict[str, set[int]] = {}
        failed: dict[str, set[int]] = {}
        for rows, rule, mask in _rules(features, problems, kernels, p, k):
            ran.setdefault(rule, set()).update(np.unique(k[rows][mask & works[rows]]).tolist())
            failed.setdefault(rule, set()).update(np.unique(k[rows][mask & ~works[rows]]).tolist())
        tries = np.bincount(k, minlength=len(kernels.names))
        working = kernels.shared_bytes[2 * np.bincount(k, works, len(tries)) > tries]
        capacity = features.device.lds_capacity
        return cls(
            tried=np.flatnonzero(tries).tolist(),
            most_shared_bytes=capacity and float(np.nanmax([capacity, *working])),
            waived={
                rule: sorted(ran[rule] - failed[rule]) for rule in ran if ran[rule] - failed[rule]
            },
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
        if self.most_shared_bytes and len(kernels.names) > len(self.tried):
            too_large = kernels.shared_bytes > self.most_shared_bytes
            too_large[self.tried] = False
            masks[UNTRIED_AND_LARGE] = too_large[k]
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


class Restriction(BaseModel):
    """Kernels that serve only some values of one field."""

    field: str
    kernels: list[int]
    only: list[str] = []
    """Of a text field: the values that they were seen to work with."""
    never: list[float] = []
    """Of a numeric field: the other values. One that was never seen may be a size, so it passes."""

    @property
    def reason(self) -> str:
        return f"it was never seen to work with this {self.field}"

    def bars(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, self.never) if self.never else ~np.isin(values, self.only)


def restricted(
    restrictions: list[Restriction], fields: Columns, p: np.ndarray, k: np.ndarray
) -> dict[str, np.ndarray]:
    """For each field's reason, a mask of the pairs that it bars."""
    masks: dict[str, np.ndarray] = {}
    for each in restrictions:
        rows = np.flatnonzero(np.isin(k, each.kernels))
        mask = masks.setdefault(each.reason, np.zeros(len(p), bool))
        mask[rows] = each.bars(fields[each.field][p[rows]])
    return masks
