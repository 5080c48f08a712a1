"""Finds what a workspace can measure, by name."""

from dataclasses import replace

from kernel_pipeline.measure.families.table import load_family
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.workspace import Workspace


def choose_target(
    workspace: Workspace,
    family: str,
    op_type: str | None,
    variant: str | None = None,
    dtype: str | None = None,
    layout: str | None = None,
) -> BenchmarkTarget:
    """Gives a family's target, with the workspace's settings and build cache."""
    loaded = load_family(family, workspace.settings, workspace.build_cache)
    return BenchmarkTarget.choose(loaded, op_type, variant, dtype, layout)


def target_of(workspace: Workspace, key: ModelKey) -> BenchmarkTarget:
    """Gives the target that measures a model's kernels."""
    return choose_target(workspace, key.family, key.op_type, key.variant, key.dtype, key.layout)


def kernel_of(selector: Selector, name: str) -> Kernel:
    """Gives a kernel that a model ranks. If its name has no parameters, the model's table has."""
    kernel = Kernel.named(name)
    if not parse_name(name).guessed:
        return kernel
    table = selector.model.kernels
    if name in table.names:
        return replace(kernel, parameters=table.parameters(table.names.index(name)))
    return replace(kernel, parameters=selector.choose([name]).parameters(name))
