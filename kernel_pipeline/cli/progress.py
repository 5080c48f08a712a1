"""Shows what long work is doing and what is left: in place on a terminal, and as lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kernel_pipeline.cli.terminal import erasers, screen_lock, tell, warn
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.text import for_terminal

if TYPE_CHECKING:
    from rich.live import Live

_TICK_SECONDS = 0.5
_LOG_SECONDS = 5
_MAX_LOG_SECONDS = 30  # between a log's lines, once the work has taken a minute


@dataclass
class _Task:
    work: Work
    completed: int = 0
    total: int = 1
    started: float = field(default_factory=time.monotonic)
    last_step: float = 0

    def describe(self) -> str:
        elapsed = time.monotonic() - self.started
        remaining = 0.0
        if self.completed and self.work.is_even:
            remaining = (self.last_step - self.started) * self.total / self.completed - elapsed
        when = (
            f"about {_duration(remaining)} remaining"
            if remaining >= 1
            else f"{_duration(elapsed)} so far"
        )
        return f"{self.work.describe(self.completed, self.total)}, {when}"


class _Display:
    """The work under way. A thread keeps it current, since one step may take minutes."""

    def __init__(self) -> None:
        self._tasks: dict[Work, _Task] = {}
        self._is_terminal = sys.stderr.isatty()
        self._live: Live | None = None
        self._started = self._logged = time.monotonic()

    def advance(self, work: Work, completed: int, total: int) -> None:
        with screen_lock:
            task = self._tasks.setdefault(work, _Task(work))
            task.completed, task.total, task.last_step = completed, total, time.monotonic()
            if completed >= total:
                del self._tasks[work]
                self.clear()

    def refresh_until(self, ended: threading.Event) -> None:
        while not ended.wait(_TICK_SECONDS):
            with screen_lock:
                if self._tasks and self._is_terminal:
                    self._draw()
                elif self._tasks:
                    self._log()

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _draw(self) -> None:
        # rich is slow to import, and most commands end before anything is drawn.
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        line = Text(for_terminal(self._line()), no_wrap=True, overflow="ellipsis")
        self._live.update(line, refresh=True)

    def _line(self) -> str:
        """Describes the outermost work that has several steps, since it tells most of the end."""
        *outer, innermost = self._tasks.values()
        return next((task for task in outer if task.total > 1), innermost).describe()

    def _log(self) -> None:
        now = time.monotonic()
        wait = min(max(_LOG_SECONDS, (now - self._started) / 2), _MAX_LOG_SECONDS)
        if now - self._logged >= wait:
            self._logged = now
            tell(self._line())


@contextmanager
def observing(doing: str = "") -> Iterator[Observer]:
    """Yields an observer that shows progress and warnings. `doing` names the overall work."""
    display = _Display()
    ended = threading.Event()
    clock = threading.Thread(target=display.refresh_until, args=[ended], daemon=True)
    erasers.append(display.clear)
    clock.start()
    observer = Observer(warn, display.advance)
    try:
        with observer.doing(doing) if doing else nullcontext():
            yield observer
    finally:
        ended.set()
        clock.join()
        erasers.remove(display.clear)
        display.clear()


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
