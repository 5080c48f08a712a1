"""Works out the kernels, the problems and the device of a sweep."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.pipeline.questions import read_problem_file
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline.workloads.synthetic import KINDS, synthetic_problems


@dataclass(frozen=True)
class SweepSpec:
    target: BenchmarkTarget
    device: Device
    """It need not be attached."""
    kernels: list[Kernel]
    """All of one model key."""
    problems: list[ProblemSpec]

    @property
    def key(self) -> ModelKey:
        return ModelKey(device=self.device.name, **self.kernels[0].key)

    @property
    def tasks(self) -> list[Task]:
        return [(problem, self.kernels) for problem in self.problems]


def plan_sweep(
    workspace: Workspace,
    family: str,
    op_type: str,
    variant: str | None = None,
    dtype: str | None = None,
    layout: str | None = None,
    *,
    config: str | None = None,
    device: str | None = None,
    problems: str | None = None,
    limit: int | None = None,
    warn: Warn,
) -> SweepSpec:
    """Plans a sweep, without the retired kernels. The arguments are the flags of `sweep`."""
    target = choose_target(workspace, family, op_type, variant, dtype, layout)
    catalog = Catalog.load(workspace.settings)
    part = catalog.named(device) if device else target.cards(catalog)[0].device
    target.check_device(part)
    if config:
        context = context_of(target.op_type, target.dtype, target.layout, part.arch)
        listed = [Kernel.named(name) for name in read_kernels(workspace, config, context, warn)]
        # Where a flag is silent the set decides.
        flags = {"variant": variant, "dtype": dtype, "layout": layout}
        kernels = _of_one_key(listed, target, [name for name in flags if flags[name]], config)
        if left_out := len(listed) - len(kernels):
            warn(f"{config}: {left_out:,} kernels of another op, type or layout are left out")
        parts = (kernels[0].key.get(name) for name in flags)
        target = BenchmarkTarget.choose(target.family, target.op_type, *parts)
    elif not (kernels := target.kernels(part)):
        raise WrongCall(f"the {family} family needs a kernel set: pass --config")
    retired = {Kernel.named(name).identity for name in retired_kernels(workspace)}
    kernels = thinned([kernel for kernel in kernels if kernel.identity not in retired], limit)
    if not kernels:
        raise PipelineError("every kernel is retired")
    return SweepSpec(target, part, kernels, _problems(target, problems, warn))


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


def _problems(target: BenchmarkTarget, given: str | None, warn: Warn) -> list[ProblemSpec]:
    """Gives the problems of a file, or else synthetic ones: of the kind given, or a mix."""
    if given is None or (given in KINDS and not Path(given).exists()):
        drawn = synthetic_problems(target.op_type, on_host=target.family.on_host, kind=given)
        return [target.problem(fields) for fields in drawn]
    key = {part: getattr(target, part) for part in KEY_SPELLINGS}
    anything = Domain(bounds={}, levels={}, optional=[], flops=None)
    asked = read_problem_file(ProblemReader(anything, OPS[target.op_type], key), Path(given), warn)
    # A sweep takes long, so it is better mended before it starts.
    if asked.errors:
        raise PipelineError(some_of(asked.errors, 5))
    columns = [values.astype(int).tolist() for values in asked.fields.values()]
    rows = dict.fromkeys(zip(*columns, strict=True))
    try:
        return [target.problem(dict(zip(asked.fields, row, strict=True))) for row in rows]
    except PipelineError as error:
        raise PipelineError(f"{given}: {error}") from None
