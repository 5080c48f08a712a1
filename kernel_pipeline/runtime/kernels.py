"""Kernels with their parameters."""

from collections.abc import Mapping
from dataclasses import dataclass

from .cache import cached_property
from .families import distinct_parameters
from .values import Value


@dataclass(frozen=True)
class KernelTable:
    names: list[str]
    columns: dict[str, list[Value | None]]
    """Each parameter's value for each kernel, or None."""

    def __len__(self) -> int:
        return len(self.names)

    def head(self, count: int) -> "KernelTable":
        """Gives the first few kernels."""
        columns = {name: values[:count] for name, values in self.columns.items()}
        return KernelTable(self.names[:count], columns)

    def extended(self, more: Mapping[str, Mapping[str, Value]]) -> "KernelTable":
        """Adds kernels at the end. `more` has their parameters, by kernel name."""
        names = dict.fromkeys([*self.columns, *(name for own in more.values() for name in own)])
        gaps: list[Value | None] = [None] * len(self)
        columns = {
            name: [*self.columns.get(name, gaps), *(own.get(name) for own in more.values())]
            for name in names
        }
        return KernelTable([*self.names, *more], columns)

    @cached_property
    def parameter_names(self) -> dict[str, str]:
        """Maps each parameter, under the user's name, to the column that says how it is built."""
        unbuilt = {name: name.removeprefix("built_") for name in distinct_parameters(self.columns)}
        return {own if own in self.columns else name: name for name, own in unbuilt.items()}

    def parameters(self, position: int) -> dict[str, Value]:
        """Gives the parameters that a kernel has."""
        values = {own: self.columns[name][position] for own, name in self.parameter_names.items()}
        return {name: value for name, value in values.items() if value is not None}
