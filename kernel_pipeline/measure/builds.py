"""The build cache. A build is known by its source, target, toolchain and options together."""

import os
import shutil
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from kernel_pipeline.common.cores import usable_cores
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.measure.messages import Failure, LaunchStep
from kernel_pipeline.measure.process import WorkerProcess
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
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder = folder
        self._seconds = seconds
        self._known: dict[str, LaunchStep | Failure] = {}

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
        builders: dict[tuple[int, str], WorkerProcess] = {}

        def on_this_threads_builder(build: BuildSpec) -> None:
            owner = (threading.get_ident(), build.builder)
            self._build(build, builders.setdefault(owner, WorkerProcess(build.builder)))

        pool = ThreadPoolExecutor(usable_cores())
        try:
            built = pool.map(on_this_threads_builder, missing)
            list(observer.following(BUILDING, built, len(missing)))
        finally:
            pool.shutdown(cancel_futures=True)
            for builder in builders.values():
                builder.close()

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
