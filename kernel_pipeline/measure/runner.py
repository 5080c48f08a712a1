"""The interface through which sweeps and validations time kernels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from queue import SimpleQueue
from statistics import median
from typing import TypeVar

import numpy as np

from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.messages import DeviceInfo, Failure, ProblemSpec
from kernel_pipeline.measure.process import ContextThreadPool
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.values import Value

_LAUNCHES_PER_ROUND = 3
_OUT_OF_MEMORY = re.compile("(?i)out.?of.?memory")  # each driver spells it differently


@dataclass(frozen=True)
class Kernel:
    """One configuration of a family. Kernels of one name are equal."""

    name: str
    identity: str = field(compare=False)
    """A spelling that all of the kernel's names share."""
    key: dict[str, str] = field(compare=False)
    """The parts of its model key, but for the device."""
    parameters: dict[str, Value] = field(compare=False)

    @classmethod
    def named(cls, name: str) -> "Kernel":
        """Reads a name that comes from a user or from a stored model."""
        parsed = parse_name(name)
        return cls(name, parsed.identity, parsed.key, parsed.parameters)


Task = tuple[ProblemSpec, Sequence[Kernel]]
"""A problem, and the kernels to run on it."""
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    samples_ms: list[float] = field(default_factory=list)
    failure: Failure | None = None
    registers: int | None = None
    spills: int | None = None
    is_checked: bool = False
    """Whether the output was compared with a reference, and was right."""

    @property
    def latency_ms(self) -> float | None:
        return median(self.samples_ms) if self.samples_ms else None


class NotPrepared(PipelineError):
    """The problem's operands could not be set up. That is no kernel's fault."""


class Runner(ABC):
    """Times kernels on one card, which this process alone holds."""

    card: DeviceInfo
    method: str
    checks_outputs = True

    @abstractmethod
    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        """Times the kernels in turns. A kernel that is listed twice is timed twice."""


def time_those_that_run(
    time: Callable[[list[int]], list[list[float]]], turns: list[int]
) -> dict[int, Measurement]:
    """Times kernels together, by their turns. `time` raises Failure if any of them fails."""
    if not turns:
        return {}
    try:
        return {
            turn: Measurement(samples) for turn, samples in zip(turns, time(turns), strict=True)
        }
    except Failure as failure:
        if len(turns) == 1:
            return dict.fromkeys(turns, Measurement(failure=failure))
    # One of them failed after passing its check. Find it, then time the rest in turns.
    alone = {turn: time_those_that_run(time, [turn])[turn] for turn in turns}
    rest = [turn for turn in turns if not alone[turn].failure]
    return alone | (time_those_that_run(time, rest) if len(rest) < len(turns) else {})


def shuffled_turns(count: int, timing: TimingSettings) -> list[int]:
    """Orders the runs of a tool that repeats a kernel itself, and so needs fewer rounds."""
    shuffle = np.random.default_rng(0).permutation
    rounds = max(1, timing.min_repeats // _LAUNCHES_PER_ROUND)
    return [int(position) for _ in range(rounds) for position in shuffle(count)]


def is_out_of_memory(failure: Failure) -> bool:
    return failure.kind == "launch" and bool(_OUT_OF_MEMORY.search(failure.detail))


def map_on_runners(
    runners: Sequence[Runner], job: Callable[[Runner, Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Hands each item to the next free runner, and yields the results as they are ready."""
    if len(runners) == 1:
        yield from (job(runners[0], item) for item in items)
        return
    free: SimpleQueue[Runner] = SimpleQueue()
    for runner in runners:
        free.put(runner)

    def on_a_free_runner(item: Item) -> Result:
        runner = free.get()
        try:
            return job(runner, item)
        finally:
            free.put(runner)

    pool = ContextThreadPool(len(runners))
    try:
        for future in as_completed([pool.submit(on_a_free_runner, item) for item in items]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
