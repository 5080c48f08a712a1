"""Compiles a kernel's configurations side by side, before any is timed.

A fifth of Triton's compiler holds the GIL, so threads gain fivefold at most. Forked processes
compile into Triton's disk cache instead, and this process then loads from there. They touch no
device and run none of the caller's hooks. Whatever they leave undone is compiled at its launch, as
under Triton, which also gives the caller the true error.
"""

import gc
import hashlib
import os
import select
import signal
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing, suppress
from contextvars import copy_context
from typing import Any, NoReturn

import triton
from triton.runtime.autotuner import Heuristics
from triton.runtime.cache import get_cache_manager

from .faults import ignoring_faults

Job = Callable[[], Any]
_NUMBER = struct.Struct("H")
_MOST_JOBS = select.PIPE_BUF // _NUMBER.size  # so many fit any pipe before it is read
_MOST_WORKERS = 32
_STALL_SECONDS = 120  # a fork copies the locks that other threads hold, and so may hang


class _JobList(Executor):
    """Only gathers what Triton submits."""

    def __init__(self) -> None:
        self.jobs: list[tuple[Job, Future[Any]]] = []

    def submit(self, job: Job) -> "Future[Any]":  # type: ignore[override]
        self.jobs.append((job, Future()))
        return self.jobs[-1][1]


def precompile(
    tuner: Any, configs: Sequence[Any], args: Any, kwargs: Any, cores: int | None
) -> None:
    """Compiles and loads what it can, with no launch."""
    kernel = tuner.fn
    while type(kernel) is Heuristics:
        kernel = kernel.fn
    workers = _worker_count(cores)
    # Another kind of wrapper might launch all the same.
    if not isinstance(kernel, triton.JITFunction) or triton.knobs.compilation.always_compile:
        return
    if min(workers, len(configs)) > 1:
        with ignoring_faults():
            # In a copy, since Triton leaves its mode switched on if it is interrupted.
            copy_context().run(_compile, tuner, configs, args, kwargs, workers)


def _worker_count(cores: int | None) -> int:
    usable = len(os.sched_getaffinity(0))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = (cores or usable) // max(int(ranks) if ranks.isdecimal() else 1, 1)
    return min(share, usable, _MOST_WORKERS)


def _compile(tuner: Any, configs: Sequence[Any], args: Any, kwargs: Any, workers: int) -> None:
    listed = _JobList()
    arguments = tuner.nargs | kwargs
    has_descriptors = any(hasattr(value, "block_shape") for value in arguments.values())
    with triton.AsyncCompileMode(listed, ignore_errors=True):
        try:
            # The fewer warps share a tile, the longer its code is. The longest jobs go first.
            for config in sorted(configs, key=lambda config: config.num_warps or 0):
                if config.pre_hook and has_descriptors:  # it sets their types
                    config.pre_hook(arguments | config.all_kwargs())
                with ignoring_faults():
                    tuner.fn.run(*args, **kwargs | {"warmup": True}, **config.all_kwargs())
            name = tuner.base_fn.__name__
            cold = []
            for job, future in listed.jobs:
                if _is_on_disk(future, name):
                    _load(job, future)
                else:
                    cold.append((job, future))
            if len(cold) > 1:
                with closing(_in_forks([job for job, _ in cold[:_MOST_JOBS]], workers)) as done:
                    for number in done:
                        _load(*cold[number])
        finally:
            for _, future in listed.jobs:
                if not future.done():
                    future.set_exception(RuntimeError("it is compiled at its launch"))


def _is_on_disk(future: Any, name: str) -> bool:
    """Looks where Triton's `compile` will. A wrong answer would cost time, and nothing else."""
    cache = get_cache_manager(hashlib.sha256(future._key.encode()).hexdigest())
    return bool(cache.get_group(f"{name[:150]}.json"))


def _load(job: Job, future: "Future[Any]") -> None:
    with ignoring_faults():
        future.set_result(kernel := job())
        # This builds its launcher, in about the time of a compile, while the workers go on.
        _ = kernel.run


def _in_forks(jobs: Sequence[Job], workers: int) -> Any:
    """Yields the number of each job that succeeds, as it does."""
    driver = triton.runtime.driver.active
    answers = {"target": driver.get_current_target(), "device": driver.get_current_device()}
    queue, filling = os.pipe()
    done, reporting = os.pipe()
    with os.fdopen(queue, "rb", 0), os.fdopen(done, "rb", 0) as reports:
        with os.fdopen(filling, "wb") as file:
            file.write(b"".join(map(_NUMBER.pack, range(len(jobs)))))
        with os.fdopen(reporting, "wb", 0), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")  # Python's and JAX's, of their threads
            if not (leader := os.fork()):
                _work(jobs, min(workers, len(jobs)), answers, (queue, done, reporting))
        try:
            yield from _numbers(reports)
        finally:
            for kill in (os.killpg, os.kill):  # it may not have made its group yet
                with suppress(OSError):
                    kill(leader, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(leader, 0)


def _numbers(reports: Any) -> Iterator[int]:
    poll = select.poll()
    poll.register(reports, select.POLLIN)
    while poll.poll(1000 * _STALL_SECONDS) and (report := reports.read(_NUMBER.size)):
        yield _NUMBER.unpack(report)[0]


def _work(
    jobs: Sequence[Job], workers: int, answers: dict[str, Any], pipes: tuple[int, int, int]
) -> NoReturn:
    """Becomes `workers` processes, which do jobs until none is left."""
    try:
        queue, done, reporting = pipes
        gc.disable()  # to free one of the program's tensors would call the driver
        os.setpgid(0, 0)
        os.close(done)
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):  # what the program has buffered must not be written twice
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        # A kernel may ask for its target as it compiles, and a GPU's driver survives no fork.
        driver = triton.runtime.driver.active
        driver.get_current_target = lambda: answers["target"]
        driver.get_current_device = lambda: answers["device"]
        children = []
        # By halves, since to fork a large process takes a while.
        while workers > 1:
            half = workers // 2
            if child := os.fork():
                children.append(child)
                workers -= half
            else:
                children, workers = [], half
        while ticket := os.read(queue, _NUMBER.size):
            try:
                jobs[_NUMBER.unpack(ticket)[0]]()
            except Exception:
                continue
            os.write(reporting, ticket)
        for child in children:
            os.waitpid(child, 0)
    finally:
        os._exit(0)
