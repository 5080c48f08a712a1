"""The kernels, the problems and the device of a sweep of one family."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.workloads import read_problem_files
from kernel_pipeline.measure.families.user.family import DEFAULT_KERNELS, UserFamily
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.spaces import Grid, Space
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.kernels import context_of, grids_in, large_sets, read_kernels
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.pipeline.workload import workload_for
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.synthetic import DRAWN_OPS, KINDS, synthetic_problems
from kernel_pipeline.problems.tables import read_problem_flags
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.runtime.problems import ANY_VALUES
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.workspace import Workspace


def plan_family(workspace: Workspace, request: SweepRequest, warn: Warn) -> SweepPlan:
    """Plans a sweep of a family that can be built here, without its retired kernels."""
    target = request.target(workspace)
    catalog = Catalog.load(workspace.settings)
    device = catalog.named(request.device) if request.device else target.cards(catalog)[0].device
    target.check_device(device)
    # A search takes a space whole, unless `--limit` asks for a list.
    is_whole = request.is_search and not request.limit
    context = context_of(target.op_type, target.dtype, target.layout, device.arch)
    sets = large_sets(workspace, request.config, context, warn) if is_whole else {}
    examples = [grid.example for grid in grids_in(workspace, sets, context)]
    is_users = isinstance(target.family, UserFamily)
    if request.config:
        lists = [name for name in request.config if name not in sets]
        names = read_kernels(workspace, lists, context, warn)
        kernels = _of_one_key(request, target, [*map(Kernel.named, names), *examples], warn)
        key = kernels[0].key
        target = BenchmarkTarget.choose(
            target.family, target.op_type, key.get("variant"), key.get("dtype"), key.get("layout")
        )
    elif is_whole and is_users:
        kernels = examples = _family_kernels(target, device, 1, lambda _: None)
    else:
        kernels = _family_kernels(target, device, request.limit, warn)
    if not kernels:
        raise WrongCall(f"the {request.family} family needs a kernel set: pass --config")
    problems, calls = _called_problems(workspace, request, target, warn)
    if request.config and isinstance(target.family, UserFamily):
        target.family.check_listed(kernels, problems[0], some_of(request.config))
    listed = [kernel for kernel in kernels if kernel not in examples]
    space = listed if examples else not_retired(workspace, listed)
    return SweepPlan(
        request,
        ModelKey(device=device.name, **kernels[0].key),
        device,
        subsample(space, request.limit),
        problems,
        space=len(space),
        calls=calls,
        # A built-in family's list is all that a model needs, and its grid is for winners.
        has_family_grid=is_whole and not request.config and (is_users or request.is_tuning),
        large_sets=sets,
    )


def space_of(workspace: Workspace, plan: SweepPlan) -> Space:
    """Returns all the kernels that a search may try."""
    key = plan.key
    context = context_of(key.op_type, key.dtype, key.layout, plan.device.arch)
    grids: list[Grid] = [
        grid
        for grid in grids_in(workspace, plan.large_sets, context)
        if ModelKey(device=key.device, **grid.example.key) == key
    ]
    if plan.has_family_grid:
        target = target_of(workspace, key)
        if grid := target.family.grid(target.op_type, target.dtype, target.layout, plan.device):
            grids.append(grid)
    return Space(plan.kernels, grids, _retired(workspace))


def _retired(workspace: Workspace) -> frozenset[str]:
    return frozenset(Kernel.named(name).identity for name in retired_kernels(workspace))


def not_retired(workspace: Workspace, kernels: list[Kernel]) -> list[Kernel]:
    retired = _retired(workspace)
    active = [kernel for kernel in kernels if kernel.identity not in retired]
    if not active:
        raise PipelineError("every kernel is retired")
    return active


def subsample(kernels: list[Kernel], limit: int | None) -> list[Kernel]:
    """Keeps at most `limit` kernels, from all over the list and not its first few."""
    positions = np.linspace(0, len(kernels) - 1, min(limit or len(kernels), len(kernels)))
    return [kernels[index] for index in np.round(positions).astype(int)]


def _family_kernels(
    target: BenchmarkTarget, device: Device, limit: int | None, warn: Warn
) -> list[Kernel]:
    if not isinstance(target.family, UserFamily):
        return target.kernels(device)
    kernels, remark = target.family.sample(limit or DEFAULT_KERNELS)
    if kernels and remark:
        advice = "" if limit else "; --limit sets how many"
        warn(f"the {target.family.name} family: {remark}{advice}")
    return [target.with_key(kernel) for kernel in kernels]


def _of_one_key(
    request: SweepRequest, target: BenchmarkTarget, kernels: Sequence[Kernel], warn: Warn
) -> list[Kernel]:
    """Keeps `--config`'s kernels of the first model key that agrees with the flags."""
    origin = some_of(request.config)
    listed = [target.with_key(kernel) for kernel in kernels]
    wanted = {"family": target.family.name, "op_type": target.op_type}
    for part in ("variant", "dtype", "layout"):
        # Where a flag is not set, the list decides and not the family's default.
        if getattr(request, part) and getattr(target, part):
            wanted[part] = getattr(target, part)
    for key in (kernel.key for kernel in listed if "family" in kernel.key):
        if all(key.get(part, value) == value for part, value in wanted.items()):
            break
    else:
        raise PipelineError(f"{origin}: none of its kernels is for {' '.join(wanted.values())}")
    kernels = [kernel for kernel in listed if kernel.key == key]
    if left_out := len(listed) - len(kernels):
        others = f"{counted(left_out, 'kernel')} of another op, type or layout"
        warn(f"{origin}: {others} {agreeing(left_out, 'is')} left out")
    return kernels


def _called_problems(
    workspace: Workspace, request: SweepRequest, target: BenchmarkTarget, warn: Warn
) -> tuple[list[ProblemSpec], list[float] | None]:
    """Returns the distinct problems, and their calls if any of their sources counts those."""
    reader = _reader(target)
    sets = [
        _drawn_problems(target, name) if is_built_in_kind(name) else problems_in(reader, name, warn)
        for name in request.problems
    ]
    if request.problem:
        sets.append(read_problem_flags(reader, request.problem, warn))
    if not sets and request.is_tuning and (workload := workload_for(workspace, reader)):
        runnable = [
            row for row, fields in enumerate(workload.field_rows()) if target.can_run(fields)
        ]
        if left_out := len(workload) - len(runnable):
            warn(f"the family cannot run {counted(left_out, 'problem')} of the workload")
        sets = [replace(workload.take(runnable), origin="the workload")] if runnable else []
    problems: dict[tuple[str, ...], ProblemSpec] = {}
    calls: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for problem_set in sets or [_drawn_problems(target, None)]:
        counts = np.nan_to_num(problem_set.counts, nan=1).tolist()
        with errors_naming(problem_set.origin):
            for problem, count in zip(
                map(target.problem, problem_set.field_rows()), counts, strict=True
            ):
                problems.setdefault(problem.values, problem)
                calls[problem.values] += count
    is_workload = any(problem_set.count_column for problem_set in sets)
    return list(problems.values()), list(calls.values()) if is_workload else None


def is_built_in_kind(name: str) -> bool:
    return name in KINDS and not Path(name).exists()


def problems_in(reader: ProblemReader, name: str, warn: Warn) -> ProblemSet:
    """Reads a file of problems. A sweep takes long, so one bad row is an error."""
    problems = read_problem_files(reader, [Path(name)], warn)
    if problems.errors:
        raise PipelineError(some_of(problems.errors, 5))
    return replace(problems, origin=name)


def drawn_problems(target: BenchmarkTarget, kind: str | None) -> list[ProblemSpec]:
    """Returns the problems of a built-in kind, or else the default mix."""
    if kind and target.op_type not in DRAWN_OPS:
        raise WrongCall(f"there are no {kind} problems for {target.op_type}: give a file")
    rows: Sequence[dict[str, Any]] | None = None if kind else target.family.problems()
    if not rows:
        rows = synthetic_problems(target.op_type, on_host=target.family.on_host, kind=kind)
    return [target.problem(fields) for fields in rows]


def _drawn_problems(target: BenchmarkTarget, kind: str | None) -> ProblemSet:
    problems = drawn_problems(target, kind)
    rows = [problem.fields for problem in problems]
    fields = {name: np.array([row[name] for row in rows], object) for name in rows[0]}
    return ProblemSet.of_fields(fields, problems[0].op)


def _reader(target: BenchmarkTarget) -> ProblemReader:
    key = {part: getattr(target, part) for part in KEY_SPELLINGS}
    if isinstance(target.family, UserFamily):
        return ProblemReader(target.family.domain(), target.family.op, key)
    return ProblemReader(ANY_VALUES, OPS[target.op_type], key)
