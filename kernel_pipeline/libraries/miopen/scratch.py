"""The scratch memory that a convolution solver needs, which MIOpen calls its workspace.

A find-db gives it for the problems in it. For others it follows from the tensors, by one of a few
formulas: each solver gets the one that gives its recorded sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.dtypes import element_bytes
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import CONV, output_sizes
from kernel_pipeline.runtime.problems import ids_of

SCRATCH_COLUMN = "workspace_bytes"
_ALIGNMENT = 256


class _Formula(NamedTuple):
    which: int
    factor: float
    """What lifts the formula over all recorded sizes."""


@dataclass(frozen=True)
class Scratch:
    key: ModelKey
    recorded: dict[tuple[int, str], float]
    """The recorded bytes, by problem id and solver."""
    formulas: dict[str, _Formula]
    """Each solver's formula."""

    @classmethod
    def of(cls, key: ModelKey, rows: Columns) -> "Scratch":
        """Learns from normalized rows, of which the later ones count."""
        fields = {name: rows[name].astype(np.float64) for name in CONV.fields}
        sizes = rows[SCRATCH_COLUMN].astype(np.float64)
        solvers = rows["kernel_name"]
        by_formula = _by_formula(key, fields)
        formulas = {
            name: _fit(by_formula[:, solvers == name], sizes[solvers == name])
            for name in np.unique(solvers)
        }
        pairs = zip(ids_of(fields, CONV).tolist(), solvers, strict=True)
        return cls(key, dict(zip(pairs, sizes.tolist(), strict=True)), formulas)

    def sizes(self, fields: Columns, problem: np.ndarray, solvers: Sequence[str]) -> np.ndarray:
        """Returns the bytes for pairs of a position in `fields` and a solver. NaN if not known."""
        shapes = {name: fields[name] for name in CONV.fields}
        ids = ids_of(shapes, CONV).tolist()
        by_formula = _by_formula(self.key, shapes)

        def size(row: int, solver: str) -> float:
            which, factor = self.formulas.get(solver, _Formula(0, np.nan))
            return self.recorded.get((ids[row], solver), by_formula[which, row] * factor)

        return np.ceil([size(*pair) for pair in zip(problem.tolist(), solvers, strict=True)])


def _fit(by_formula: np.ndarray, sizes: np.ndarray) -> _Formula:
    """Chooses the formula that asks for the least too much, once it never asks for too little."""
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = np.maximum(np.nan_to_num(sizes / by_formula, posinf=np.inf).max(axis=1), 0)
        excess = np.log((by_formula * factors[:, None] + 1) / (sizes + 1)).mean(axis=1)
    # Of those that fit alike, one that needs no factor is the solver's own.
    best = int(np.argmin(np.nan_to_num(excess, nan=np.inf) + 1e-9 * (factors != 1)))
    return _Formula(best, float(factors[best]) if sizes.any() else 0.0)


def _by_formula(key: ModelKey, fields: Columns) -> np.ndarray:
    """Returns the bytes by each formula, one row a formula."""
    size = element_bytes(key.dtype) or 4
    batch, c, k, group_c = fields["N"], fields["C"], fields["K"], fields["C"] / fields["G"]
    pixels, outputs = fields["Di"] * fields["Hi"] * fields["Wi"], prod(output_sizes(fields))
    taps = fields["Z"] * fields["Y"] * fields["X"]
    tensors = np.array([batch * c * pixels, k * group_c * taps, batch * k * outputs])
    # A tensor with one channel or one pixel is the same in either layout.
    differs = np.array(
        [(c > 1) & (pixels > 1), (group_c > 1) & (taps > 1), (k > 1) & (outputs > 1)]
    )
    copies = _aligned(tensors * size)
    written = {"bwd_data": 0, "bwd_weight": 1}.get(key.variant or "", 2)
    in_fp32 = _aligned(tensors[written] * 4)
    transposes = (copies.sum(axis=0), (copies * differs).sum(axis=0), 0)
    return np.array(
        [
            c * taps * outputs * size,  # im2col
            (batch * c * outputs + tensors[2]) * size,  # a strided 1x1 as a GEMM
            *(a + b for a, b in product(transposes, (0 * in_fp32, in_fp32))),
        ]
    )


def _aligned(sizes: np.ndarray) -> np.ndarray:
    return np.ceil(sizes / _ALIGNMENT) * _ALIGNMENT
