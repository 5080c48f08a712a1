"""Reads a kernel set in any of tile_engine's forms. A mistake is named by its key path."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.hardware import bare_arch
from kernel_pipeline.common.streams import read_json
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    CONV_DEFAULTS,
    CONV_VARIANTS,
    GEMM_DEFAULTS,
    SHAPE_PARAMETERS,
    KernelProduct,
    KernelSet,
    SetAxis,
    listed_set,
    read_axis,
)
from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables
from kernel_pipeline.runtime.dtypes import BYTES, canonical_dtype, usual_dtypes
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.ck.tile import STOCK_TILES
from kernel_pipeline.runtime.ops import canonical_direction

_GEMM_VARIANTS = ("standard", "preshuffle", "multi_d", "stream_k", "batched", "grouped")
_TRAITS = ("pipeline", "scheduler", "epilogue", "pad_m", "pad_n", "pad_k")
_CONV_TRAITS = ("ndim_spatial", "num_groups_to_merge", "explicit_gemm", "two_stage")
_VECTORS = {f"vector_size_{operand}": f"vec_{operand}" for operand in "abc"}
_CONV_FLAGS = {"double_smem_buffer": "has_dsb", "split_image": "has_si", "data_type": "data_type"}
# By block of the file: the axis that each key sets.
GEMM_BLOCKS = {
    "tile_config": {name: name for name in SHAPE_PARAMETERS},
    "trait_config": {name: name for name in (*_TRAITS, "persistent")} | _VECTORS,
    "streamk_config": {"reduction_strategy": "reduction"},
    "multi_d_config": {"elementwise_ops": "elementwise", "num_d_tensors": "num_d"},
}
CONV_BLOCKS = {
    "tile_config": {name: name for name in SHAPE_PARAMETERS},
    "trait_config": {name: name for name in (*_TRAITS, *_CONV_TRAITS)} | _CONV_FLAGS,
    "vector_config": _VECTORS,
    "occupancy_config": {name: name for name in ("block_per_cu", "num_wave_groups")},
}
_TOP = {"kernel_set_name", "kernels", "variant", "gpu_targets", "gpu_target"}
_TOP |= {"datatype", "layout", "problem", "ndim", "k_block_per_cu", "permute_n", "group_size_k"}
_TOP |= {"multi_abd_config", *GEMM_BLOCKS, *CONV_BLOCKS}
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "scheduler": ("intrawave", "interwave", "default"),
    "epilogue": ("cshuffle", "default", "tdm"),
    "reduction": ("atomic", "linear", "tree"),
    "ndim_spatial": (1, 2, 3),
    "data_type": tuple(BYTES),
}
_COMPUTE_PIPELINES = ("compv3", "compv4", "compv5", "compv6", "comp_async")
_CONV_PIPELINES = ("basic_v1", "mem", *_COMPUTE_PIPELINES, "basic_async_v1")


@dataclass(frozen=True)
class SetContext:
    """What stands in where the file is silent, as tile_engine's own files are."""

    arch: str | None = None
    """Unlike the rest, this replaces the file's targets."""
    dtype: str | None = None
    layout: str | None = None
    gemm_variant: str = "standard"


def read_set(path: Path, tables: RuleTables, context: SetContext) -> KernelSet:
    with errors_naming(path):
        return read_content(set_content(path), path.name.partition(".")[0], tables, context)


def set_content(path: Path) -> Any:
    return read_mapping(path) if path.suffix in (".yaml", ".yml") else read_json(path)


def read_content(
    content: Any, usual_name: str, tables: RuleTables, context: SetContext
) -> KernelSet:
    required = {"tile_config", "trait_config", "kernels", "kernel_set_name"}
    if not isinstance(content, dict) or not required & set(content):
        raise PipelineError("not a kernel set: it has no tile_config, trait_config or kernels")
    return _SetReader(content, tables, context).read(usual_name)


class _SetReader:
    def __init__(self, content: dict[str, Any], tables: RuleTables, context: SetContext) -> None:
        self._content = content
        self._tables = tables
        self._context = context
        self._warnings: list[str] = []

    def read(self, stem: str) -> KernelSet:
        content = self._content
        self._check_keys(content, "", _TOP)
        targets = self._targets()
        if not isinstance(name := content.get("kernel_set_name", stem), str):
            raise PipelineError("kernel_set_name: expected text")
        if "kernels" in content:
            kernel_set = listed_set(name, targets, content["kernels"])
        else:
            variant = canonical_direction(str(content.get("variant", self._context.gemm_variant)))
            read_axis(variant, "variant", str, (*_GEMM_VARIANTS, *CONV_VARIANTS))
            is_conv_form = "ndim" in content or {"input", "weight"} & set(self._block("datatype"))
            variant = "forward" if is_conv_form and "variant" not in content else variant
            make = self._conv if variant in CONV_VARIANTS else self._gemm
            products = [kernels for arch in targets for kernels in make(arch, variant)]
            kernel_set = KernelSet(name, targets, products)
        kernel_set.warnings = list(dict.fromkeys(self._warnings))
        return kernel_set

    def _targets(self) -> list[str]:
        key = "gpu_targets" if "gpu_targets" in self._content else "gpu_target"
        names = self._content.get(key, "gfx942")
        names = names if isinstance(names, list) else [names]
        archs = [bare_arch(name) if isinstance(name, str) else name for name in names]
        targets = read_axis(archs, key, str)
        if self._context.arch:
            targets = read_axis(bare_arch(self._context.arch), "--arch", str)
        return targets.values()

    def _gemm(self, arch: str, variant: str) -> list[KernelProduct]:
        old = self._block("problem")
        axes = _single(GEMM_DEFAULTS | {"num_d": 2 if variant == "multi_d" else 0})
        axes |= self._axes(GEMM_BLOCKS, GEMM_DEFAULTS)
        axes |= self._top_axes(GEMM_DEFAULTS, k_block_per_cu="block_per_cu", permute_n="permute_n")
        old_keys = [f"{what}_{x}" for what in ("layout", "datatype") for x in "abc"]
        self._check_keys(old, "problem.", old_keys)
        layout = self._gemm_layout(old)
        dtypes = self._dtypes(("a", "b", "c", "acc"))
        for operand in "abc":
            if (key := f"datatype_{operand}") in old:
                dtypes[f"dtype_{operand}"] = _dtype_axis(old[key], f"problem.{key}")
        if old and dtypes["dtype_a"].values() == ["int8"]:
            dtypes["dtype_acc"] = SetAxis(["int32"])
        ordered = {name: axes[name] for name in (*SHAPE_PARAMETERS, *_TRAITS)} | axes
        return [KernelProduct(arch, variant, dtypes | {"layout": layout} | ordered)]

    def _gemm_layout(self, old: dict[str, Any]) -> SetAxis:
        axis = read_axis(self._content.get("layout", self._context.layout or "rcr"), "layout", str)
        if odd := [layout for layout in axis.values() if not re.fullmatch("[rc]{3,4}", layout)]:
            expected = "three or four of the letters r and c"
            raise PipelineError(f"layout: expected {expected}, not {odd[0]!r}")
        if not any(f"layout_{operand}" in old for operand in "abc"):
            return axis
        letters = [
            read_axis(old.get(f"layout_{x}", usual), f"problem.layout_{x}", str, "rc").values()
            for x, usual in zip("abc", "rcr", strict=True)
        ]
        return SetAxis(["".join(layout) for layout in product(*letters)])

    def _conv(self, arch: str, variant: str) -> list[KernelProduct]:
        axes = _single(CONV_DEFAULTS)
        stated = self._axes(CONV_BLOCKS, CONV_DEFAULTS)
        stated |= self._top_axes(CONV_DEFAULTS, ndim="ndim_spatial", layout="layout")
        dtypes = stated.pop("data_type", SetAxis(())).values()
        if "tile_config" not in self._content:  # tile_engine's form: it filters CK's own tiles
            others = {name: axis for name, axis in axes.items() if name not in SHAPE_PARAMETERS}
            axes = {"stock_tile": SetAxis(range(len(STOCK_TILES)))} | others
            axes["pipeline"] = SetAxis(_CONV_PIPELINES)
            axes["scheduler"] = SetAxis(("intrawave", "interwave"))
            axes["two_stage"] = SetAxis((False, True) if variant == "bwd_weight" else (False,))
            if not dtypes and "datatype" not in self._content:
                usual = self._tables.conv_dtypes.get(arch, ["fp16"])
                dtypes = [self._context.dtype] if self._context.dtype else usual
        choices = [_single(usual_dtypes(dtype)) for dtype in dtypes]
        choices = choices or [self._dtypes(("input", "weight", "output", "acc"))]
        return [KernelProduct(arch, variant, choice | axes | stated) for choice in choices]

    def _dtypes(self, keys: tuple[str, ...]) -> dict[str, SetAxis]:
        datatype = self._content.get("datatype")
        if isinstance(datatype, str):
            (dtype,) = _dtype_axis(canonical_dtype(datatype), "datatype").values()
            return _single(usual_dtypes(dtype))
        block = self._block("datatype")
        self._check_keys(block, "datatype.", keys, closed=True)
        usual = usual_dtypes("fp16" if block else self._context.dtype or "fp16")
        return {
            name: _dtype_axis(block.get(key, default), f"datatype.{key}")
            for key, (name, default) in zip(keys, usual.items(), strict=True)
        }

    def _top_axes(self, defaults: dict[str, Any], **keys: str) -> dict[str, SetAxis]:
        return _read_axes(self._content, "", keys, defaults)

    def _axes(
        self, blocks: dict[str, dict[str, str]], defaults: dict[str, Any]
    ) -> dict[str, SetAxis]:
        axes: dict[str, SetAxis] = {}
        for title, keys in blocks.items():
            block = self._block(title)
            self._check_keys(block, f"{title}.", keys, closed=title == "tile_config")
            axes |= _read_axes(block, f"{title}.", keys, defaults)
        for pipeline in axes.get("pipeline", SetAxis(())).values():
            if pipeline not in self._tables.pipelines.lds_share:
                self._warnings.append(f"trait_config.pipeline: no rule knows {pipeline!r}")
        return axes

    def _block(self, title: str) -> dict[str, Any]:
        block = self._content.get(title, {})
        if title == "datatype" and isinstance(block, str):
            return {}
        if not isinstance(block, dict):
            raise PipelineError(f"{title}: expected an object")
        return block

    def _check_keys(
        self, block: dict[str, Any], path: str, known: Collection[str], *, closed: bool = False
    ) -> None:
        """Refuses a key that looks like a slip. CK adds keys often, so a new one only warns."""
        for key in (str(key) for key in block if key not in known and not str(key).startswith("_")):
            if near := difflib.get_close_matches(key, known, 1, 0.85):
                raise PipelineError(f"{path}{key}: unknown key; is it {near[0]}?")
            if closed:
                raise PipelineError(f"{path}{key}: unknown key; expected {', '.join(known)}")
            self._warnings.append(f"{path}{key}: unknown key, passed over")


def _read_axes(
    block: dict[str, Any], at: str, keys: dict[str, str], defaults: dict[str, Any]
) -> dict[str, SetAxis]:
    """Reads those of `keys` that the block has. An axis's default gives its type."""
    return {
        axis: read_axis(block[key], at + key, type(defaults.get(axis, "")), _ALLOWED.get(axis, ()))
        for key, axis in keys.items()
        if key in block
    }


def _dtype_axis(content: Any, path: str) -> SetAxis:
    return read_axis(content, path, str, tuple(BYTES))


def _single(values: dict[str, Any]) -> dict[str, SetAxis]:
    return {name: SetAxis([value]) for name, value in values.items()}
