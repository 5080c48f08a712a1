"""How long work tells of its progress and its warnings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from kernel_pipeline.common.text import out_of

Warn = Callable[[str], None]
Item = TypeVar("Item")


class Work(NamedTuple):
    doing: str
    unit: str = ""
    """What its steps are, such as `problem`. Work that cannot be counted has none."""
    is_even: bool = True
    """Its steps take about as long as each other, so the time that remains can be estimated."""

    def describe(self, done: int, total: int) -> str:
        return f"{self.doing}: {out_of(done, total, self.unit)}" if self.unit else self.doing


@dataclass(frozen=True)
class Observer:
    """Where long work tells of itself."""

    warn: Warn = lambda _: None
    progress: Callable[[Work, int, int], None] = lambda *_: None
    """It is told how many steps are done, of how many. The work ends when all are."""

    @contextmanager
    def counting(self, work: Work) -> Iterator[Callable[[int, int], None]]:
        """Yields a function that takes the work's counts. Work that is given up is ended too."""
        try:
            yield partial(self.progress, work)
        except BaseException:
            self.progress(work, 0, 0)
            raise

    @contextmanager
    def doing(self, text: str) -> Iterator[None]:
        """Tells of work that has no steps to count, for as long as the block lasts."""
        with self.counting(Work(text)) as count:
            count(0, 1)
            yield
            count(1, 1)

    def following(self, work: Work, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Yields the items, and counts each as a step once the caller has dealt with it."""
        with self.counting(work) as count:
            count(0, total)
            for done, item in enumerate(items, 1):
                yield item
                count(done, total)


SILENT = Observer()
