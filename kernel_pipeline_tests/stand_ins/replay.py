"""Runs a sweep on recorded timings, to test a strategy."""

from collections.abc import Sequence

import numpy as np

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings, TimingSettings
from kernel_pipeline.measure.messages import DeviceInfo, Failure, ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Measurement, Runner
from kernel_pipeline.pipeline.sweeps.budget import SearchSpace
from kernel_pipeline.pipeline.sweeps.journal import Pair, PairResult
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.warm_start import RelatedVersion


class ReplayRunner(Runner):
    card = DeviceInfo("replay", 0, "recorded timings", "", 0, 0, 0, "", "")
    method = "replayed from recorded timings; nothing was run"

    def __init__(self, recorded: TrainingSet) -> None:
        self._recorded = recorded
        self.seen = np.zeros(len(recorded.pairs), bool)
        """Marks the recorded pairs that were asked for."""

    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        data = self._recorded
        p = data.problems.index.get_indexer([problem_id(problem.fields, problem.op)])
        rows = data.find_pairs(p, data.find_kernels(kernel.name for kernel in kernels))
        self.seen[rows[rows >= 0]] = True
        untimed = Failure("unsupported", "no timing was recorded")
        return [
            Measurement([float(data.pairs["latency_ms"].iloc[row])])
            if row >= 0 and data.works[row]
            else Measurement(failure=untimed)
            for row in rows
        ]


def replay_budget_sweep(
    recorded: TrainingSet,
    among: np.ndarray,
    budget: int,
    settings: Settings,
    related: RelatedVersion | None = None,
) -> np.ndarray:
    """Marks the pairs that a budget sweep measures. `among` marks the problems that it may take."""
    key = recorded.about.key
    problems = [ProblemSpec.of(key, row) for row in recorded.problems[among].to_dict("records")]
    kernels = [Kernel.named(name) for name in recorded.kernels.index]
    runner = ReplayRunner(recorded)
    timing = settings.validation.sweep_timing
    nothing = recorded.with_pairs(runner.seen)
    space = SearchSpace(nothing, problems, kernels, settings.training, related)
    results: dict[Pair, PairResult] = {}
    for tasks in space.rounds(budget, results, Observer()):
        for problem, chosen in tasks:
            pairs = (Pair(problem.values, kernel.name) for kernel in chosen)
            measurements = runner.measure(problem, chosen, timing)
            results.update(zip(pairs, map(PairResult.of, measurements), strict=True))
    return runner.seen
