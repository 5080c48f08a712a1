"""The families that can be built here. A new one is one file and one row."""

from pathlib import Path

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.ck.building.family import CkFamily
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.families.own.command import CommandFamily
from kernel_pipeline.measure.families.own.file import family_paths, read_family
from kernel_pipeline.measure.families.own.function import FunctionFamily
from kernel_pipeline.measure.families.triton import TritonFamily
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.sources import AUTOTUNE_FAMILY

_BUILT_IN: dict[str, type[MeasurableFamily]] = {
    "triton": TritonFamily,
    "cpu": CpuFamily,
    "ck": CkFamily,
}


def family_names(settings: Settings) -> list[str]:
    """Lists the built-in families, then the workspace's own."""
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
