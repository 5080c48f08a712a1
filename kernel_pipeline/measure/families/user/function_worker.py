"""The process that imports a family's Python function, and launches and times what it returns."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_pipeline.measure.backends import load_backend
from kernel_pipeline.measure.backends.base import Call
from kernel_pipeline.measure.device_worker import Clock, time_in_turns
from kernel_pipeline.measure.messages import (
    Failure,
    FailureKind,
    LoadFunction,
    TimeFunction,
    TryFunction,
)
from kernel_pipeline.measure.process import serve

Request = LoadFunction | TryFunction | TimeFunction
# By name, since none of the libraries that raise them is ours to import.
_KINDS: dict[str, FailureKind] = {
    "NotImplementedError": "unsupported",
    "OutOfResources": "unsupported",
    "CompileTimeAssertionFailure": "unsupported",
    "CompilationError": "build",
    "PTXASError": "build",
    "CompileException": "build",
    "MemoryError": "launch",
    "OutOfMemoryError": "launch",
}


class FunctionWorker:
    def handle(self, request: Request) -> object:
        match request:
            case LoadFunction():
                self._load = request
                with _failing_as("build"):
                    self._function = _imported(Path(request.file), request.function)
                return None
            case TryFunction():
                return self._try(request)
            case TimeFunction():
                launches = [
                    self._set_up(request.problem, parameters)[0]
                    for parameters in request.parameters
                ]
                with _failing_as("launch"):
                    self._clock(launches)  # each loads its code now, and not while it is timed
                    return time_in_turns(self._clock, launches, request.timing)

    def _try(self, request: TryFunction) -> bool:
        """Launches a kernel once, and returns whether there was a check of its output."""
        launch, check = self._set_up(request.problem, request.parameters)
        with _failing_as("launch"):
            self._clock([launch])
        if check is None:
            return False
        with _failing_as("launch", AssertionError="wrong result"):
            # A check that asserts returns nothing.
            if (answer := check()) is not None and not answer:
                raise Failure("wrong result", "the family's check returned False")
        return True

    def _set_up(self, problem: dict[str, Any], parameters: dict[str, Any]) -> tuple[Call, Any]:
        with _failing_as("build"):
            returned = self._function(dict(problem), dict(parameters))
        match returned:
            case (launch, check) if callable(launch) and (check is None or callable(check)):
                return launch, check
        raise Failure("garbled reply", f"it returned {repr(returned)[:80]}, not (launch, check)")

    @cached_property
    def _clock(self) -> Clock:
        load = self._load
        # PyTorch may bring a runtime of its own, whose launches another's events would not see.
        torch = sys.modules.get("torch")
        if torch and load.driver != "host" and torch.cuda.is_available():
            return _torch_clock(torch, load.flush_bytes)
        backend = load_backend(load.driver)
        backend.open(0, load.flush_bytes)
        return backend.time


def _torch_clock(torch: Any, flush_bytes: int) -> Clock:
    flush = torch.empty(flush_bytes, dtype=torch.int8, device="cuda")

    def time(calls: Sequence[Call]) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in calls]
        # A second flush gives the host a lead, so that Python's time stays out of the interval.
        for call, (start, stop) in zip(calls, events, strict=True):
            flush.zero_()
            flush.zero_()
            start.record()
            call()
            stop.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(stop) for start, stop in events]

    return time


def _imported(path: Path, name: str) -> Callable[..., Any]:
    sys.dont_write_bytecode = True  # Python would miss an edit within the same second
    sys.path.insert(0, str(path.parent))
    os.chdir(path.parent)
    spec: Any = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        raise Failure("build", f"{path.name} has no function {name}")
    return function


@contextmanager
def _failing_as(default: FailureKind, **others: FailureKind) -> Iterator[None]:
    """Turns an exception of the user's code into a failure of the right kind."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        kinds = _KINDS | others
        names = (base.__name__ for base in type(error).__mro__)
        kind = next((kinds[name] for name in names if name in kinds), default)
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [
            frame for frame in frames if Path(frame.filename).is_relative_to(sys.path[0])
        ]
        place = (
            f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"
            if user_frames
            else ""
        )
        message = (
            "out of memory" if isinstance(error, MemoryError) else " ".join(str(error).split())
        )
        shown = message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
        raise Failure(kind, f"{type(error).__name__}: {shown}{place}") from None


if __name__ == "__main__":
    serve(Request, FunctionWorker().handle)
