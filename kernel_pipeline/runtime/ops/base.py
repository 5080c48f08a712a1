"""What every op tells the rest of the pipeline. All of it works on whole columns."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

from ..cache import cached_property
from ..rules import Parameters, Rule

Fields = Mapping[str, Any]
"""Problem fields by name: float arrays of one length, or plain numbers."""


class GemmView(NamedTuple):
    """A problem as `batch` products of (m × k) by (k × n)."""

    batch: Any
    m: Any
    n: Any
    k: Any


def spelt(names: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Turns {"fields": "their other names"}, each a list of words, into `Op.spellings`."""
    return {
        word: tuple(fields.split()) for fields, words in names.items() for word in words.split()
    }


class Op:
    """An operation. This base is the generic one, of which only the problem columns are known."""

    required: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, int]] = {}
    later_switches: ClassVar[tuple[str, ...]] = ()
    """Columns that only newer writers have. At 0 they leave the problem what it was."""
    spellings: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The fields that other usual names stand for, in a question."""
    has_axes: ClassVar[bool] = False
    """A name for several fields may give a value for each, as `stride=2x1` does."""
    sizes: ClassVar[tuple[str, ...]] = ()
    """The fields to scale, to make new problems from known ones."""
    aligned: ClassVar[tuple[str, ...]] = ()
    """The fields whose alignment usually decides how wide a kernel's loads may be."""
    tensors: ClassVar[tuple[str, ...]] = ()
    """Each tensor's number of elements, as an expression."""
    stages_tiles: ClassVar[bool] = False
    """Its kernels keep a tile of each input in shared memory."""
    rule_parameters: ClassVar[frozenset[str]] = frozenset()
    """The kernel parameters that `rules` reads."""

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.required, *self.defaults)

    def flops(self, problem: Fields) -> Any:
        """Counts the FLOPs. None where the op has no such count."""
        return None

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any] | None:
        """Counts the elements read, and the elements written."""
        return None

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView | None:
        """Gives the problem as a GEMM, if it tiles like one."""
        return None

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        """Gives the extent that is contiguous in memory, for both inputs and the output."""
        return []

    def telling_sizes(self, problem: Fields, variant: str | None) -> dict[str, Any]:
        """Gives further sizes that decide a kernel's speed. A model sees their logarithms."""
        return {}

    def channels_a_tap(self, problem: Fields, variant: str | None) -> Any:
        """Gives the run of K that a kernel may pad to whole tiles, or None if that is all of K."""
        return None

    def rules(self, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        """Gives, for each rule that holds in every family, a mask of the pairs that it bars."""
        return {}

    def narrowed(self, problem: Fields, shared: Collection[str]) -> dict[str, Any]:
        """Resets the fields that a name for several, such as `stride`, was not meant for."""
        return {}

    def faults(self, problem: Fields) -> list[tuple[Any, str]]:
        """Gives masks of the problems that cannot exist, each with the reason."""
        filled = self.filled(problem)
        return [(filled[name] < least, reason) for name, least, reason in self._limits]

    @cached_property
    def _limits(self) -> list[tuple[str, int, str]]:
        return [(n, self.least(n), f"{n} must be at least {self.least(n)}") for n in self.fields]

    def least(self, field: str) -> int:
        return min(self.defaults.get(field, 1), 1)

    def filled(self, problem: Fields) -> Fields:
        """Adds the defaults of the fields that are left out."""
        return {**self.defaults, **problem}
