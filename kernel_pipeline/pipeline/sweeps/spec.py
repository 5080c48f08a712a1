"""Works out the kernels, the problems and the device of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import agreeing, counted
from kernel_pipeline.measure.families.own.family import MOST_KERNELS, OwnFamily
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.pipeline.questions import read_problem_files
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.problems.synthetic import DRAWN_OPS, KINDS, synthetic_problems
from kernel_pipeline.runtime.domain import ANY_VALUES
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import describe, plain_rows
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.workspace.retired import retired_kernels
from kernel_pipeline.workspace.workspace import Workspace

DROP_PREFIX = "sweep_"


@dataclass(frozen=True)
class Pool:
    """The pairs that a sweep chooses among."""

    key: ModelKey
    device: Device
    kernels: list[Kernel]
    problems: list[ProblemSpec]


@dataclass(frozen=True)
class Shortlists:
    """The few kernels that a model wants timed on each problem."""

    key: ModelKey
    names: dict[str, list[str]]
    """By the problem, as `describe` spells it."""

    def tasks(self, problems: list[ProblemSpec], kernels: list[Kernel]) -> list[Task]:
        by_name = {kernel.name: kernel for kernel in kernels}
        return [(p, [by_name[n] for n in self.names[describe(p.fields, p.op)]]) for p in problems]


@dataclass(frozen=True)
class SweepSpec:
    target: BenchmarkTarget
    device: Device
    """It need not be attached."""
    kernels: list[Kernel]
    """All of one model key."""
    problems: list[ProblemSpec]
    shortlists: Shortlists | None = None
    source: str | None = None
    """Under a budget, any part of the key of a related model to plan from."""
    space: int = 0
    """How many kernels there were before `--limit` thinned them."""

    @property
    def key(self) -> ModelKey:
        if self.shortlists:
            return self.shortlists.key
        return ModelKey(device=self.device.name, **self.kernels[0].key)

    @property
    def pool(self) -> Pool:
        return Pool(self.key, self.device, self.kernels, self.problems)

    @property
    def tasks(self) -> list[Task]:
        if self.shortlists:
            return self.shortlists.tasks(self.problems, self.kernels)
        return [(problem, self.kernels) for problem in self.problems]


def plan_sweep(
    workspace: Workspace,
    family: str,
    op_type: str | None,
    variant: str | None = None,
    dtype: str | None = None,
    layout: str | None = None,
    *,
    config: Sequence[str] = (),
    device: str | None = None,
    problems: Sequence[str] = (),
    limit: int | None = None,
    warn: Warn,
) -> SweepSpec:
    """Plans a sweep, without the retired kernels. The arguments are the flags of `sweep`."""
    target = choose_target(workspace, family, op_type, variant, dtype, layout)
    catalog = Catalog.load(workspace.settings)
    part = catalog.named(device) if device else target.cards(catalog)[0].device
    target.check_device(part)
    origin = some_of(config)
    if config:
        context = context_of(target.op_type, target.dtype, target.layout, part.arch)
        names = read_kernels(workspace, config, context, warn)
        listed = [target.with_key(Kernel.named(name)) for name in names]
        # Where a flag is silent the set decides.
        flags = {"variant": variant, "dtype": dtype, "layout": layout}
        kernels = _of_one_key(listed, target, [name for name in flags if flags[name]], origin)
        if left_out := len(listed) - len(kernels):
            others = f"{counted(left_out, 'kernel')} of another op, type or layout"
            warn(f"{origin}: {others} {agreeing(left_out, 'is')} left out")
        parts = (kernels[0].key.get(name) for name in flags)
        target = BenchmarkTarget.choose(target.family, target.op_type, *parts)
    elif not (kernels := _whole_family(target, part, limit, warn)):
        raise WrongCall(f"the {family} family needs a kernel set: pass --config")
    space = not_retired(workspace, kernels)
    kernels = thinned(space, limit)
    spec = SweepSpec(target, part, kernels, problems_for(target, problems, warn), space=len(space))
    if config and isinstance(target.family, OwnFamily):
        target.family.check_listed(kernels, spec.problems[0], origin)
    return spec


def not_retired(workspace: Workspace, kernels: list[Kernel]) -> list[Kernel]:
    retired = {Kernel.named(name).identity for name in retired_kernels(workspace)}
    if not (kept := [kernel for kernel in kernels if kernel.identity not in retired]):
        raise PipelineError("every kernel is retired")
    return kept


def _whole_family(
    target: BenchmarkTarget, device: Device, limit: int | None, warn: Warn
) -> list[Kernel]:
    if not isinstance(target.family, OwnFamily):
        return target.kernels(device)
    kernels, remark = target.family.sample(limit or MOST_KERNELS)
    if kernels and remark:
        advice = "" if limit else "; --limit sets how many"
        warn(f"the {target.family.name} family: {remark}{advice}")
    return [target.with_key(kernel) for kernel in kernels]


def thinned(kernels: list[Kernel], limit: int | None) -> list[Kernel]:
    """Keeps at most `limit` kernels, from all over the list and not its first few."""
    kept = np.linspace(0, len(kernels) - 1, min(limit or len(kernels), len(kernels)))
    return [kernels[index] for index in np.round(kept).astype(int)]


def _of_one_key(
    kernels: list[Kernel], target: BenchmarkTarget, given: list[str], config: str
) -> list[Kernel]:
    """Keeps the kernels of the first model key that has the target's `given` parts."""
    wanted = {"family": target.family.name, "op_type": target.op_type}
    wanted |= {part: value for part in given if (value := getattr(target, part))}
    for key in (kernel.key for kernel in kernels if "family" in kernel.key):
        if all(key.get(part, value) == value for part, value in wanted.items()):
            return [kernel for kernel in kernels if kernel.key == key]
    raise PipelineError(f"{config}: none of its kernels is for {' '.join(wanted.values())}")


def problems_for(target: BenchmarkTarget, given: Sequence[str], warn: Warn) -> list[ProblemSpec]:
    """Gives the problems of each file or built-in kind, or else the usual ones."""
    lists = [_problems_of(target, each, warn) for each in given or [""]]
    return list({problem.values: problem for own in lists for problem in own}.values())


def is_built_in(given: str) -> bool:
    return given in KINDS and not Path(given).exists()


def _problems_of(target: BenchmarkTarget, given: str, warn: Warn) -> list[ProblemSpec]:
    family = target.family
    if not given or is_built_in(given):
        if given and target.op_type not in DRAWN_OPS:
            raise WrongCall(f"there are no {given} problems for {target.op_type}: give a file")
        drawn = None if given else family.problems()
        drawn = drawn or synthetic_problems(
            target.op_type, on_host=family.on_host, kind=given or None
        )
        return [target.problem(fields) for fields in drawn]
    key = {part: getattr(target, part) for part in KEY_SPELLINGS}
    if isinstance(family, OwnFamily):
        reader = ProblemReader(family.domain(), family.op, key)
    else:
        reader = ProblemReader(ANY_VALUES, OPS[target.op_type], key)
    rows = problems_in(reader, Path(given), warn)
    with errors_name(given):
        return [target.problem(row) for row in rows]


def problems_in(reader: ProblemReader, path: Path, warn: Warn) -> list[dict[str, Any]]:
    """Reads a whole file of problems. A sweep takes long, so a bad row is better mended first."""
    asked = read_problem_files(reader, [path], warn)
    if asked.errors:
        raise PipelineError(some_of(asked.errors, 5))
    return list(plain_rows(asked.fields))
