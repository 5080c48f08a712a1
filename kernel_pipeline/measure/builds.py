"""The build cache. A build is known by its source, target, toolchain and options together."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from kernel_pipeline.common.cores import usable_cores
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.measure.messages import Failure, LaunchStep
from kernel_pipeline.measure.process import ContextThreadPool, WorkerProcess, check_deadline
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest

OUTPUT = "\0"
"""Stands for the build's path in a command, until that is known. No argument can hold it."""
COMMAND_BUILDER = "kernel_pipeline.measure.families.command_builder"
BUILDING = Work("building", "kernel")


class BuildSpec(msgspec.Struct, frozen=True):
    """All that decides one binary."""

    label: str
    builder: str
    """The module that compiles it, in a child process."""
    suffix: str
    inputs_digest: str
    """Covers the sources and the toolchain."""
    options: dict[str, Any]

    @property
    def file_name(self) -> str:
        return f"{self.label}.{digest(self.inputs_digest, self.options)}{self.suffix}"


class BuildRequest(msgspec.Struct, tag=True):
    options: dict[str, Any]
    output: str


class Knobs(msgspec.Struct, tag=True):
    """Asks a builder for the settings that its compiler takes from the environment."""


class BuildCache:
    """Several threads may ask for builds at once. Together they use each core once."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._seconds = seconds
        self._known: dict[str, LaunchStep | Failure] = {}
        self._cores = threading.Semaphore(usable_cores())
        self._building: dict[str, threading.Lock] = {}
        self._idle: defaultdict[str, list[WorkerProcess]] = defaultdict(list)
        self._keepers = 0
        self._lock = threading.Lock()

    @contextmanager
    def keeping_builders(self) -> Iterator[None]:
        """Keeps the builders' processes between builds, since one may take a second to start."""
        with self._lock:
            self._keepers += 1
        try:
            yield
        finally:
            with self._lock:
                self._keepers -= 1
                while self._idle and not self._keepers:
                    for builder in self._idle.popitem()[1]:
                        builder.close()

    def step(self, build: BuildSpec) -> LaunchStep:
        """Returns the launch of a build that `ensure` got, less its grid and leading arguments."""
        result = self._known[build.file_name]
        if isinstance(result, Failure):
            raise result.with_traceback(None)
        return result

    def ensure(self, builds: Iterable[BuildSpec], observer: Observer) -> None:
        """Builds what the cache lacks, on every core. A failure is kept only for this run."""
        wanted = {build.file_name: build for build in builds}
        missing = [wanted[name] for name in wanted if not (name in self._known or self._load(name))]
        with self.keeping_builders():
            pool = ContextThreadPool(usable_cores())
            try:
                built = pool.map(self._build_once, missing)
                list(observer.following(BUILDING, built, len(missing)))
            finally:
                pool.shutdown(cancel_futures=True)

    def discard(self, builds: Iterable[BuildSpec]) -> None:
        for build in builds:
            (self._folder / f"{build.file_name}.json").unlink(missing_ok=True)

    def _load(self, name: str) -> bool:
        binary = self._folder / name
        try:
            launch = msgspec.json.decode(binary.with_name(f"{name}.json").read_bytes())
            step = msgspec.convert({**launch, "binary": str(binary)}, LaunchStep)
            os.utime(binary)  # marks it as in use
        except (OSError, msgspec.MsgspecError):
            return False
        self._known[name] = step
        return True

    def _build_once(self, build: BuildSpec) -> None:
        with self._building.setdefault(build.file_name, threading.Lock()), self._cores:
            if build.file_name in self._known:
                return
            check_deadline()
            with self._lock:
                idle = self._idle[build.builder]
                builder = idle.pop() if idle else WorkerProcess(build.builder)
            try:
                self._build(build, builder)
            finally:
                idle.append(builder)

    def _build(self, build: BuildSpec, builder: WorkerProcess) -> None:
        name = build.file_name
        shutil.rmtree(self._folder / name, ignore_errors=True)  # a folder with no record
        try:
            with atomic(self._folder / name) as draft:
                launch = builder.ask(BuildRequest(build.options, str(draft)), self._seconds)
        except Failure as failure:
            self._known[name] = Failure("build", failure.detail)
            return
        write_text(self._folder / f"{name}.json", msgspec.json.encode(launch).decode())
        self._known[name] = msgspec.convert(
            {**launch, "binary": str(self._folder / name)}, LaunchStep
        )
