"""What the parent and the measuring worker say to each other."""

from typing import Any, Literal, Self

from msgspec import Struct

from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import Op, op_by_columns, op_for
from kernel_pipeline.runtime.values import value_text

FailureKind = Literal[
    "build", "unsupported", "launch", "crash", "timeout", "wrong result", "garbled reply"
]


class DeviceInfo(Struct, frozen=True):
    """One device, as its driver reports it."""

    driver: str
    index: int
    product: str
    arch: str
    cus: int
    wave_size: int
    max_shared_bytes: int
    bus_id: str
    driver_version: str
    # Each is 0 where the driver does not report it.
    memory_bytes: int = 0
    l2_bytes: int = 0
    clock_mhz: int = 0
    chip_id: int = 0


class ProblemSpec(Struct, frozen=True):
    """One problem, with all that its operands depend on."""

    op_type: str
    dtype: str
    layout: str
    fields: dict[str, Any]
    """Integers. Only a user's family may have other values."""
    variant: str | None = None

    @classmethod
    def of(cls, key: ModelKey, fields: dict[str, Any]) -> Self:
        return cls(key.op_type, key.dtype or "", key.layout or "", fields, key.variant)

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(map(value_text, self.fields.values()))

    @property
    def op(self) -> Op:
        return op_by_columns(self.op_type, self.fields)

    @property
    def gflop(self) -> float | None:
        """The work in GFLOP. None for an op with no FLOP count."""
        flops = op_for(self.op_type, self.fields).flops(self.fields)
        return None if flops is None else float(flops) / 1e9


class LaunchStep(Struct, frozen=True):
    """One launch. An argument is a 32-bit integer, a float or the name of a buffer."""

    binary: str
    entry: str
    arguments: list[int | float | str]
    grid: tuple[int, int, int] = (1, 1, 1)
    threads: int = 1
    shared_bytes: int = 0
    registers: int | None = None
    """Registers per thread. `spills` counts per thread too."""
    spills: int | None = None


class LaunchPlan(Struct, frozen=True):
    """How one kernel solves one problem."""

    steps: list[LaunchStep]
    scratch_bytes: int = 0


class RepeatLimits(Struct, frozen=True):
    budget_ms: float
    min_repeats: int
    max_repeats: int


class ListCards(Struct, tag=True):
    driver: str


class OpenCard(Struct, tag=True):
    card: DeviceInfo
    flush_bytes: int


class PrepareOperands(Struct, tag=True):
    problem: ProblemSpec
    scratch_bytes: int
    comparer: LaunchStep | None
    """A kernel that compares on the device, which spares copying every output back."""


class CheckOutput(Struct, tag=True):
    plan: LaunchPlan


class TimePlans(Struct, tag=True):
    plans: list[LaunchPlan]
    timing: RepeatLimits


class LoadFunction(Struct, tag=True):
    """Imports the function of a user's family."""

    file: str
    function: str
    driver: str
    flush_bytes: int


class TryFunction(Struct, tag=True):
    problem: dict[str, Any]
    parameters: dict[str, Any]


class TimeFunction(Struct, tag=True):
    problem: dict[str, Any]
    parameters: list[dict[str, Any]]
    timing: RepeatLimits


class Failure(Exception):
    """Why a kernel has no timing."""

    def __init__(self, kind: FailureKind, detail: str, *, was_killed: bool = False) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind
        self.detail = detail
        self.was_killed = was_killed
        """Whether its process ended by SIGKILL, as when the host runs out of memory."""
