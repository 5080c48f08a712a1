"""A sweep as the user asks for it, and the plan that is made of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic import BaseModel, Field, TypeAdapter, model_validator

from kernel_pipeline.common.config import Strict
from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import canonical_direction
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.workspace.workspace import Workspace


class SweepRequest(Strict):
    """The flags of `sweep`. Flags that do not go together raise WrongCall."""

    family: str | None = None
    op: str | None = None
    variant: str | None = None
    dtype: str | None = None
    layout: str | None = None
    device: str | None = None
    config: tuple[str, ...] = ()
    """Kernel sets, or files of kernel names."""
    problems: tuple[str, ...] = ()
    """Files, or kinds of built-in problems."""
    problem: tuple[str, ...] = ()
    """Single problems, as `select` takes them."""
    limit: int | None = Field(default=None, gt=0)
    budget: int | None = Field(default=None, gt=0)
    builds: int | None = Field(default=None, gt=0)
    minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    start_from: str | None = None
    """`--from`: any part of the key of a related model to plan from."""
    shortlist: bool = False
    model: str | None = None
    first: int | None = Field(default=None, gt=0)
    """Of a shortlist's problems, only so many that are most worth tuning."""
    pairs_only: bool = False
    """`--pairs`: list the chosen pairs, for someone who measures them by other means."""
    build_only: bool = False

    @model_validator(mode="after")
    def _check_flags(self) -> Self:
        if self.is_search and self.shortlist:
            raise WrongCall("give either --shortlist, or --builds, --minutes or --budget")
        if self.first and not self.shortlist:
            raise WrongCall("--first goes only with --shortlist")
        if self.is_tuning and self.build_only:
            raise WrongCall("a search chooses its builds by their timings: leave out --build-only")
        if self.pairs_only and self.minutes:
            raise WrongCall("--pairs times nothing, so limit it with --builds and not --minutes")
        if self.pairs_only and not (self.is_search or self.shortlist):
            raise WrongCall("--pairs needs --builds, --budget or --shortlist")
        if self.start_from is not None and (
            self.build_only or not (self.start_from and self.is_search)
        ):
            raise WrongCall(
                "--from needs a model's key and --builds, --minutes or --budget, and is of no use"
                " to --build-only"
            )
        if not self.shortlist and (self.model or not self.family):
            raise WrongCall(
                "a sweep needs a family: give --family, or else --shortlist, which also takes"
                " --model"
            )
        return self

    @property
    def is_search(self) -> bool:
        """Whether the pairs are chosen as their timings come in."""
        return self.is_tuning or bool(self.budget and not self.build_only)

    @property
    def is_tuning(self) -> bool:
        """Whether the search is for winners. With only a budget, it is for a model's sake."""
        return bool(self.builds or self.minutes)

    @property
    def absent(self) -> str | None:
        """What it means that the drop has no row for a pair, as its sidecar states it."""
        # A search favours fast kernels, and its drop must not pass for a table of the best few.
        return "unlikely" if self.shortlist else "untried" if self.is_search else None

    @property
    def lists_pairs(self) -> bool:
        return self.pairs_only and not self.build_only

    def target(self, workspace: Workspace) -> BenchmarkTarget:
        family = self.family or ""
        return choose_target(workspace, family, self.op, self.variant, self.dtype, self.layout)

    def key_parts(self, workspace: Workspace) -> dict[str, str]:
        """Returns the parts of a model key that the flags set, spelt as in a key."""
        parts = {}
        if self.family:
            parts["family"] = self.family.lower()
        if self.op:
            parts["op_type"] = self.op.lower()
        if self.variant:
            parts["variant"] = canonical_direction(self.variant.lower())
        if self.dtype:
            parts["dtype"] = canonical_dtype(self.dtype.lower())
        if self.layout:
            parts["layout"] = self.layout.lower()
        if self.device:
            parts["device"] = Catalog.load(workspace.settings).named(self.device).name
        return parts

    def relative_to(self, folder: Path) -> Self:
        """Returns the request with the paths of those of its files that are in `folder`."""

        def located(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(str(folder / name) if (folder / name).exists() else name for name in names)

        paths = {"config": located(self.config), "problems": located(self.problems)}
        return self.model_copy(update=paths)


class Portable:
    """A dataclass that can go to and from a cluster's worker, as JSON values."""

    def to_builtins(self) -> Any:
        def encoded(value: Path | BaseModel) -> Any:
            return str(value) if isinstance(value, Path) else value.model_dump(mode="json")

        return msgspec.to_builtins(self, enc_hook=encoded)

    @classmethod
    def from_builtins(cls, values: Any) -> Self:
        return msgspec.convert(
            values, cls, dec_hook=lambda kind, dump: TypeAdapter(kind).validate_python(dump)
        )


@dataclass(frozen=True)
class SweepPlan(Portable):
    """The kernels and problems of one model key."""

    request: SweepRequest
    key: ModelKey
    device: Device
    """Need not be attached."""
    kernels: list[Kernel]
    problems: list[ProblemSpec]
    shortlists: dict[str, list[str]] | None = None
    """Each problem's kernels, by the problem as `describe` spells it. None means all kernels."""
    space: int = 0
    """The number of kernels before `--limit`."""
    toolchain: str | None = None
    """The toolchain under which the timings will join the earlier ones, once that is known."""
    replaces_other_toolchains: bool = True
    """Whether the timings will outdate those of other toolchains, which then guide no search."""
    calls: list[float] | None = None
    """How often each problem is called, where a workload says so."""
    has_family_grid: bool = False
    """Whether a search may go beyond `kernels`, to all that the family can build."""
    large_sets: dict[str, Any] = field(default_factory=dict)
    """The content of each kernel set that a search takes without listing it, by its name."""
    saving: str = ""
    """What tuning all the request's shortlists would save, in words."""
    seconds: float | None = None
    """What the planning has left of `--minutes`."""

    @classmethod
    def on_device(
        cls,
        request: SweepRequest,
        device: Device,
        kernels: list[Kernel],
        problems: list[ProblemSpec],
        space: int = 0,
    ) -> Self:
        """Plans for the model key that the kernels have on this device."""
        key = ModelKey(device=device.name, **kernels[0].key)
        return cls(request, key, device, kernels, problems, space=space)

    @property
    def tasks(self) -> list[Task]:
        """Every candidate pair."""
        if self.shortlists is None:
            return [(problem, self.kernels) for problem in self.problems]
        by_name = {kernel.name: kernel for kernel in self.kernels}
        shortlists = (self.shortlists[shortlist_key(problem)] for problem in self.problems)
        return [
            (problem, [by_name[name] for name in names])
            for problem, names in zip(self.problems, shortlists, strict=True)
        ]

    def with_problems(self, keep: Sequence[bool]) -> Self:
        calls = self.calls and list(compress(self.calls, keep))
        return replace(self, problems=list(compress(self.problems, keep)), calls=calls)


def shortlist_key(problem: ProblemSpec) -> str:
    return describe(problem.fields, problem.op)
