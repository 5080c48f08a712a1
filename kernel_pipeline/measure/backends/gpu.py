"""All that the HIP and CUDA back ends share. They add only their bindings."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernel_pipeline.measure.backends.base import Arguments, Backend, Call
from kernel_pipeline.measure.messages import Failure, Step


def unwrap(answer: tuple[Any, ...]) -> Any:
    """Gives the value of a binding's (status, value…), and raises Failure for a bad status."""
    status, *values = answer
    if int(status) != 0:
        raise Failure("launch", getattr(status, "name", str(status)))
    return values[0] if len(values) == 1 else values


def text(value: bytes | str) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).split("\0")[0].strip()


class GpuBackend(Backend):
    def open(self, index: int, flush_bytes: int) -> None:
        self._select(index)
        self._functions: dict[tuple[str, str], Any] = {}
        self._events: list[tuple[Any, Any]] = []
        self._flush = (self.allocate(flush_bytes), 0, flush_bytes)

    def bind(self, step: Step, buffers: Mapping[str, int]) -> Call:
        name = (step.binary, step.entry)
        if name not in self._functions:
            image = Path(step.binary).read_bytes()
            self._functions[name] = self._load(image, step.entry.encode(), step.shared_bytes)
        function = self._functions[name]
        arguments = Arguments(step, buffers)
        return lambda: self._launch(function, step, arguments.address)

    def time(self, calls: Sequence[Call]) -> list[float]:
        while len(self._events) < len(calls):
            self._events.append((self._new_event(), self._new_event()))
        events = self._events[: len(calls)]
        for call, (start, stop) in zip(calls, events, strict=True):
            # The flush empties the caches. It also keeps the device busy while the launch is
            # queued, so the host's time stays out of the interval.
            self.fill(*self._flush)
            self._record(start)
            call()
            self._record(stop)
        self._synchronize()
        return [self._elapsed_ms(start, stop) for start, stop in events]

    @abstractmethod
    def _select(self, index: int) -> None: ...

    @abstractmethod
    def _load(self, image: bytes, entry: bytes, shared_bytes: int) -> Any: ...

    @abstractmethod
    def _launch(self, function: Any, step: Step, arguments: int) -> None: ...

    @abstractmethod
    def _new_event(self) -> Any: ...

    @abstractmethod
    def _record(self, event: Any) -> None: ...

    @abstractmethod
    def _elapsed_ms(self, start: Any, stop: Any) -> float: ...

    @abstractmethod
    def _synchronize(self) -> None: ...
