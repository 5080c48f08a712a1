"""The interface of a family whose kernels can be built and timed here."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.builds import BuildCache
from kernel_pipeline.measure.local_devices import LocalDevice
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Kernel, Runner, Task
from kernel_pipeline.measure.spaces import Grid
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import OPS


@dataclass(frozen=True)
class Capabilities:
    """What a family has for one op. The first of each is the default."""

    variants: tuple[str, ...]
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]
    fields: tuple[str, ...]
    """The problem fields that may leave their defaults."""
    never_run: Mapping[str, str] = field(default_factory=dict)
    """The dtypes whose pairs can be planned but must not be built or run here, with the reason."""


class MeasurableFamily(ABC):
    """Lists, builds and runs one family's kernels. A class or an instance sets the attributes."""

    name: str
    capabilities: Mapping[str, Capabilities]
    """The capabilities of each op."""
    on_host = False
    counts_registers = False
    builds_in_batches = False
    """Whether one call that builds many kernels is much quicker than a call for each."""
    names_give_key = True
    """Whether a kernel's name states its family, variant, dtype and layout."""

    def __init__(self, settings: Settings, build_cache: Path) -> None:
        self.settings = settings
        self.build_folder = build_cache / self.name

    @cached_property
    def builds(self) -> BuildCache:
        return BuildCache(self.build_folder, self.settings.validation.build_seconds)

    @abstractmethod
    def missing(self, op_type: str | None = None) -> list[str]:
        """Lists what this machine lacks to build the family, each with its remedy."""

    @abstractmethod
    def toolchain(self, device: Device | None = None) -> str:
        """Names all that decides the code, for a device if given. Other timings do not mix."""

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[Kernel]:
        """Lists the kernels that suit the device. With none, a kernel set must say which."""
        return []

    def grid(self, op_type: str, dtype: str, layout: str, device: Device) -> Grid | None:
        """Returns all that a search may try, where `kernels` lists only a part of it."""
        return None

    def fields(self, op_type: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields that its kernels take. Raises if another one leaves its default."""
        op = OPS[op_type]
        free = self.capabilities[op_type].fields
        others = (name for name in op.fields if name in fields and name not in free)
        if fixed := [name for name in others if fields[name] != op.defaults.get(name)]:
            raise PipelineError(f"the {self.name} family cannot vary {some_of(fixed)}")
        filled = op.filled(fields)
        return {name: int(filled[name]) for name in free}

    def problems(self, count: int | None = None, seed: int = 0) -> list[dict[str, Any]] | None:
        """Draws problems from the family's own ranges. None where the built-in mixes apply."""
        return None

    def refusal(self, fields: Mapping[str, Any]) -> str | None:
        """Says why no kernel of this family may be run on a problem, if that is so."""
        return None

    @abstractmethod
    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        """Builds what the tasks need, with no GPU. Returns each code object, or its failure."""

    @abstractmethod
    def prepare(self, device: Device, tasks: Sequence[Task], observer: Observer) -> None:
        """Builds what the tasks need, so that a runner that is already open can time them."""

    @abstractmethod
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> AbstractContextManager[list[Runner]]:
        """Builds what the tasks need, and only then takes the free cards, a runner for each."""
