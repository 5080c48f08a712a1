"""The two files to which every tuning process appends: its winners, and its timings.

A line is written as soon as a key is tuned, so a killed program loses nothing. The pipeline later
turns the timings into drops.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from ..code_hash import KernelOrigin
from ..errors import PipelineError
from ..values import Value
from .kernel_call import KernelTarget

_LOCK_SECONDS = 10
_POLL_SECONDS = 0.002


class Winner(NamedTuple):
    config: str
    """A digest of its parameters."""
    bucket: tuple[int, ...]
    """The sizes of the call on which it was chosen."""
    is_timed: bool


@dataclass(frozen=True)
class TuningResult:
    """What was timed on one problem."""

    time: float
    target: KernelTarget
    origin: KernelOrigin
    toolchain: str
    problem: dict[str, Value]
    by_position: dict[str, Value]
    """The problem with unnamed keys, as in Triton's cache."""
    timings: list[tuple[dict[str, Value], float]]
    """Each configuration's parameters, and its time in ms, which is infinite for a failure."""
    absent: str | None
    """The sidecar's `absent`: what it means that a configuration was not timed."""


class Journal:
    def __init__(self, workspace: Path) -> None:
        self._folder = workspace / "autotune"
        self._lock = workspace / "locks" / "autotune-journal.lock"
        self._winners = self._folder / "winners.txt"
        self._timings = self._folder / "timings.jsonl"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. It gives up in the end, since the holder may be suspended."""
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + _LOCK_SECONDS
        with self._lock.open("a") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise PipelineError(f"another process holds {self._lock}")
                time.sleep(_POLL_SECONDS)
            try:
                yield
            finally:  # closing is not enough: a child that was forked meanwhile shares the lock
                fcntl.flock(file, fcntl.LOCK_UN)

    @property
    def has_winners(self) -> bool:
        return self._winners.exists()

    def winners(self, key: str) -> list[Winner]:
        """Lists a key's winners, newest first."""
        if not self.has_winners:
            return []
        line = rf"{key} ([0-9a-f]+) sizes((?: [0-9]+)*) (timed|picked)"
        return [
            Winner(config, tuple(map(int, bucket.split())), how == "timed")
            for config, bucket, how in re.findall(line, self._winners.read_text("latin-1"))[::-1]
        ]

    def add_winner(self, key: str, winner: Winner) -> None:
        """Hold the lock."""
        words = [key, winner.config, "sizes", *map(str, winner.bucket)]
        _append(self._winners, " ".join([*words, "timed" if winner.is_timed else "picked"]))

    def add_timings(self, result: TuningResult) -> None:
        with self.locked():
            _append(self._timings, json.dumps(asdict(result)))

    @property
    def has_timings(self) -> bool:
        return any(self._folder.glob("timings*.jsonl"))

    def take_timings(self) -> list[Path]:
        """Moves the timings out of the writers' way, and lists all files of them, oldest first."""
        with self.locked(), suppress(FileNotFoundError):
            self._timings.rename(self._folder / f"timings-{time.time_ns()}.jsonl")
        return sorted(self._folder.glob("timings-*.jsonl"))


def _append(path: Path, line: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        # The break comes first, so that a line which a kill cut short spoils no other.
        file.write((os.linesep + line).encode())
