"""One family on the cards of one device: builds what some problems need, then measures them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import TypeVar

from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.bench import Measurement
from kernel_pipeline.measure.messages import DeviceInfo, ProblemSpec

Task = tuple[ProblemSpec, Sequence[str]]
"""A problem, and the kernels to run on it."""
Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(ABC):
    """One card, held by this process alone."""

    card: DeviceInfo
    method: str

    @abstractmethod
    def measure(
        self, work: ProblemSpec, kernels: Sequence[str], timing: TimingSettings
    ) -> list[Measurement]:
        """Times the kernels in turns. A kernel that is listed twice is timed twice."""


def spread_over(
    sessions: Sequence[Runner], job: Callable[[Runner, Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Each item goes to the next free card. Results come as they are ready."""
    if len(sessions) == 1:
        yield from (job(sessions[0], item) for item in items)
        return
    free: SimpleQueue[Runner] = SimpleQueue()
    for session in sessions:
        free.put(session)

    def on_a_free_card(item: Item) -> Result:
        session = free.get()
        try:
            return job(session, item)
        finally:
            free.put(session)

    pool = ThreadPoolExecutor(len(sessions))
    try:
        for done in as_completed([pool.submit(on_a_free_card, item) for item in items]):
            yield done.result()
    finally:
        pool.shutdown(cancel_futures=True)
