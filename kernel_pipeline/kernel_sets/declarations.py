"""A kernel set as C++ declarations, in the form that keeps every parameter that CK can declare."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.kernel_sets.example_builder import builder_changes
from kernel_pipeline.kernel_sets.kernel_set import (
    CONV_DEFAULTS,
    GEMM_DEFAULTS,
    KernelSet,
    Product,
    kernel_names,
    triple,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of

NAME_MARK = "// kernel: "
_NO_INCLUDE = "CK's builder reads one source file and follows no include, so paste this text there"
_NO_SETTER = {
    False: (
        {"persistent": "persistent", "permute_n": "permute_n", "block_per_cu": "k_block_per_cu"}
        | {f"vec_{x}": "vector widths" for x in "abc"}
    ),
    True: (
        {"has_si": "split_image", "two_stage": "two_stage", "explicit_gemm": "explicit_gemm"}
        | {f"pad_{x}": "pads that are off" for x in "mnk"}
    ),
}


@dataclass(frozen=True)
class Declared:
    text: str
    warnings: list[str]
    """What the declarations leave out, and what CK's builder would make of them."""


def declare(
    kernel_set: KernelSet, keep: Callable[[Product, pd.DataFrame], np.ndarray] | None = None
) -> Declared:
    if kernel_set.foreign:
        raise PipelineError(
            "only CK's plain GEMM and convolution kernels can be declared, not"
            f" {some_of(kernel_set.foreign, 3)}"
        )
    blocks: dict[bool, dict[str, list[str]]] = {}
    lost: Counter[str] = Counter()
    misread: dict[str, list[str]] = {}
    for product in kernel_set.products:
        for chunk in product.chunks():
            kernels = chunk[keep(product, chunk)] if keep else chunk
            for name, kernel in zip(
                kernel_names(product, kernels), kernels.to_dict("records"), strict=True
            ):
                call = (_conv if product.is_conv else _gemm)(product, kernel)
                blocks.setdefault(product.is_conv, {}).setdefault(call, []).append(name)
                lost.update(_lost(product, kernel))
                for change in builder_changes(product, kernel):
                    misread.setdefault(change, []).append(name)
    if not blocks:
        raise PipelineError("there is no valid kernel to declare")
    warnings = [
        f"the declarations cannot express {what}, which {count:,} kernels have: they are declared"
        " without it"
        for what, count in lost.items()
    ]
    warnings += [
        f"CK's example_kernel_builder.py would build something else for {len(names):,} kernels, as"
        f" it {change}: {some_of(names, 3)}. `export --format tile-engine` avoids that script"
        for change, names in misread.items()
    ]
    lines = [f"// Note: {note}." for note in (_NO_INCLUDE, *warnings)]
    for is_conv, calls in blocks.items():
        macro = "DECL_GROUPED_CONV_KERNEL_SET" if is_conv else "DECL_KERNEL_SET"
        lines.append(f"{macro}({identifier(kernel_set.name)},")
        for call, names in calls.items():
            lines += [*(f"    {NAME_MARK}{name}" for name in dict.fromkeys(names)), call]
        lines.append(");")
    return Declared("\n".join(lines) + "\n", warnings)


def identifier(text: str) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return word if word[:1].isalpha() else f"set_{word}"


def _lost(product: Product, kernel: Mapping[str, Any]) -> set[str]:
    defaults = CONV_DEFAULTS if product.is_conv else GEMM_DEFAULTS
    lost = {
        what for name, what in _NO_SETTER[product.is_conv].items() if kernel[name] != defaults[name]
    }
    if product.variant in ("stream_k", "batched", "grouped"):
        lost.add(f"the {product.variant} variant")
    if not product.is_conv and len(kernel["layout"]) > 3:
        lost.add("the layout of D")
    return lost


def _gemm(product: Product, k: Mapping[str, Any]) -> str:
    signature = _dtype(k) + _call("layout", k["layout"][:3])
    if product.variant == "multi_d":
        signature += _call("elementwise", k["elementwise"], k["num_d"])
    traits = _call("pad", *triple(k, "pad")) + _call("preshuffle", True) * (
        product.variant == "preshuffle"
    )
    return _add("Kernel", signature, k, traits, product.arch)


def _conv(product: Product, k: Mapping[str, Any]) -> str:
    signature = (
        _dtype(k)
        + _call("layout", k["layout"])
        + _call("conv_type", product.variant)
        + _call("dims", k["ndim_spatial"])
    )
    traits = "\n             " + _call("vector_sizes", k["vec_a"], k["vec_b"], k["vec_c"])
    traits += "".join(
        _call(name, k[name]) for name in ("block_per_cu", "num_wave_groups", "num_groups_to_merge")
    )
    return _add(
        "GroupedConv",
        signature,
        k,
        traits + _call("double_smem_buffer", k["has_dsb"]),
        product.arch,
    )


def _add(prefix: str, signature: str, k: Mapping[str, Any], more: str, arch: str) -> str:
    shape = "".join(
        _call(setter, *triple(k, part))
        for setter, part in (("tile", "tile"), ("wave", "warp"), ("warp", "warp_tile"))
    )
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
    """Every text here is a checked word, so quotes are enough."""
    texts = (f'"{value}"' if isinstance(value, str) else str(value).lower() for value in values)
    return f".{setter}({', '.join(texts)})"
