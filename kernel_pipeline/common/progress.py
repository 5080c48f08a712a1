"""Progress and warning callbacks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from kernel_pipeline.runtime.plurals import out_of

Warn = Callable[[str], None]
Item = TypeVar("Item")


class Work(NamedTuple):
    """A task that reports its progress."""

    doing: str
    unit: str = ""
    """The name of a step, such as `problem`. Empty for work that cannot be counted."""
    is_even: bool = True
    """Whether the steps take about equally long, so that the remaining time can be estimated."""

    def describe(self, completed: int, total: int) -> str:
        return f"{self.doing}: {out_of(completed, total, self.unit)}" if self.unit else self.doing


@dataclass(frozen=True)
class Observer:
    """The callbacks through which long work reports warnings and progress."""

    warn: Warn = lambda _: None
    progress: Callable[[Work, int, int], None] = lambda *_: None
    """Takes the work, its completed steps and its total. The work ends when the two are equal."""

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
        """Reports work that has no steps to count, for as long as the block lasts."""
        with self.counting(Work(text)) as count:
            count(0, 1)
            yield
            count(1, 1)

    def following(self, work: Work, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Yields the items, and counts each as a step once the caller has dealt with it."""
        with self.counting(work) as count:
            count(0, total)
            for completed, item in enumerate(items, 1):
                yield item
                count(completed, total)


SILENT = Observer()
