"""The families that can be built here. A new one is one file and one row."""

from pathlib import Path

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.families.ck.family import CkFamily
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.families.triton import TritonFamily


def load_families(settings: Settings, build_cache: Path) -> dict[str, MeasurableFamily]:
    """Makes each family, by name. None reads a setting or a file before it is used."""
    families = (
        TritonFamily(settings, build_cache),
        CpuFamily(settings, build_cache),
        CkFamily(settings, build_cache),
    )
    return {family.name: family for family in families}
