"""What a search knows: the workspace's timings, its own, and the pairs that it has asked for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.measure.spaces import Space
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.sweeps.journal import Pair, Results
from kernel_pipeline.pipeline.training_inputs import inputs_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.timings.frames import kernel_table, typed_parameters
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.training_sets import gather
from kernel_pipeline.workspace.workspace import Workspace


class Observations:
    """Timings as three columns. A problem is a row of `data`, and a kernel a place in `kernels`."""

    def __init__(
        self,
        known: TrainingSet,
        problems: Sequence[ProblemSpec],
        space: Space,
        calls: Sequence[float] | None = None,
    ) -> None:
        ids = [problem_id(problem.fields, problem.op) for problem in problems]
        self.data = _with_problems(known, dict(zip(ids, problems, strict=True)))
        rows = self.data.problems.index.get_indexer(ids).tolist()
        self.problems: dict[int, ProblemSpec] = dict(zip(rows, problems, strict=True))
        """Those that are searched, by row, in the order given."""
        self._rows = {problem.values: row for row, problem in zip(rows, problems, strict=True)}
        self.calls = None if calls is None else np.bincount(rows, calls, len(self.data.problems))
        self.space = space

        self.kernels: list[Kernel] = []
        self._positions: dict[str, int] = {}
        self._in_space: list[bool] = []
        self._unbuildable: set[int] = set()
        self._hung: set[int] = set()
        table = kernel_table(known.kernels)
        positions = [
            self._position(replace(Kernel.named(name), parameters=table.parameters(row)))
            for row, name in enumerate(table.names)
        ]
        self.problem = self.data.problem.astype(int)
        self.kernel = np.array(positions, int)[self.data.kernel]
        self.ms = self.data.pairs["latency_ms"].to_numpy(float)
        """Infinite for a failure."""
        self.known_count = len(self.ms)
        """The first so many timings are the workspace's."""
        self.known_kernels = len(self.kernels)
        self.asked: dict[tuple[int, int], None] = {}
        """The search's own pairs, in order, whether or not they have a result yet."""
        self._pending: set[tuple[int, int]] = set()

    @property
    def new_kernels(self) -> list[Kernel]:
        """Lists the search's builds. What the workspace has timed was built before."""
        return self.kernels[self.known_kernels :]

    def ask(self, problem: int, kernels: Sequence[Kernel]) -> Task:
        pairs = [(problem, self._position(kernel)) for kernel in kernels]
        self.asked |= dict.fromkeys(pairs)
        self._pending.update(pairs)
        return self.problems[problem], kernels

    def withdraw(self, task: Task) -> int:
        """Forgets pairs that will get no result. Returns their problem's row."""
        row = self._rows[task[0].values]
        for pair in self._pending & {(row, self._position(kernel)) for kernel in task[1]}:
            self._pending.remove(pair)
            del self.asked[pair]
        return row

    def update(self, results: Results) -> None:
        """Takes in the results that have come since the last call."""
        new = list(results.items())[len(self.ms) - self.known_count :]
        pairs = [
            (self._rows[values], self._position(Kernel.named(name))) for (values, name), _ in new
        ]
        self.asked |= dict.fromkeys(pairs)
        self._pending.difference_update(pairs)
        problem, kernel = np.array(pairs, int).reshape(-1, 2).T
        self.problem = np.append(self.problem, problem)
        self.kernel = np.append(self.kernel, kernel)
        own_ms = [result.latency_ms for result in results.values()]  # a repeat may change one
        self.ms = np.append(self.ms[: self.known_count], own_ms)
        outcomes = [(k, result) for k, (_, result) in zip(kernel.tolist(), new, strict=True)]
        self._unbuildable |= {k for k, result in outcomes if result.failed_to_build}
        self._hung |= {k for k, result in outcomes if result.timed_out}
        # Either may depend on the problem, so a kernel that has worked somewhere is still tried.
        working = set(self.kernel[np.isfinite(self.ms)].tolist())
        self._unbuildable -= working
        self._hung -= working

    def without_hung(self, task: Task) -> Task:
        """Takes back the pairs of kernels that have since hung. Each would cost the time limit."""
        problem, kernels = task
        hung = [kernel for kernel in kernels if self._position(kernel) in self._hung]
        self.withdraw((problem, hung))
        return problem, [kernel for kernel in kernels if kernel not in hung]

    def timings_of(self, pair: Pair) -> np.ndarray:
        kernel = self._positions.get(Kernel.named(pair.kernel).identity)
        return np.flatnonzero((self.problem == self.row_of(pair.problem)) & (self.kernel == kernel))

    def row_of(self, values: tuple[str, ...]) -> int:
        return self._rows[values]

    def was_checked(self, timing: int) -> bool:
        """Whether this is one of the workspace's timings, and its output was checked."""
        return bool(timing < self.known_count and self.data.pairs["checked"].iloc[timing])

    @property
    def is_retired(self) -> np.ndarray:
        return np.array([kernel.identity in self.space.retired for kernel in self.kernels], bool)

    def is_unknown(self, kernel: Kernel) -> bool:
        return kernel.identity not in self._positions

    def is_built(self, positions: np.ndarray) -> np.ndarray:
        return positions < len(self.kernels)

    def with_candidates(self, candidates: Sequence[Kernel]) -> tuple[list[Kernel], np.ndarray]:
        """Returns `kernels` and then the unknown candidates, and each candidate's place there."""
        kernels = [*self.kernels, *filter(self.is_unknown, candidates)]
        places = {kernel.identity: place for place, kernel in enumerate(kernels)}
        return kernels, np.array([places[kernel.identity] for kernel in candidates], int)

    def built_kernels(self, most: int) -> list[Kernel]:
        """Lists the built kernels of the space. If there are too many, the least efficient go."""
        merit = np.zeros(len(self.kernels))
        np.fmax.at(merit, self.kernel, self.efficiency())
        merit[self.pending_kernels()] = 1
        usable = self.in_space & ~np.isin(np.arange(len(merit)), [*self._unbuildable, *self._hung])
        order = np.argsort(-merit, kind="stable")
        return [self.kernels[place] for place in np.sort(order[usable[order]][:most])]

    def pending_kernels(self) -> np.ndarray:
        """Lists the kernels that were asked for, and have no result at all yet."""
        return np.setdiff1d(np.array([kernel for _, kernel in self._pending], int), self.kernel)

    @property
    def in_space(self) -> np.ndarray:
        return np.array(self._in_space, bool)

    def ranked(self, problem: int) -> np.ndarray:
        """Finds a problem's valid timings within the space, fastest first."""
        rows = np.flatnonzero((self.problem == problem) & np.isfinite(self.ms))
        rows = rows[self.in_space[self.kernel[rows]]]
        return rows[np.argsort(self.ms[rows], kind="stable")]

    def leaders(self, problems: np.ndarray, most: int) -> list[Kernel]:
        """Lists these problems' fastest kernels, then their second fastest, and so on."""
        ranked = [self.kernel[self.ranked(problem)[:4]] for problem in problems]
        by_rank = (places[rank] for rank in range(4) for places in ranked if rank < len(places))
        return [self.kernels[place] for place in dict.fromkeys(by_rank)][:most]

    def best_ms(self, keep: np.ndarray | slice = slice(None)) -> np.ndarray:
        best = np.full(len(self.data.problems), np.inf)
        np.minimum.at(best, self.problem[keep], self.ms[keep])
        return best

    def efficiency(self) -> np.ndarray:
        """Scores each timing against its problem's best: 0 for a failure, NaN with no rival."""
        works = np.isfinite(self.ms)
        has_rival = np.bincount(self.problem, works, len(self.data.problems))[self.problem] > 1
        with np.errstate(invalid="ignore"):
            ratio = self.best_ms()[self.problem] / self.ms
        return np.where(works, np.where(has_rival, ratio, np.nan), 0)

    def best_in_space(self) -> np.ndarray:
        """Returns the efficiency to beat on each problem, or 0 where nothing has run."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self.best_ms() / self.best_ms(self.in_space[self.kernel]))

    def time_shares(self) -> np.ndarray:
        """Returns each problem's share of the workload's time. With no workload they are equal."""
        weights = np.isin(np.arange(len(self.data.problems)), list(self.problems)).astype(float)
        if self.calls is not None and self.calls.any():
            best = self.best_ms()
            timed = np.isfinite(best)
            # One that has no timing yet is taken for the slowest, and so is soon visited.
            weights = self.calls * np.where(timed, best, best[timed].max(initial=1e-9))
        return weights / weights.sum()

    def tried_counts(self) -> np.ndarray:
        problem, kernel = self._tried()
        return np.bincount(problem[self.in_space[kernel]], minlength=len(self.data.problems))

    def tries(self, kernel_count: int) -> np.ndarray:
        return np.bincount(self._tried()[1], minlength=kernel_count)

    def were_tried(self, problems: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        """Marks, in a row for each problem, the kernels that were timed or asked for there."""
        problem, kernel = self._tried()
        return np.array([np.isin(kernels, kernel[problem == row]) for row in problems])

    def training_set(self, kernels: Sequence[Kernel]) -> TrainingSet:
        """Returns the timings as a training set of `kernels`, which begin with this one's."""
        names = [kernel.name for kernel in kernels]
        parameters = pd.DataFrame([kernel.parameters for kernel in kernels], names, dtype=object)
        columns = {"problem": self.problem, "kernel": self.kernel}
        pairs = pd.DataFrame(columns | {"latency_ms": self.ms, "label_ms": self.ms})
        pairs = pairs.sort_values(list(columns), ignore_index=True)
        return replace(self.data, kernels=typed_parameters(parameters), pairs=pairs)

    def _tried(self) -> tuple[np.ndarray, np.ndarray]:
        problem, kernel = np.array(list(self._pending), int).reshape(-1, 2).T
        return np.append(self.problem, problem), np.append(self.kernel, kernel)

    def _position(self, kernel: Kernel) -> int:
        if self.is_unknown(kernel):
            member = self.space.member(kernel)
            self._positions[kernel.identity] = len(self.kernels)
            self.kernels.append(member or kernel)
            self._in_space.append(member is not None)
        return self._positions[kernel.identity]


def recorded(
    workspace: Workspace, key: ModelKey, device: Device, toolchain: str | None = None
) -> TrainingSet:
    """Merges the workspace's drops for a model key, if it has any, as a training would."""
    # An earlier sweep counts even if no `run` has come since.
    if swept := _waiting_sweeps(workspace, device):
        ingestion.receive(workspace, swept)
        ingestion.ingest(workspace, swept)
    inputs = inputs_of(workspace, str(key))
    drops = [drop for drop in inputs.drops if toolchain in (None, drop.toolchain)] if inputs else []
    return gather(workspace, key, device, drops, retired=())


def _waiting_sweeps(workspace: Workspace, device: Device) -> list[str]:
    """Lists the drops of a device's sweeps that are new, changed or removed."""
    waiting = [name for name in ingestion.waiting(workspace) if name.startswith(f"{device.name}/")]
    ledger = workspace.drops.ledger()

    def is_sweep(name: str) -> bool:
        if name in ledger.files:
            return ledger.drops[ledger.files[name].drop].written_by == "sweep"
        with suppress(PipelineError):  # `run` reports a wrong sidecar
            return read_sidecars(workspace.inbox / name).written_by == "sweep"
        return False

    return list(filter(is_sweep, waiting))


def _with_problems(data: TrainingSet, by_id: Mapping[int, ProblemSpec]) -> TrainingSet:
    """Adds the problems that the set lacks, with no pairs."""
    op = next(iter(by_id.values())).op
    ids = pd.Index(list(by_id)).difference(data.problems.index)
    new = pd.DataFrame([op.filled(by_id[new_id].fields) for new_id in ids], ids)
    new = new.astype(dict.fromkeys(new.select_dtypes(bool), int))  # as a drop has them
    problems = pd.concat([data.problems, new]).fillna(op.defaults).sort_index()
    moved = problems.index.get_indexer(data.problems.index)
    origins = data.origins.set_axis(moved).reindex(range(len(problems)))
    origins = origins.fillna({"toolchain": "", "absent": "untried"})
    pairs = data.pairs.assign(problem=moved[data.problem])
    return replace(data, problems=problems, pairs=pairs, origins=origins)
