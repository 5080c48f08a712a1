"""The few kernels worth compiling into a library, by their measured timings."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.common.text import counted, exact_percent
from kernel_pipeline.export.results import CurvePoint
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import chunks, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.figures import LEAST_SCORED
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import Grid, folds_of
from kernel_pipeline.training.timings import LEAST_NOISE

SIZES_SHOWN = (1, 2, 3, 5, 8, 12, 16, 24, 32, 48, 64)
_SEARCH_NODES = 500
_EXACT_UP_TO = 200_000
_MOST_CELLS = 2_000_000
# A kernel that cannot run a problem counts as this many times slower than the best.
_CANNOT_RUN = 1000


@dataclass(frozen=True)
class Choice:
    names: list[str]
    curve: list[CurvePoint]
    basis: str
    """What they were chosen by."""
    warnings: list[str]


@dataclass(frozen=True)
class Efficiencies:
    efficiency: sparse.csr_array
    """One row a scored problem, and one column a kernel. Untried counts 0."""
    names: list[str]
    folds: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(
        cls, data: TrainingSet, allowed: list[str], settings: TrainingSettings
    ) -> "Efficiencies":
        scored = data.scorable(settings.min_candidates)
        columns = np.unique(data.find_kernels(allowed))
        scored = scored if scored.any() else data.timed_count > 0
        columns = columns[columns >= 0]
        if not len(columns):
            raise PipelineError("none of these kernels was measured")
        whole = sparse.csr_array(
            (data.efficiency(), (data.problem, data.kernel)),
            (len(data.problems), len(data.kernels)),
        )
        return cls(
            whole[scored][:, columns],
            list(data.kernels.index[columns]),
            folds_of(data, settings.folds)[scored],
            data.problems.index[scored].to_numpy(),
        )

    def choose(self, count: int | None, share: float) -> Choice:
        """Chooses the best `count` kernels, or else the fewest for `share`."""
        if count:
            names = [self.names[k] for k in greedy_cover(self.efficiency, count)]
            warnings: list[str] = []
        else:
            names, warnings = self.fewest(share)
        return Choice(names, self.curve(len(names)), counted(len(self.ids), "problem"), warnings)

    def fewest(self, share: float) -> tuple[list[str], list[str]]:
        """Finds the fewest that keep every problem within `share`, and warns of those none can."""
        covers = (self.efficiency >= share - 1e-12).astype(float)
        covered = covers[covers.sum(axis=1) > 0]
        if not covered.shape[0]:
            raise PipelineError(
                f"none of these kernels comes within {exact_percent(share)} of any oracle"
            )
        chosen = greedy_cover(covered, len(self.names), least_gain=0)
        if covered.nnz <= _EXACT_UP_TO:
            ones = np.ones(len(self.names))
            # A limit on nodes, not on time, gives the same set on every machine.
            exact = optimize.milp(
                ones,
                integrality=ones,
                bounds=optimize.Bounds(0, 1),
                constraints=optimize.LinearConstraint(covered, 1),
                options={"node_limit": _SEARCH_NODES},
            )
            if exact.x is not None and round(exact.fun) < len(chosen):
                chosen = np.flatnonzero(exact.x > 0.5).tolist()
        ordered = greedy_cover(self.efficiency[:, chosen], len(chosen))
        missed = covers.shape[0] - covered.shape[0]
        warning = f"no candidate comes within {exact_percent(share)} of the oracle on"
        warnings = [f"{warning} {counted(missed, 'problem')}"] if missed else []
        return [self.names[chosen[k]] for k in ordered], warnings

    def curve(self, also: int) -> list[CurvePoint]:
        """Scores sets of several sizes, `also` among them, on problems that did not choose them."""
        tests = []
        for fold in np.unique(self.folds) if len(set(self.folds)) > 1 else ():
            order = greedy_cover(self.efficiency[self.folds != fold], max(also, *SIZES_SHOWN))
            tests.append((order, self.efficiency[self.folds == fold]))
        return curve_of(tests, also)


def curve_of(tests: list[tuple[list[int], sparse.csr_array]], also: int) -> list[CurvePoint]:
    """Scores the first few of each order of kernels on the problems that are given with it."""
    if sum(held.shape[0] for _, held in tests) < LEAST_SCORED:
        return []
    points = []
    for size in sorted({*SIZES_SHOWN, also}):
        if size <= len(tests[0][0]):
            parts = [held[:, order[:size]].max(axis=1).toarray().ravel() for order, held in tests]
            best = np.concatenate(parts)
            p10 = np.quantile(best, 0.1)
            points.append(CurvePoint(kernels=size, mean=best.mean(), p10=p10, worst=best.min()))
    return points


def greedy_cover(worth: sparse.csr_array, count: int, least_gain: float = -1) -> list[int]:
    """Takes, in turn, the kernel that adds most, while that is over `least_gain` in all.

    Ties go to the better kernel on its own.
    """
    cells = worth.tocoo()
    chosen = list[int]()
    best = np.zeros(worth.shape[0])
    alone = np.bincount(cells.col, cells.data, worth.shape[1])
    while len(chosen) < min(count, worth.shape[1]):
        gains = np.bincount(cells.col, np.maximum(cells.data - best[cells.row], 0), worth.shape[1])
        gains[chosen] = -1
        if gains.max() <= least_gain:
            break
        chosen.append(int(np.lexsort((-alone, -gains))[0]))
        own = cells.col == chosen[-1]
        best[cells.row[own]] = np.maximum(best[cells.row[own]], cells.data[own])
    return chosen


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
