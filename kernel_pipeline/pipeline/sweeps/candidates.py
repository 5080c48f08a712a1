"""The kernels, the problems and the device of a sweep of one family."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import agreeing, counted
from kernel_pipeline.libraries.workloads import read_problem_files
from kernel_pipeline.measure.families.user.family import DEFAULT_KERNELS, UserFamily
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.kernels import context_of, read_kernels
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.problems.synthetic import DRAWN_OPS, KINDS, synthetic_problems
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import ANY_VALUES, plain_rows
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
    if request.config:
        kernels = _listed_kernels(workspace, request, target, device, warn)
        key = kernels[0].key
        target = BenchmarkTarget.choose(
            target.family, target.op_type, key.get("variant"), key.get("dtype"), key.get("layout")
        )
    else:
        kernels = _family_kernels(target, device, request.limit, warn)
    if not kernels:
        raise WrongCall(f"the {request.family} family needs a kernel set: pass --config")
    space = not_retired(workspace, kernels)
    kernels = subsample(space, request.limit)
    problems = problems_for(target, request.problems, warn)
    if request.config and isinstance(target.family, UserFamily):
        target.family.check_listed(kernels, problems[0], some_of(request.config))
    return SweepPlan.on_device(request, device, kernels, problems, space=len(space))


def not_retired(workspace: Workspace, kernels: list[Kernel]) -> list[Kernel]:
    retired = {Kernel.named(name).identity for name in retired_kernels(workspace)}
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


def _listed_kernels(
    workspace: Workspace, request: SweepRequest, target: BenchmarkTarget, device: Device, warn: Warn
) -> list[Kernel]:
    """Reads `--config`, and keeps the kernels of the first model key that agrees with the flags."""
    origin = some_of(request.config)
    context = context_of(target.op_type, target.dtype, target.layout, device.arch)
    names = read_kernels(workspace, request.config, context, warn)
    listed = [target.with_key(Kernel.named(name)) for name in names]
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


def problems_for(target: BenchmarkTarget, names: Sequence[str], warn: Warn) -> list[ProblemSpec]:
    """Returns the distinct problems of these files and built-in kinds, or else the default mix."""
    problems = [] if names else _drawn_problems(target, None)
    for name in names:
        if is_built_in_kind(name):
            problems += _drawn_problems(target, name)
        else:
            problems += _file_problems(target, name, warn)
    return list({problem.values: problem for problem in problems}.values())


def is_built_in_kind(name: str) -> bool:
    return name in KINDS and not Path(name).exists()


def problems_in(reader: ProblemReader, path: Path, warn: Warn) -> list[dict[str, Any]]:
    """Reads a file of problems. A sweep takes long, so one bad row is an error."""
    problems = read_problem_files(reader, [path], warn)
    if problems.errors:
        raise PipelineError(some_of(problems.errors, 5))
    return list(plain_rows(problems.fields))


def _drawn_problems(target: BenchmarkTarget, kind: str | None) -> list[ProblemSpec]:
    if kind and target.op_type not in DRAWN_OPS:
        raise WrongCall(f"there are no {kind} problems for {target.op_type}: give a file")
    rows: Sequence[dict[str, Any]] | None = None if kind else target.family.problems()
    if not rows:
        rows = synthetic_problems(target.op_type, on_host=target.family.on_host, kind=kind)
    return [target.problem(fields) for fields in rows]


def _file_problems(target: BenchmarkTarget, name: str, warn: Warn) -> list[ProblemSpec]:
    key = {part: getattr(target, part) for part in KEY_SPELLINGS}
    if isinstance(target.family, UserFamily):
        reader = ProblemReader(target.family.domain(), target.family.op, key)
    else:
        reader = ProblemReader(ANY_VALUES, OPS[target.op_type], key)
    rows = problems_in(reader, Path(name), warn)
    with errors_naming(name):
        return [target.problem(row) for row in rows]
