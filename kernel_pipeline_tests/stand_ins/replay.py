"""Runs a search on recorded timings, with one round being built while the next is chosen."""

import math
from collections import deque

import numpy as np

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.spaces import Space
from kernel_pipeline.pipeline.sweeps.journal import Pair, PairResult
from kernel_pipeline.pipeline.sweeps.known import Observations
from kernel_pipeline.pipeline.sweeps.search import Limits, Search
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.timings.frames import kernel_table
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.warm_start import RelatedVersion


def replay_search(
    recorded: TrainingSet,
    among: np.ndarray,
    limits: Limits,
    settings: Settings,
    related: RelatedVersion | None = None,
    *,
    rounds_ahead: float = 2,
    cores: int = 2,
) -> np.ndarray:
    """Lists the rows that a search measures, in order. `among` marks the problems for it."""
    key = recorded.about.key
    problems = [ProblemSpec.of(key, row) for row in recorded.problems[among].to_dict("records")]
    table = kernel_table(recorded.kernels)
    columns = {name: column for column, name in enumerate(table.names)}
    kernels = [
        Kernel(name, Kernel.named(name).identity, {}, table.parameters(column))
        for name, column in columns.items()
    ]
    space = Space(kernels)
    nothing = recorded.with_pairs(np.zeros(len(recorded.pairs), bool)).without_kernels(table.names)
    seen = Observations(nothing, problems, space)
    search = Search(seen, limits, settings.training, related, cores)
    ms = recorded.pairs["latency_ms"].to_numpy()
    results: dict[Pair, PairResult] = {}
    measured = []
    building = deque()
    while True:
        while len(building) < rounds_ahead and (tasks := search.next_round(results)):
            building.append(tasks)
        if not building:
            return np.array(measured, int)
        for problem, chosen in building.popleft():
            p = recorded.problems.index.get_indexer([problem_id(problem.fields, problem.op)])
            rows = recorded.find_pairs(p, np.array([columns[kernel.name] for kernel in chosen]))
            measured += rows[rows >= 0].tolist()
            for kernel, row in zip(chosen, rows, strict=True):
                result = PairResult(ms[row] if row >= 0 else math.inf)
                results[Pair(problem.values, kernel.name)] = result


def replay_budget_sweep(
    recorded: TrainingSet,
    among: np.ndarray,
    budget: int,
    settings: Settings,
    related: RelatedVersion | None = None,
    rounds_ahead: float = 2,
) -> np.ndarray:
    """Marks the pairs that `sweep --budget` measures."""
    limits = Limits(pairs=int(budget))
    rows = replay_search(recorded, among, limits, settings, related, rounds_ahead=rounds_ahead)
    return np.isin(np.arange(len(recorded.pairs)), rows)
