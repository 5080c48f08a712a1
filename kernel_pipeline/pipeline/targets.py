"""The families that can be built here, by name. A new one is a class and a row of `_BUILT_IN`."""

from dataclasses import replace
from pathlib import Path

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.ck.building.family import CkFamily
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.families.triton import TritonFamily
from kernel_pipeline.measure.families.user.command import CommandFamily
from kernel_pipeline.measure.families.user.file import family_paths, read_family
from kernel_pipeline.measure.families.user.function import FunctionFamily
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.workspace import Workspace

_BUILT_IN: dict[str, type[MeasurableFamily]] = {
    "triton": TritonFamily,
    "cpu": CpuFamily,
    "ck": CkFamily,
}


def family_names(settings: Settings) -> list[str]:
    """Lists the built-in families, then the user's."""
    return list(dict.fromkeys([*_BUILT_IN, *family_paths(settings)]))


def load_family(name: str, settings: Settings, build_cache: Path) -> MeasurableFamily:
    """Makes a family. A built-in one reads no setting or file before it is used."""
    if name in _BUILT_IN:
        return _BUILT_IN[name](settings, build_cache)
    if (path := family_paths(settings).get(name.lower())) is None:
        if name == AUTOTUNE_FAMILY:
            raise WrongCall("only your own program can launch a kernel under `autotune`")
        raise WrongCall(
            f"the {name} family cannot be built here, only {', '.join(family_names(settings))}."
            f" To add it, describe it in assets_config/families/{name}.yaml"
        )
    file = read_family(path)
    return (FunctionFamily if file.python else CommandFamily)(settings, build_cache, path, file)


def choose_target(
    workspace: Workspace,
    family: str,
    op_type: str | None,
    variant: str | None = None,
    dtype: str | None = None,
    layout: str | None = None,
) -> BenchmarkTarget:
    """Returns a family's target, with the workspace's settings and build cache."""
    loaded = load_family(family, workspace.settings, workspace.build_cache)
    return BenchmarkTarget.choose(loaded, op_type, variant, dtype, layout)


def target_of(workspace: Workspace, key: ModelKey) -> BenchmarkTarget:
    """Returns the target that measures a model's kernels."""
    return choose_target(workspace, key.family, key.op_type, key.variant, key.dtype, key.layout)


def kernel_of(selector: Selector, name: str) -> Kernel:
    """Returns a kernel that a model ranks. If its name has no parameters, the model's table has."""
    kernel = Kernel.named(name)
    if not parse_name(name).guessed:
        return kernel
    table = selector.model.kernels
    if name in table.names:
        return replace(kernel, parameters=table.parameters(table.names.index(name)))
    return replace(kernel, parameters=selector.choose([name]).parameters(name))
