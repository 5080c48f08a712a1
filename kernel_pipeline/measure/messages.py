"""What the parent and the measuring worker say to each other."""

from typing import Literal

from msgspec import Struct

FailureKind = Literal["build", "unsupported", "launch", "crash", "timeout", "wrong result"]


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
    # Each is 0 where the driver does not tell.
    memory_bytes: int = 0
    l2_bytes: int = 0
    clock_mhz: int = 0
    chip_id: int = 0


class ProblemSpec(Struct, frozen=True):
    """One problem, with all that its operands depend on."""

    op_type: str
    dtype: str
    layout: str
    fields: dict[str, int]
    variant: str | None = None

    @property
    def values(self) -> tuple[int, ...]:
        return tuple(self.fields.values())


class Step(Struct, frozen=True):
    """One launch. An argument is a 32-bit integer, a float or the name of a buffer."""

    binary: str
    entry: str
    arguments: list[int | float | str]
    grid: tuple[int, int, int] = (1, 1, 1)
    threads: int = 1
    shared_bytes: int = 0
    registers: int | None = None
    """For each thread, as are the `spills` to memory."""
    spills: int | None = None


class Plan(Struct, frozen=True):
    """How one kernel solves one problem."""

    steps: list[Step]
    scratch_bytes: int = 0


class Timing(Struct, frozen=True):
    budget_ms: float
    min_repeats: int
    max_repeats: int


class Probe(Struct, tag=True):
    driver: str


class Open(Struct, tag=True):
    card: DeviceInfo
    flush_bytes: int


class Prepare(Struct, tag=True):
    problem: ProblemSpec
    scratch_bytes: int
    comparer: Step | None
    """A kernel that compares on the device, which spares copying every output back."""


class Check(Struct, tag=True):
    plan: Plan


class Time(Struct, tag=True):
    plans: list[Plan]
    timing: Timing


class Failure(Exception):
    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind
        self.detail = detail
