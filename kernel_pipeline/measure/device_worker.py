"""The child process that launches, checks and times built-in kernels.

A fault in a kernel ends this process and no other.
"""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from kernel_pipeline.measure.backends import load_backend
from kernel_pipeline.measure.backends.base import Backend, Call
from kernel_pipeline.measure.messages import (
    CheckOutput,
    Failure,
    LaunchPlan,
    ListCards,
    OpenCard,
    PrepareOperands,
    RepeatLimits,
    TimePlans,
)
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.process import serve
from kernel_pipeline.runtime.plurals import out_of

Clock = Callable[[Sequence[Call]], list[float]]
_CONTENDER = 2.0
COMPARE_BLOCK = 4096
_POISON = 0xFF  # NaN in every float type
_GUARD_BYTES = 4096
_MAX_REFERENCE_BYTES = 2**31
# The allowed error: a share of the value, for the output's rounding, and a share of the
# typical value, for the order of the sum. Leaving out one term of K exceeds it.
_TOLERANCES = {"fp32": (1e-5, 1e-4), "fp16": (2**-9, 2e-3), "bf16": (2**-6, 2e-3)}
Request = ListCards | OpenCard | PrepareOperands | CheckOutput | TimePlans


class DeviceWorker:
    def handle(self, request: Request) -> object:
        try:
            return self._handle(request)
        except MemoryError:
            raise Failure("launch", "the host is out of memory") from None
        except (ImportError, OSError, RuntimeError) as error:  # a binding or library is missing
            raise Failure("launch", " ".join(str(error).split())[:1000]) from None

    def _handle(self, request: Request) -> object:
        match request:
            case ListCards():
                return load_backend(request.driver).cards()
            case OpenCard():
                self._backend = load_backend(request.card.driver)
                self._backend.open(request.card.index, request.flush_bytes)
                self._operands = Operands(self._backend)
            case PrepareOperands():
                self._operands.prepare(request)
            case CheckOutput():
                self._operands.check(request.plan)
            case TimePlans():
                calls = [self._operands.bind(plan) for plan in request.plans]
                return time_in_turns(self._backend.time, calls, request.timing)
        return None


def time_in_turns(clock: Clock, calls: Sequence[Call], timing: RepeatLimits) -> list[list[float]]:
    """Returns each call's samples, in milliseconds. Sample i of every call comes from round i.

    Taking turns means that a device that warms up or slows down favours no kernel.
    """
    estimates = np.maximum(clock(calls), 1e-4)  # and the warm-up
    affordable = int(min(timing.budget_ms / estimates.min(), timing.max_repeats))
    samples: list[list[float]] = [[] for _ in calls]
    # A fresh order each round: a kernel's time depends a little on the one before it.
    shuffle = np.random.default_rng(0).permutation
    taking_part = np.arange(len(calls))
    for number in range(max(affordable, timing.min_repeats)):
        if number == timing.min_repeats:
            medians = np.median(samples, axis=1)
            taking_part = np.flatnonzero(medians <= _CONTENDER * medians.min())
        order = shuffle(taking_part)
        for index, elapsed in zip(order, clock([calls[i] for i in order]), strict=True):
            samples[index].append(elapsed)
    return samples


class Operands:
    """A problem's buffers on the device, and the check of a kernel's output against numpy."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._allocations: dict[str, tuple[int, int]] = {}
        self._inputs = np.empty(0, np.float32)
        self._dtype = ""
        self._references: dict[str, np.ndarray] = {}
        self.buffers: dict[str, int] = {"null": 0}

    def prepare(self, request: PrepareOperands) -> None:
        problem = request.problem
        reference = MEASURABLE_OPS[problem.op_type].reference(problem)
        size = 4 if problem.dtype == "fp32" else 2
        b_start = reference.a_size + -reference.a_size % 1024
        self._draw_inputs(b_start + reference.b_size, problem.dtype)
        a = self._inputs[: reference.a_size]
        b = self._inputs[b_start:][: reference.b_size]
        # A search comes back to a problem many times, and numpy takes far longer than the kernels.
        if (expected := self._references.get(repr(problem))) is None:
            expected = np.ascontiguousarray(reference.compute(a, b), np.float32).ravel()
            kept_bytes = sum(kept.nbytes for kept in self._references.values())
            if kept_bytes + expected.nbytes <= _MAX_REFERENCE_BYTES:
                self._references[repr(problem)] = expected
        self._expected = expected
        self._output_bytes = self._expected.size * size
        relative, of_typical = _TOLERANCES[problem.dtype]
        sample = self._expected[:: max(1, self._expected.size // 65521)]
        self._tolerance = (relative, of_typical * max(1.0, float(np.sqrt(np.mean(sample**2)))))

        self.buffers |= {"a": self.buffers["inputs"], "b": self.buffers["inputs"] + b_start * size}
        self._reserve("c", self._output_bytes + _GUARD_BYTES)
        self._reserve("scratch", request.scratch_bytes)
        self._compare: Call | None = None
        if comparer := request.comparer:
            count = self._expected.size
            self._backend.upload(self._reserve("expected", 4 * count), self._expected)
            self._reserve("wrong", 4)
            arguments = ["c", "expected", "wrong", count, *self._tolerance, *comparer.arguments]
            step = replace(comparer, arguments=arguments, grid=(-(-count // COMPARE_BLOCK), 1, 1))
            self._compare = self._backend.bind(step, self.buffers)
        self._poison()
        if self._count_wrong() != self._expected.size:
            raise Failure("launch", "the comparison accepts an output that nothing wrote")

    def bind(self, plan: LaunchPlan) -> Call:
        calls = [self._backend.bind(step, self.buffers) for step in plan.steps]
        return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]

    def check(self, plan: LaunchPlan) -> None:
        """Runs the kernel once, in a launch of its own, and compares every element."""
        call = self.bind(plan)
        self._poison()
        if plan.scratch_bytes:
            self._backend.fill(self.buffers["scratch"], _POISON, plan.scratch_bytes)
        call()
        if wrong := self._count_wrong():
            raise Failure("wrong result", out_of(wrong, self._expected.size, "element", "differs"))
        guard = np.empty(_GUARD_BYTES, np.uint8)
        self._backend.download(guard, self.buffers["c"] + self._output_bytes)
        if (guard != _POISON).any():
            raise Failure("wrong result", "it wrote past the end of the output")

    def _poison(self) -> None:
        self._backend.fill(self.buffers["c"], _POISON, self._output_bytes + _GUARD_BYTES)

    def _count_wrong(self) -> int:
        if self._compare:
            count = np.empty(1, np.int32)
            self._backend.fill(self.buffers["wrong"], 0, 4)
            self._compare()
            self._backend.download(count, self.buffers["wrong"])
            return int(count[0])
        stored = np.empty(self._output_bytes, np.uint8)
        self._backend.download(stored, self.buffers["c"])
        relative, absolute = self._tolerance
        close = np.isclose(decode(stored, self._dtype), self._expected, relative, absolute)
        return int((~close).sum())

    def _draw_inputs(self, count: int, dtype: str) -> None:
        """Grows the random values that all problems share. The earlier ones stay as they are."""
        if count > self._inputs.size or dtype != self._dtype:
            count = max(count, min(2 * self._inputs.size, 2**28))
            stored = encode(np.random.default_rng(0).standard_normal(count, np.float32), dtype)
            self._inputs = decode(stored, dtype)
            self._dtype = dtype
            self._backend.upload(self._reserve("inputs", stored.nbytes), stored)

    def _reserve(self, name: str, size: int) -> int:
        address, capacity = self._allocations.pop(name, (0, -1))
        if size > capacity:
            if address:
                self._backend.free(address)
            address = self._backend.allocate(max(size, 256))
            capacity = size
        self._allocations[name] = (address, capacity)
        self.buffers[name] = address
        return address


def encode(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "bf16":  # the upper half of an fp32
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16) if dtype == "fp16" else values


def decode(stored: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "bf16":
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored.view(np.float16 if dtype == "fp16" else np.float32).astype(np.float32, copy=False)


if __name__ == "__main__":
    serve(Request, DeviceWorker().handle)
