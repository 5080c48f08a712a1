"""Spreads work over the machine's cores. No result may depend on how many there are."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.runtime.errors import PipelineError

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES_VARIABLE = "KERNEL_PIPELINE_CORES"
_IDLE_SECONDS = 20
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_POLL_SECONDS = 0.1
import_lock = threading.Lock()
"""For an import on a thread. A package with circular imports breaks if two threads load it."""
_pool_lock = threading.Lock()
_to_parent: Any = None


def usable_cores() -> int:
    """Counts the cores that this process may use, within its affinity and its container's quota."""
    from joblib.externals import loky

    return int(loky.cpu_count())


def core_count() -> int:
    """Counts the cores to train on: all that are usable, unless the environment gives a number."""
    if not (setting := os.environ.get(CORES_VARIABLE)):
        return usable_cores()
    if not (setting.isascii() and setting.isdigit() and int(setting)):
        raise PipelineError(f"{CORES_VARIABLE} must be a whole number from 1, not {setting!r}")
    return int(setting)


def can_start_workers() -> bool:
    """Returns whether other processes would help. A worker of a `multiprocessing` pool has none."""
    return core_count() > 1 and not multiprocessing.current_process().daemon


def one_blas_thread() -> AbstractContextManager[object]:
    """Keeps BLAS to one thread, since the order of its sums would depend on the cores."""
    limit: AbstractContextManager[object] = _libraries(len(sys.modules)).limit(
        limits=1, user_api="blas"
    )
    return limit


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> "ThreadpoolController":
    """Finds the loaded libraries. That is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
) -> Iterator[Result]:
    """Maps in order, on a thread for each core, or `most`. It suits work that frees the GIL."""
    count = min(core_count(), most or core_count())
    if count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items)


def in_worker(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function in one of the processes that all threads share, and waits for it."""
    with import_lock:
        from joblib.externals import loky

    with _reporting_killed_workers():
        with _pool_lock:
            pool = loky.get_reusable_executor(
                core_count(),
                timeout=_IDLE_SECONDS,
                initializer=_start_worker,
                initargs=(os.getpid(), None),
                env=_ONE_THREAD,
            )
            future = pool.submit(function, *arguments)
        result: Result = future.result()
    return result


class Workers:
    """Processes that divide the cores among them, and report to this one's observer."""

    def __init__(self, count: int) -> None:
        from joblib.externals import loky

        self.count = count
        self._messages = loky.backend.get_context().SimpleQueue()
        # Work is uneven, so on a large machine the longest piece may use what the rest leave.
        share = max(-(-core_count() // count), core_count() // 4)
        self._pool = loky.ProcessPoolExecutor(
            count,
            initializer=_start_worker,
            initargs=(os.getpid(), self._messages),
            env=_ONE_THREAD | {CORES_VARIABLE: str(share)},
        )

    def as_completed(
        self,
        function: Callable[[Item, Observer], Result],
        items: Iterable[Item],
        observer: Observer,
    ) -> Iterator[tuple[Item, Result]]:
        """Yields each item with its result, as soon as that is done. Any error stops the rest."""
        forwarding = Observer(
            partial(_send_to_parent, "warn"), partial(_send_to_parent, "progress")
        )
        try:
            with _reporting_killed_workers():
                pending = {self._pool.submit(function, item, forwarding): item for item in items}
                while pending:
                    finished, _ = wait(pending, _POLL_SECONDS)
                    while not self._messages.empty():
                        name, arguments = self._messages.get()
                        getattr(observer, name)(*arguments)
                    for future in finished:
                        yield pending.pop(future), future.result()
        except BaseException:
            self._pool.shutdown(kill_workers=True)
            raise

    def close(self) -> None:
        self._pool.shutdown()


@contextmanager
def _reporting_killed_workers() -> Iterator[None]:
    from joblib.externals import loky

    try:
        yield
    except loky.process_executor.TerminatedWorkerError:
        raise PipelineError(
            "a worker process was killed, perhaps for lack of memory. Try again, with fewer cores"
            f" in {CORES_VARIABLE}"
        ) from None


def _send_to_parent(name: str, *arguments: object) -> None:
    _to_parent.put((name, arguments))


def _start_worker(parent: int, messages: Any) -> None:
    """Makes a worker leave Ctrl-C to its parent, and end with it, even if that is killed."""
    global _to_parent
    _to_parent = messages

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    gc.set_threshold(100_000)  # as the command line does
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
