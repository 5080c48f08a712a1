"""The few kernels worth compiling for one workload."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.few_kernels import (
    SIZES_SHOWN,
    Choice,
    Efficiencies,
    curve_of,
    greedy_cover,
)
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import chunks, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import Grid
from kernel_pipeline.training.timings import LEAST_NOISE

_MOST_CELLS = 2_000_000
# A kernel that cannot run a problem counts as this many times slower than the best.
_CANNOT_RUN = 1000


@dataclass(frozen=True)
class WorkloadTable:
    table: Efficiencies
    """One row for each of the workload's problems."""
    best_ms: np.ndarray
    """Of all its calls."""
    predicted: int
    """The problems that have no timing at all."""
    warnings: list[str]

    def choose(self, count: int | None, share: float, measured: Efficiencies) -> Choice:
        """Chooses the `count` that take least time in all, or else the fewest for `share`.

        The curve shows how they do on the `measured` problems outside the workload.
        """
        own = self.table
        slowdown = 1 / np.maximum(own.efficiency.toarray(), 1 / _CANNOT_RUN)
        saved = sparse.csr_array(self.best_ms[:, None] * (_CANNOT_RUN - slowdown))
        order = greedy_cover(saved, max(count or 0, *SIZES_SHOWN))
        names = [own.names[k] for k in order[:count]]
        warnings: list[str] = []
        if not count:
            names, warnings = own.fewest(share)
            order = list(dict.fromkeys([*map(own.names.index, names), *order]))
        others = measured.efficiency[~np.isin(measured.ids, own.ids)]
        curve = curve_of([(order, others)] if others.shape[0] else [], len(names))
        basis = f"the workload's {counted(len(own.ids), 'problem')}"
        if self.predicted:
            basis += f", {self.predicted:,} of them with only predicted times"
        return Choice(names, curve, basis, [*self.warnings, *warnings])


def workload_table(
    selector: Selector, candidates: Candidates, data: TrainingSet, calls: Calls, names: list[str]
) -> WorkloadTable:
    """Gives the efficiency of the kernels in `names`: as measured, and elsewhere as predicted."""
    kept = min(len(calls), max(1, _MOST_CELLS // len(data.kernels)))
    positions = data.find_kernels(candidates.names)
    ms = np.full((kept, len(data.kernels)), np.inf)
    for part in chunks(kept, len(positions)):
        log_ms = selector.grid(take(calls.fields, part), candidates).log_ms
        ms[part, positions[positions >= 0]] = np.exp(log_ms[:, positions >= 0])
    rows = data.problems.index.get_indexer(calls.ids[:kept])
    known = np.flatnonzero((rows >= 0) & (data.timed_count[rows] > 0))
    ms[known] = _as_measured(ms[known], Grid(data, rows[known]).recorded_ms())
    best = ms.min(axis=1)
    if not (runs := np.isfinite(best)).any():
        raise PipelineError("none of these kernels can run any of the workload's problems")
    efficiency = best[runs, None] / ms[runs][:, data.kernels.index.get_indexer(names)]
    ids = calls.ids[:kept][runs]
    warnings = []
    if not runs.all():
        warnings.append(f"no candidate can run {(~runs).sum():,} of the workload's problems")
    if kept < len(calls):
        warnings.append(f"only the workload's {kept:,} most called problems choose the kernels")
    return WorkloadTable(
        Efficiencies(sparse.csr_array(efficiency), names, np.zeros(len(ids)), ids),
        (best * calls.counts[:kept])[runs],
        len(ids) - len(known),
        warnings,
    )


def _as_measured(predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Takes each timing. An untimed kernel is as far behind the winner as it is predicted to be."""
    winner = np.fmin.reduce(recorded, axis=1, keepdims=True, initial=np.inf)
    with np.errstate(invalid="ignore"):
        behind = predicted / predicted.min(axis=1, keepdims=True)
    behind[np.isinf(predicted)] = np.inf
    return np.where(np.isnan(recorded), winner * behind * (1 + LEAST_NOISE), recorded)
