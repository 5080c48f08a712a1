"""A family: kernels that one builder can make, and that compete with each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Runner, Task
from kernel_pipeline.store.workspace import Workspace


@dataclass(frozen=True)
class Capabilities:
    """What a family has for one op. The first of each is the default."""

    variants: tuple[str, ...]
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]
    fields: tuple[str, ...]
    """The problem fields that may leave their defaults."""
    never_run: Mapping[str, str] = field(default_factory=dict)
    """Why, for each dtype whose pairs can be planned but must not be built or run here."""


class Family(ABC):
    name: ClassVar[str]
    on_host: ClassVar[bool]
    offers: ClassVar[dict[str, Capabilities]]
    counts_registers: ClassVar[bool] = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def refusal(self, problem: Mapping[str, Any]) -> str | None:
        """Say why no kernel of this family may be run on a problem, if that is so."""
        return None

    @abstractmethod
    def missing(self, op_type: str | None = None) -> list[str]:
        """What this machine lacks to build the family, each with its mend."""

    @abstractmethod
    def toolchain(self) -> str: ...

    def toolchain_for(self, device: Device) -> str:
        """Names all that decides the code for this device. Timings under another do not mix."""
        return self.toolchain()

    @abstractmethod
    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[str]:
        """Lists the kernels that suit the device."""

    @abstractmethod
    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        """The code object of each build, or why there is none. It needs no GPU."""

    @abstractmethod
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> AbstractContextManager[list[Runner]]:
        """Builds first, and only then takes the cards that are free."""
