"""The budget strategy: choosing the pairs that teach most, and retraining between rounds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.family_hints import with_family_hints
from kernel_pipeline.pipeline.related import named_model
from kernel_pipeline.pipeline.sweeps.journal import Results
from kernel_pipeline.pipeline.sweeps.request import SweepPlan
from kernel_pipeline.pipeline.training_inputs import inputs_of
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.timings.faults import WRONG_RESULT
from kernel_pipeline.timings.frames import typed_parameters
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.acquisition import next_pairs, round_ends
from kernel_pipeline.training.warm_start import RelatedVersion
from kernel_pipeline.workspace.training_sets import gather
from kernel_pipeline.workspace.workspace import Workspace


class SearchSpace:
    """The pairs to choose from, as positions in a training set of what is already known."""

    def __init__(
        self,
        known: TrainingSet,
        problems: Sequence[ProblemSpec],
        kernels: Sequence[Kernel],
        settings: TrainingSettings,
        related: RelatedVersion | None = None,
    ) -> None:
        self._settings = settings
        self._related = related
        by_id = {problem_id(problem.fields, problem.op): problem for problem in problems}
        self._known = _with_kernels(_with_problems(known, by_id), kernels)
        if related and not related.can_read(self._known):
            raise WrongCall(f"these problems lack the fields that {related.key} needs")
        rows = self._known.problems.index.get_indexer(list(by_id))
        columns = self._known.find_kernels(kernel.name for kernel in kernels)
        self._problems = dict(zip(rows.tolist(), by_id.values(), strict=True))
        self._kernels = dict(zip(columns.tolist(), kernels, strict=True))

    def rounds(self, budget: int, results: Results, observer: Observer) -> Iterator[list[Task]]:
        """Chooses `budget` pairs in rounds. The caller adds each round's timings to `results`."""
        ends = list(round_ends(budget))
        for end in observer.following(Work("spending the budget", "round"), ends, len(ends)):
            if end > len(results):
                yield self.next_tasks(end - len(results), results)

    def next_tasks(self, count: int, results: Results) -> list[Task]:
        """Chooses `count` pairs that are neither known nor among the results."""
        among = (np.array(sorted(self._problems)), np.array(sorted(self._kernels)))
        p, k = next_pairs(self.with_results(results), *among, count, self._settings, self._related)
        return [
            (self._problems[row], [self._kernels[n] for n in k[p == row]]) for row in np.unique(p)
        ]

    def with_results(self, results: Results) -> TrainingSet:
        """Returns what is known, and these results, as one training set."""
        rows = {problem.values: row for row, problem in self._problems.items()}
        columns = {kernel.name: column for column, kernel in self._kernels.items()}
        p = np.array([rows[values] for values, _ in results], np.int32)
        ms = np.array([result.latency_ms for result in results.values()], float)
        gflop = [self._problems[row].gflop or np.nan for row in p]
        new = {
            "problem": p,
            "kernel": np.array([columns[name] for _, name in results], np.int32),
            "latency_ms": ms,
            "label_ms": ms,
            "gflop": np.where(np.isfinite(ms), gflop, np.nan),
            "wrong": np.array([r.error.startswith(WRONG_RESULT) for r in results.values()], bool),
        }
        pairs = pd.concat([self._known.pairs, pd.DataFrame(new)]).astype({"wrong": bool})
        pairs = pairs.drop_duplicates(["problem", "kernel"], keep="last")
        return replace(
            self._known, pairs=pairs.sort_values(["problem", "kernel"], ignore_index=True)
        )


def search_space(workspace: Workspace, plan: SweepPlan) -> SearchSpace:
    """Returns a plan's pairs, with what the workspace's drops and a related model know."""
    start_from = plan.request.start_from
    related = named_model(workspace, start_from, plan.key) if start_from else None
    toolchain = plan.toolchain if plan.replaces_other_toolchains else None
    known = with_family_hints(
        recorded(workspace, plan.key, plan.device, toolchain), workspace.settings
    )
    return SearchSpace(known, plan.problems, plan.kernels, workspace.settings.training, related)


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


def _with_kernels(data: TrainingSet, kernels: Sequence[Kernel]) -> TrainingSet:
    """Adds the kernels that the set lacks under any spelling, with no pairs."""
    is_new = data.find_kernels(kernel.name for kernel in kernels) < 0
    new = {kernel.identity: kernel for kernel in compress(kernels, is_new)}.values()
    added = pd.DataFrame([k.parameters for k in new], [k.name for k in new], dtype=object)
    table = typed_parameters(pd.concat([data.kernels.astype(object), added]).sort_index())
    pairs = data.pairs.assign(kernel=table.index.get_indexer(data.kernels.index)[data.kernel])
    return replace(data, kernels=table, pairs=pairs)
