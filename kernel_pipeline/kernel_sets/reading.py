"""Reads a kernel set in any of tile_engine's forms. A mistake is named by its key path."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from kernel_pipeline.common.archs import bare_arch
from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.kernel_sets.axes import Axis, read_axis
from kernel_pipeline.kernel_sets.kernel_set import (
    CONV_DEFAULTS,
    CONV_VARIANTS,
    GEMM_DEFAULTS,
    NINE,
    KernelSet,
    Product,
)
from kernel_pipeline.kernel_sets.listed import listed_set
from kernel_pipeline.kernel_sets.tables import Tables
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.ck_conv import STOCK_TILES
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import BYTES, canonical_dtype, usual_dtypes

_GEMM_VARIANTS = ("standard", "preshuffle", "multi_d", "stream_k", "batched", "grouped")
_TRAITS = {name: name for name in ("pipeline", "scheduler", "epilogue", "pad_m", "pad_n", "pad_k")}
_VECTORS = {f"vector_size_{operand}": f"vec_{operand}" for operand in "abc"}
# By block of the file: the axis that each key sets.
GEMM_BLOCKS = {
    "tile_config": {name: name for name in NINE},
    "trait_config": _TRAITS | {"persistent": "persistent"} | _VECTORS,
    "streamk_config": {"reduction_strategy": "reduction"},
    "multi_d_config": {"elementwise_ops": "elementwise", "num_d_tensors": "num_d"},
}
CONV_BLOCKS = {
    "tile_config": {name: name for name in NINE},
    "trait_config": (
        _TRAITS
        | {
            name: name
            for name in ("ndim_spatial", "num_groups_to_merge", "explicit_gemm", "two_stage")
        }
        | {"double_smem_buffer": "has_dsb", "split_image": "has_si", "data_type": "data_type"}
    ),
    "vector_config": _VECTORS,
    "occupancy_config": {name: name for name in ("block_per_cu", "num_wave_groups")},
}
_TOP = {
    "kernel_set_name",
    "datatype",
    "layout",
    "gpu_targets",
    "gpu_target",
    "variant",
    "problem",
    "ndim",
    "kernels",
}
_TOP |= {
    "k_block_per_cu",
    "permute_n",
    "group_size_k",
    "multi_abd_config",
    *GEMM_BLOCKS,
    *CONV_BLOCKS,
}
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "scheduler": ("intrawave", "interwave", "default"),
    "epilogue": ("cshuffle", "default", "tdm"),
    "reduction": ("atomic", "linear", "tree"),
    "ndim_spatial": (1, 2, 3),
    "data_type": tuple(BYTES),
}
_CONV_PIPELINES = (
    "basic_v1",
    "mem",
    "compv3",
    "compv4",
    "compv5",
    "compv6",
    "comp_async",
    "basic_async_v1",
)


@dataclass(frozen=True)
class Context:
    """What stands in where the file is silent, as tile_engine's own files are."""

    arch: str | None = None
    """Unlike the rest, this replaces the file's targets."""
    dtype: str | None = None
    layout: str | None = None
    gemm_variant: str = "standard"


def read_set(path: Path, tables: Tables, context: Context) -> KernelSet:
    with errors_name(path):
        content = read_mapping(path) if path.suffix in (".yaml", ".yml") else read_json(path)
        return read_content(content, path.name.partition(".")[0], tables, context)


def read_content(content: Any, usual_name: str, tables: Tables, context: Context) -> KernelSet:
    telling = {"tile_config", "trait_config", "kernels", "kernel_set_name"}
    if not isinstance(content, dict) or not telling & set(content):
        raise PipelineError("not a kernel set: it has no tile_config, trait_config or kernels")
    return _Reader(content, tables, context).read(usual_name)


class _Reader:
    def __init__(self, content: dict[str, Any], tables: Tables, context: Context) -> None:
        self._content, self._tables, self._context = content, tables, context
        self._warnings: list[str] = []

    def read(self, stem: str) -> KernelSet:
        content = self._content
        self._check_keys(content, "", _TOP)
        name, targets = content.get("kernel_set_name", stem), self._targets()
        if not isinstance(name, str):
            raise PipelineError("kernel_set_name: expected text")
        if "kernels" in content:
            found = listed_set(name, targets, content["kernels"])
        else:
            variant = canonical_direction(str(content.get("variant", self._context.gemm_variant)))
            read_axis(variant, "variant", str, (*_GEMM_VARIANTS, *CONV_VARIANTS))
            is_conv_form = "ndim" in content or {"input", "weight"} & set(self._block("datatype"))
            variant = "forward" if is_conv_form and "variant" not in content else variant
            make = self._conv if variant in CONV_VARIANTS else self._gemm
            found = KernelSet(
                name, targets, [each for arch in targets for each in make(arch, variant)]
            )
        found.warnings = list(dict.fromkeys(self._warnings))
        return found

    def _targets(self) -> list[str]:
        key = "gpu_targets" if "gpu_targets" in self._content else "gpu_target"
        given = self._content.get(key, "gfx942")
        given = [
            bare_arch(each) if isinstance(each, str) else each
            for each in (given if isinstance(given, list) else [given])
        ]
        targets = read_axis(given, key, str).values()
        return (
            read_axis(bare_arch(self._context.arch), "--arch", str).values()
            if self._context.arch
            else targets
        )

    def _gemm(self, arch: str, variant: str) -> list[Product]:
        content, old = self._content, self._block("problem")
        axes = _single(GEMM_DEFAULTS | {"num_d": 2 * (variant == "multi_d")}) | self._axes(
            GEMM_BLOCKS, GEMM_DEFAULTS
        )
        for key, name, kind in (
            ("k_block_per_cu", "block_per_cu", int),
            ("permute_n", "permute_n", bool),
        ):
            if key in content:
                axes[name] = read_axis(content[key], key, kind)
        self._check_keys(
            old, "problem.", [f"{what}_{x}" for what in ("layout", "datatype") for x in "abc"]
        )
        layout = read_axis(content.get("layout", self._context.layout or "rcr"), "layout", str)
        if odd := [each for each in layout.values() if not re.fullmatch("[rc]{3,4}", each)]:
            raise PipelineError(
                f"layout: expected three or four of the letters r and c, not {odd[0]!r}"
            )
        if any(f"layout_{operand}" in old for operand in "abc"):
            letters = [
                read_axis(old.get(f"layout_{x}", usual), f"problem.layout_{x}", str, "rc").values()
                for x, usual in zip("abc", "rcr", strict=True)
            ]
            layout = Axis(["".join(each) for each in product(*letters)])
        dtypes = self._dtypes(("a", "b", "c", "acc"))
        for operand in (operand for operand in "abc" if f"datatype_{operand}" in old):
            dtypes[f"dtype_{operand}"] = read_axis(
                old[f"datatype_{operand}"], f"problem.datatype_{operand}", str, tuple(BYTES)
            )
        if old and dtypes["dtype_a"].values() == ["int8"]:
            dtypes["dtype_acc"] = Axis(["int32"])
        ordered = {name: axes[name] for name in (*NINE, *_TRAITS)} | axes
        return [Product(arch, variant, dtypes | {"layout": layout} | ordered)]

    def _conv(self, arch: str, variant: str) -> list[Product]:
        content, given = self._content, self._axes(CONV_BLOCKS, CONV_DEFAULTS)
        axes = _single(CONV_DEFAULTS)
        for key, name, kind in (("ndim", "ndim_spatial", int), ("layout", "layout", str)):
            if key in content:
                given[name] = read_axis(content[key], key, kind, _ALLOWED.get(name, ()))
        dtypes = given.pop("data_type", None)
        if "tile_config" not in content:  # tile_engine's form: an allow-list over CK's own tiles
            axes = {"stock_tile": Axis(range(len(STOCK_TILES)))} | {
                n: a for n, a in axes.items() if n not in NINE
            }
            axes |= {
                "pipeline": Axis(_CONV_PIPELINES),
                "scheduler": Axis(("intrawave", "interwave")),
            }
            axes["two_stage"] = Axis((False, True) if variant == "bwd_weight" else (False,))
            if not dtypes and "datatype" not in content:
                dtypes = Axis(
                    [self._context.dtype]
                    if self._context.dtype
                    else self._tables.conv_dtypes.get(arch, ["fp16"])
                )
        choices = (
            [_single(usual_dtypes(each)) for each in dtypes.values()]
            if dtypes
            else [self._dtypes(("input", "weight", "output", "acc"))]
        )
        return [Product(arch, variant, choice | axes | given) for choice in choices]

    def _dtypes(self, keys: tuple[str, ...]) -> dict[str, Axis]:
        given = self._content.get("datatype")
        if isinstance(given, str):
            return _single(
                usual_dtypes(
                    read_axis(canonical_dtype(given), "datatype", str, tuple(BYTES)).values()[0]
                )
            )
        block = self._block("datatype")
        self._check_keys(block, "datatype.", keys, closed=True)
        usual = usual_dtypes("fp16" if block else self._context.dtype or "fp16")
        return {
            name: read_axis(block.get(key, default), f"datatype.{key}", str, tuple(BYTES))
            for key, (name, default) in zip(keys, usual.items(), strict=True)
        }

    def _axes(self, blocks: dict[str, dict[str, str]], defaults: dict[str, Any]) -> dict[str, Axis]:
        axes = {}
        for title, keys in blocks.items():
            block = self._block(title)
            self._check_keys(block, f"{title}.", keys, closed=title == "tile_config")
            for key, name in keys.items():
                if key in block:
                    axes[name] = read_axis(
                        block[key],
                        f"{title}.{key}",
                        type(defaults.get(name, "")),
                        _ALLOWED.get(name, ()),
                    )
        known = self._tables.pipelines.lds_share
        self._warnings += [
            f"trait_config.pipeline: no rule knows {each!r}"
            for each in axes.get("pipeline", Axis(())).values()
            if each not in known
        ]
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
        """CK adds keys often, so a new one is passed over. One that looks like a slip is not."""
        for key in (str(key) for key in block if key not in known and not str(key).startswith("_")):
            near = difflib.get_close_matches(key, known, 1, 0.85)
            if near or closed:
                raise PipelineError(
                    f"{path}{key}: unknown key;"
                    f" {f'is it {near[0]}?' if near else 'expected ' + ', '.join(known)}"
                )
            self._warnings.append(f"{path}{key}: unknown key, passed over")


def _single(values: dict[str, Any]) -> dict[str, Axis]:
    return {name: Axis([value]) for name, value in values.items()}
