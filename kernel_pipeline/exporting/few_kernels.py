"""Chooses the few kernels worth compiling into a library, and lists them as a kernel set."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kernel_pipeline.common import streams
from kernel_pipeline.common.cpp_names import identifier
from kernel_pipeline.common.settings import Settings, TrainingSettings
from kernel_pipeline.common.text import exact_percent
from kernel_pipeline.exporting.results import CurvePoint, Export, FolderWriter, KernelChoice
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, chunks, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.figures import LEAST_NOISE, has_figure
from kernel_pipeline.timings.scoring import PairGrid, folds_of
from kernel_pipeline.timings.training_set import TrainingSet

_CURVE_SIZES = (1, 2, 3, 5, 8, 12, 16, 24, 32, 48, 64)
_SEARCH_NODES = 500
_EXACT_UP_TO = 200_000
_MOST_CELLS = 2_000_000
# A kernel that cannot run a problem counts as this many times slower than the best.
_CANNOT_RUN = 1000
_KERNEL_SET_MARKER = re.compile(r'\{\s*"kernel_set_name": ".*",\s*"_model":')


class _Trial(NamedTuple):
    """An order of kernels, with the efficiencies of problems that had no part in that order."""

    order: list[int]
    held_out: sparse.csr_array


@dataclass(frozen=True)
class EfficiencyTable:
    efficiency: sparse.csr_array
    """One row a problem, and one column a kernel. An untried pair counts 0."""
    names: list[str]
    folds: np.ndarray
    ids: np.ndarray

    @classmethod
    def measured(cls, data: TrainingSet, allowed: list[str], settings: TrainingSettings) -> Self:
        """Tabulates the timings of the `allowed` kernels on the problems that can be scored."""
        scored = data.scorable(settings.min_candidates)
        if not scored.any():
            scored = data.timed_count > 0
        columns = np.unique(data.find_kernels(allowed))
        columns = columns[columns >= 0]
        if not len(columns):
            raise PipelineError("none of these kernels was measured")
        all_pairs = sparse.csr_array(
            (data.efficiency(), (data.problem, data.kernel)),
            (len(data.problems), len(data.kernels)),
        )
        return cls(
            all_pairs[scored][:, columns],
            list(data.kernels.index[columns]),
            folds_of(data, settings.folds)[scored],
            data.problems.index[scored].to_numpy(),
        )

    def choose(self, count: int | None, share: float) -> KernelChoice:
        """Chooses the best `count` kernels, or else the fewest for `share`."""
        if count:
            names = [self.names[column] for column in greedy_cover(self.efficiency, count)]
            warnings: list[str] = []
        else:
            names, warnings = self.fewest(share)
        curve = _curve(self._trials(max(len(names), *_CURVE_SIZES)), len(names))
        return KernelChoice(names, curve, counted(len(self.ids), "problem"), warnings)

    def fewest(self, share: float) -> tuple[list[str], list[str]]:
        """Finds the fewest that keep every problem within `share`, and warns of those none can."""
        covers = (self.efficiency >= share - 1e-12).astype(float)
        covered = covers[covers.sum(axis=1) > 0]
        if not covered.shape[0]:
            raise PipelineError(
                f"none of these kernels comes within {exact_percent(share)} of any oracle"
            )
        chosen = greedy_cover(covered, len(self.names), least_gain=0)
        if len(chosen) > 2 and covered.nnz <= _EXACT_UP_TO:  # greed finds one that suffices
            from scipy import optimize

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
        return [self.names[chosen[place]] for place in ordered], warnings

    def _trials(self, count: int) -> list[_Trial]:
        """Orders `count` kernels without each fold in turn."""
        folds = np.unique(self.folds)
        if len(folds) < 2:
            return []
        return [
            _Trial(
                greedy_cover(self.efficiency[self.folds != fold], count),
                self.efficiency[self.folds == fold],
            )
            for fold in folds
        ]


@dataclass(frozen=True)
class WorkloadEfficiencies:
    """The kernels' efficiency on a workload: as measured, and elsewhere as predicted."""

    table: EfficiencyTable
    measured: EfficiencyTable
    """The same kernels on the training problems."""
    best_ms: np.ndarray
    """The least time that all the calls of each problem can take."""
    predicted: int
    """How many problems have no timing at all."""
    warnings: list[str]

    @classmethod
    def of(
        cls,
        selector: Selector,
        candidates: Candidates,
        data: TrainingSet,
        measured: EfficiencyTable,
        fields: Columns,
        calls: np.ndarray,
    ) -> Self:
        """Tabulates a workload of distinct problems, which has the most called first."""
        count = min(len(calls), max(1, _MOST_CELLS // len(data.kernels)))
        ids = ids_of(fields, selector.features.op)[:count]
        positions = data.find_kernels(candidates.names)
        ms = np.full((count, len(data.kernels)), np.inf)
        for part in chunks(count, len(positions)):
            log_ms = selector.grid(take(fields, part), candidates).log_ms
            ms[part, positions[positions >= 0]] = np.exp(log_ms[:, positions >= 0])
        rows = data.problems.index.get_indexer(ids)
        timed = np.flatnonzero((rows >= 0) & (data.timed_count[rows] > 0))
        ms[timed] = _with_timings(ms[timed], PairGrid(data, rows[timed]).recorded_ms())
        best = ms.min(axis=1)
        if not (runs := np.isfinite(best)).any():
            raise PipelineError("none of these kernels can run any of the workload's problems")
        efficiency = best[runs, None] / ms[runs][:, data.kernels.index.get_indexer(measured.names)]
        ids = ids[runs]
        warnings = []
        if not runs.all():
            warnings.append(f"no candidate can run {(~runs).sum():,} of the workload's problems")
        if count < len(calls):
            warnings.append(
                f"only the workload's {count:,} most called problems choose the kernels"
            )
        return cls(
            EfficiencyTable(sparse.csr_array(efficiency), measured.names, np.zeros(len(ids)), ids),
            measured,
            (best * calls[:count])[runs],
            len(ids) - len(timed),
            warnings,
        )

    def choose(self, count: int | None, share: float) -> KernelChoice:
        """Chooses the `count` that take least time in all, or else the fewest for `share`.

        The curve shows how they do on the measured problems outside the workload.
        """
        table = self.table
        slowdown = 1 / np.maximum(table.efficiency.toarray(), 1 / _CANNOT_RUN)
        saved_ms = sparse.csr_array(self.best_ms[:, None] * (_CANNOT_RUN - slowdown))
        order = greedy_cover(saved_ms, max(count or 0, *_CURVE_SIZES))
        names = [table.names[column] for column in order[:count]]
        warnings: list[str] = []
        if not count:
            names, warnings = table.fewest(share)
            order = list(dict.fromkeys([*map(table.names.index, names), *order]))
        outside = self.measured.efficiency[~np.isin(self.measured.ids, table.ids)]
        curve = _curve([_Trial(order, outside)], len(names))
        basis = f"the workload's {counted(len(table.ids), 'problem')}"
        if self.predicted:
            basis += f", {self.predicted:,} of them with only predicted times"
        return KernelChoice(names, curve, basis, [*self.warnings, *warnings])


def _with_timings(predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Takes each timing. An untimed kernel is as far behind the winner as it is predicted to be."""
    winner = np.fmin.reduce(recorded, axis=1, keepdims=True, initial=np.inf)
    with np.errstate(invalid="ignore"):
        behind = predicted / predicted.min(axis=1, keepdims=True)
    behind[np.isinf(predicted)] = np.inf
    return np.where(np.isnan(recorded), winner * behind * (1 + LEAST_NOISE), recorded)


def _curve(trials: list[_Trial], chosen_size: int) -> list[CurvePoint]:
    """Scores the first few kernels of each trial, for the usual sizes and the chosen one."""
    if not has_figure(sum(trial.held_out.shape[0] for trial in trials)):
        return []
    points = []
    for size in sorted({*_CURVE_SIZES, chosen_size}):
        if size <= len(trials[0].order):
            tables = (trial.held_out[:, trial.order[:size]] for trial in trials)
            best = np.concatenate([table.max(axis=1).toarray().ravel() for table in tables])
            p10 = np.quantile(best, 0.1)
            points.append(CurvePoint(kernels=size, mean=best.mean(), p10=p10, worst=best.min()))
    return points


def greedy_cover(worth: sparse.csr_array, count: int, least_gain: float = -1) -> list[int]:
    """Takes, in turn, the column that adds most, while that is over `least_gain` in all.

    Ties go to the column that is worth more alone.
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
        added = cells.col == chosen[-1]
        best[cells.row[added]] = np.maximum(best[cells.row[added]], cells.data[added])
    return chosen


@dataclass(frozen=True)
class FewKernels:
    """The input of a format that names the few kernels."""

    selector: Selector
    choice: KernelChoice
    settings: Settings

    @property
    def arch(self) -> str:
        return self.selector.features.device.arch

    @property
    def origin(self) -> dict[str, object]:
        """The keys by which a JSON file names the version that it came from."""
        return {"_model": self.selector.key, "_version": self.selector.version}

    def export(self, content: str | FolderWriter, warnings: Sequence[str] = ()) -> Export:
        choice = self.choice
        summary = f"{counted(len(choice.names), 'kernel')}, chosen for {choice.basis}"
        return Export(content, summary, [*choice.warnings, *warnings], few_kernels=choice)


def write(kernels: FewKernels) -> Export:
    """Writes a kernel set that lists the kernels by name."""
    content = {
        "kernel_set_name": identifier(kernels.selector.key),
        **kernels.origin,
        "gpu_targets": [kernels.arch],
        "kernels": kernels.choice.names,
    }
    return kernels.export(json.dumps(content, indent=1) + "\n")


def is_replaceable(path: Path, _content: str) -> bool:
    return bool(_KERNEL_SET_MARKER.match(streams.head(path)))
