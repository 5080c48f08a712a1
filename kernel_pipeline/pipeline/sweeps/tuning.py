"""Sweeps that measure only the pairs that teach most, retraining between rounds."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.measurements import Normalized
from kernel_pipeline.data.merge import RESULT_COLUMNS, merge
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.normalize import normalize_file
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Measurement, Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.pipeline.sweeps.sweep import Swept, may_run, open_sweep
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.store.normalized import read_normalized
from kernel_pipeline.training.acquisition import next_pairs, round_ends


@dataclass(frozen=True)
class Pool:
    """The pairs to choose from."""

    subject: BenchmarkTarget
    device: Device
    works: Sequence[ProblemSpec]
    kernels: Sequence[str]

    def choose(
        self, count: int, journal: Journal | None = None, toolchain: str | None = None
    ) -> list[Task]:
        """The next pairs, given the workspace's drops and the sweep so far.

        With a `toolchain`, drops of another are left out: the sweep is about to replace them.
        """
        workspace, op = self.subject.family.workspace, OPS[self.subject.op_type]
        key, outline = next(self._outline().by_key())
        inputs = all_inputs(workspace).get(str(key))
        earlier = [
            drop for drop in (inputs.drops if inputs else []) if toolchain in (None, drop.toolchain)
        ]
        drops = [read_normalized(workspace, str(key), d.id, RESULT_COLUMNS) for d in earlier]
        if journal and journal.rows():
            drops.append(self._read(journal.path, toolchain))
        data = merge(key, self.device, [outline, *drops])
        data = data.with_pairs((data.pairs["drop"] > 0).to_numpy())
        problems = data.problems.index.get_indexer(
            [problem_id(work.fields, op) for work in self.works]
        )
        works = dict(zip(problems.tolist(), self.works, strict=True))
        names = {
            k: name
            for k, name in zip(data.find_kernels(self.kernels).tolist(), self.kernels, strict=True)
            if k >= 0
        }
        p, k = next_pairs(
            data,
            np.array(sorted(works)),
            np.array(sorted(names)),
            count,
            workspace.settings.training,
        )
        return [
            (works[problem], [names[each] for each in k[p == problem]]) for problem in np.unique(p)
        ]

    def _outline(self) -> Normalized:
        """Every problem and kernel once, with no timing, so that all of them get a position."""
        with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
            sheet = Journal(Path(folder) / "outline.csv", list(self.works[0].fields))
            sheet.resume()
            for work in self.works:
                kernels = self.kernels if work is self.works[0] else self.kernels[:1]
                sheet.append(work, kernels, [Measurement()] * len(kernels))
            return self._read(sheet.path, None)

    def _read(self, path: Path, toolchain: str | None) -> Normalized:
        source = Source(device=self.device.name, toolchain=toolchain)
        return normalize_file(path, source, self.subject.family.workspace.settings)


def budget_sweep(pool: Pool, cards: list[LocalDevice], budget: int, observer: Observer) -> Swept:
    allowed = may_run(pool.subject, pool.works, observer)
    pool = replace(pool, works=list(compress(pool.works, allowed)))
    with open_sweep(pool.subject, cards, (pool.works, pool.kernels, budget), observer) as run:
        for end in round_ends(budget):
            if (count := end - len(run.journal.resume())) > 0:
                run.measure(pool.choose(count, run.journal, run.source().toolchain))
        return run.finish()
