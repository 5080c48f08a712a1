"""One model's part of a workload, typed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.problems import ids_of, plain_rows


@dataclass(frozen=True)
class Calls:
    """Distinct problems, the most called first."""

    fields: dict[str, np.ndarray]
    ids: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, fields: dict[str, np.ndarray], counts: list[float], op: Op) -> "Calls":
        """Adds up the counts of equal problems, and leaves out those that are never called."""
        ids, first, place = np.unique(ids_of(fields, op), return_index=True, return_inverse=True)
        totals = np.bincount(place, counts, len(ids))
        order = np.lexsort((first, -totals))[: np.count_nonzero(totals)]
        return cls(take(fields, first[order]), ids[order], totals[order])

    def __len__(self) -> int:
        return len(self.ids)

    def counts_of(self, ids: np.ndarray) -> np.ndarray:
        """Gives the calls of any problems: 0 for one that is not here."""
        counts = dict(zip(self.ids.tolist(), self.counts.tolist(), strict=True))
        return np.array([counts.get(each, 0.0) for each in ids.tolist()])

    def problems(self) -> Iterator[dict[str, Any]]:
        return plain_rows(self.fields)
