"""The families that can be built here."""

from kernel_pipeline.measure.families.base import Family
from kernel_pipeline.measure.families.ck.family import CkFamily
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.families.triton import TritonFamily

_ALL: tuple[type[Family], ...] = (TritonFamily, CpuFamily, CkFamily)
FAMILIES = {family.name: family for family in _ALL}
