"""Declares a kernel set in C++, in the form that keeps every parameter that CK can declare."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.common.cpp_names import identifier
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    CONV_DEFAULTS,
    GEMM_DEFAULTS,
    KernelProduct,
    KernelSet,
    kernel_names,
    triple,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import counted

NAME_COMMENT = "// kernel: "
_NO_INCLUDE = "CK's builder reads one source file and follows no include, so paste this text there"
# What a declaration has no setter for.
_LOST_IN_GEMM = {name: name for name in ("persistent", "permute_n")}
_LOST_IN_GEMM |= {"block_per_cu": "k_block_per_cu"} | {f"vec_{x}": "vector widths" for x in "abc"}
_LOST_IN_CONV = {name: name for name in ("two_stage", "explicit_gemm")}
_LOST_IN_CONV |= {"has_si": "split_image"} | {f"pad_{x}": "pads that are off" for x in "mnk"}
# CK's example_kernel_builder.py has these built in, whatever the arch.
_BUILDER_WAVES = ((1, 4, 1), (2, 2, 1), (4, 1, 1))
_BUILDER_WARP_TILES = 16


@dataclass(frozen=True)
class Declarations:
    text: str
    warnings: list[str]
    """What the declarations leave out, and what CK's builder would make of them."""


def declare(
    kernel_set: KernelSet, keep: Callable[[KernelProduct, pd.DataFrame], np.ndarray] | None = None
) -> Declarations:
    if kernel_set.foreign:
        raise PipelineError(
            "only CK's plain GEMM and convolution kernels can be declared, not"
            f" {some_of(kernel_set.foreign, 3)}"
        )
    blocks: dict[bool, dict[str, list[str]]] = {}
    lost: Counter[str] = Counter()
    misread: dict[str, list[str]] = {}
    for product, chunk in kernel_set.chunks():
        kernels = chunk[keep(product, chunk)] if keep else chunk
        names = kernel_names(product, kernels)
        for name, kernel in zip(names, kernels.to_dict("records"), strict=True):
            call = _conv(product, kernel) if product.is_conv else _gemm(product, kernel)
            blocks.setdefault(product.is_conv, {}).setdefault(call, []).append(name)
            lost.update(sorted(_lost(product, kernel)))
            for change in _builder_changes(product, kernel):
                misread.setdefault(change, []).append(name)
    if not blocks:
        raise PipelineError("there is no valid kernel to declare")
    warnings = [
        f"the declarations cannot express {what}, which {counted(count, 'kernel', 'has')}: it is"
        " left out"
        for what, count in lost.items()
    ]
    warnings += [
        f"CK's example_kernel_builder.py would build something else for"
        f" {counted(len(names), 'kernel')}, as it {change}: {some_of(names, 3)}."
        " `export --format tile-engine` avoids that script"
        for change, names in misread.items()
    ]
    lines = [f"// Note: {note}." for note in (_NO_INCLUDE, *warnings)]
    for is_conv, calls in blocks.items():
        macro = "DECL_GROUPED_CONV_KERNEL_SET" if is_conv else "DECL_KERNEL_SET"
        lines.append(f"{macro}({identifier(kernel_set.name)},")
        for call, names in calls.items():
            lines += [*(f"    {NAME_COMMENT}{name}" for name in dict.fromkeys(names)), call]
        lines.append(");")
    return Declarations("\n".join(lines) + "\n", warnings)


def _lost(product: KernelProduct, kernel: Mapping[str, Any]) -> set[str]:
    defaults = CONV_DEFAULTS if product.is_conv else GEMM_DEFAULTS
    no_setter = _LOST_IN_CONV if product.is_conv else _LOST_IN_GEMM
    lost = {what for name, what in no_setter.items() if kernel[name] != defaults[name]}
    if product.variant in ("stream_k", "batched", "grouped"):
        lost.add(f"the {product.variant} variant")
    if not product.is_conv and len(kernel["layout"]) > 3:
        lost.add("the layout of D")
    return lost


def _builder_changes(product: KernelProduct, kernel: Mapping[str, Any]) -> Iterator[str]:
    """Yields each way in which CK's example_kernel_builder.py departs from the declaration."""
    if product.is_conv:
        yield "reads a convolution's tile as (G, M, N), not as (M, N, K)"
        return
    if triple(kernel, "warp") not in _BUILDER_WAVES:
        yield "replaces every wave layout but 1x4x1, 2x2x1 and 4x1x1"
    rows, columns = (kernel[f"tile_{x}"] // max(kernel[f"warp_tile_{x}"], 1) for x in "mn")
    if rows * columns > _BUILDER_WARP_TILES:
        yield f"rewrites the warp tile where a tile holds more than {_BUILDER_WARP_TILES} of them"
    if kernel["scheduler"] == "interwave" and kernel["pipeline"] in ("compv3", "compv4"):
        yield "turns interwave into intrawave for compv3 and compv4"
    if kernel["dtype_a"] != kernel["dtype_b"]:
        yield "reads only the type of A"
    if product.variant == "preshuffle":
        yield "does not read preshuffle"


def _gemm(product: KernelProduct, k: Mapping[str, Any]) -> str:
    signature = _dtype(k) + _call("layout", k["layout"][:3])
    if product.variant == "multi_d":
        signature += _call("elementwise", k["elementwise"], k["num_d"])
    traits = _call("pad", *triple(k, "pad"))
    if product.variant == "preshuffle":
        traits += _call("preshuffle", True)
    return _add("Kernel", signature, k, traits, product.arch)


def _conv(product: KernelProduct, k: Mapping[str, Any]) -> str:
    signature = _dtype(k) + _call("layout", k["layout"]) + _call("conv_type", product.variant)
    signature += _call("dims", k["ndim_spatial"])
    traits = "\n             " + _call("vector_sizes", k["vec_a"], k["vec_b"], k["vec_c"])
    for name in ("block_per_cu", "num_wave_groups", "num_groups_to_merge"):
        traits += _call(name, k[name])
    traits += _call("double_smem_buffer", k["has_dsb"])
    return _add("GroupedConv", signature, k, traits, product.arch)


def _add(prefix: str, signature: str, k: Mapping[str, Any], more: str, arch: str) -> str:
    parts = {"tile": "tile", "wave": "warp", "warp": "warp_tile"}
    shape = "".join(_call(setter, *triple(k, part)) for setter, part in parts.items())
    traits = "".join(_call(name, k[name]) for name in ("pipeline", "scheduler", "epilogue"))
    builder = f"ck_tile::dispatcher::{prefix}"
    return (
        f"    .add({builder}Signature(){signature},\n"
        f"         {builder}Algorithm(){shape}\n"
        f"             {traits}{more},\n"
        f'         "{arch}")'
    )


def _dtype(k: Mapping[str, Any]) -> str:
    types = [k[f"dtype_{operand}"] for operand in ("a", "b", "c", "acc")]
    return _call("dtype", *(types[:1] if types == [types[0]] * 3 + ["fp32"] else types))


def _call(setter: str, *values: object) -> str:
    """Spells a setter's call. Every text here is a checked word, so quotes are enough."""
    texts = (f'"{value}"' if isinstance(value, str) else str(value).lower() for value in values)
    return f".{setter}({', '.join(texts)})"
