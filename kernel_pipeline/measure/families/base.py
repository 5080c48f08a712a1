"""A family: kernels that one builder can make, and that compete with each other."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from kernel_pipeline.hardware.devices import Device
from kernel_pipeline.kernels.own_names import parse_own
from kernel_pipeline.measure.builds import Builds, Recipe
from kernel_pipeline.measure.messages import Failure, Plan, Work


@dataclass(frozen=True)
class Offer:
    """What a family has for one op. The first of each is the default."""

    variants: tuple[str, ...]
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]


class Family(ABC):
    name: str
    on_host: bool
    offers: dict[str, Offer]

    @abstractmethod
    def missing(self) -> str | None:
        """What this machine lacks to build the family, and how to mend that."""

    @abstractmethod
    def toolchain(self) -> str: ...

    @abstractmethod
    def kernels(self, op_type: str, dtype: str, layout: str) -> list[str]: ...

    @abstractmethod
    def recipes(self, kernel: str, work: Work, device: Device) -> list[Recipe]:
        """The builds that this kernel needs for this problem. Raises Failure if it has none."""

    @abstractmethod
    def plan(self, kernel: str, work: Work, device: Device, builds: Builds) -> Plan: ...

    def comparer(self, dtype: str, device: Device) -> Recipe | None:
        return None

    def parameters(self, kernel: str, work: Work) -> dict[str, int]:
        """A name comes from a user's file. Only the integers in it go on to a compiler."""
        parsed = parse_own(kernel)
        wanted = {
            "family": self.name,
            "op_type": work.op_type,
            "dtype": work.dtype,
            "layout": work.layout,
        }
        if parsed is None or any(parsed.key[part] != value for part, value in wanted.items()):
            raise Failure("build", f"not the name of a {self.name} kernel for this op and dtype")
        return {name: int(value) for name, value in parsed.parameters.items()}
