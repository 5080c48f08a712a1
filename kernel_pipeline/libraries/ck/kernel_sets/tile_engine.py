"""Writes one kernel as a tile_engine configuration in which every key has a single value."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    CkKernel,
    KernelProduct,
    describe_ck_kernel,
    has_stock_shape,
    kernel_names,
    listed_set,
    triple,
)
from kernel_pipeline.libraries.ck.kernel_sets.reading import (
    CONV_BLOCKS,
    GEMM_BLOCKS,
    SetContext,
    read_content,
)
from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables, faults
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names.ck.tile import FULL_BUDGET, STOCK_TILES, split_budget

_BLOCK_VARIANTS = {"streamk_config": "stream_k", "multi_d_config": "multi_d"}


@dataclass(frozen=True)
class Configurations:
    by_kernel: dict[str, dict[str, Any]]
    warnings: list[str]
    """Where CK's loader would not give just that kernel."""


def configurations(names: list[str], arch: str, tables: RuleTables) -> Configurations:
    """Returns each kernel's configuration. Raises unless each reads back as that very kernel."""
    listed = listed_set("", [arch], names)
    if listed.foreign:
        raise PipelineError(
            "only CK's plain GEMM and convolution kernels have a tile_engine configuration, not"
            f" {some_of(listed.foreign, 3)}. `--format kernel-set` lists any kernels"
        )
    by_kernel: dict[str, dict[str, Any]] = {}
    caveats: dict[str, list[str]] = {}
    for name, product in zip(dict.fromkeys(names), listed.products, strict=True):
        table = next(product.chunks())
        kernel = table.to_dict("records")[0]
        by_kernel[name] = _content(product, kernel)
        if _read_back(by_kernel[name], tables) != describe_ck_kernel(name):
            raise PipelineError(f"a tile_engine configuration cannot describe {name}")
        broken = [rule for rule, mask in faults(product, table, tables, []) if mask.any()]
        dropped = [f"today's CK may drop or change these, as {rule}" for rule in broken]
        for caveat in (*dropped, *_caveats(product, kernel)):
            caveats.setdefault(caveat, []).append(name)
    warnings = [f"{caveat}: {some_of(kernels, 3)}" for caveat, kernels in caveats.items()]
    return Configurations(by_kernel, warnings)


def _content(product: KernelProduct, kernel: Mapping[str, Any]) -> dict[str, Any]:
    operands = ("input", "weight", "output", "acc") if product.is_conv else ("a", "b", "c", "acc")
    dtypes = (kernel[f"dtype_{operand}"] for operand in ("a", "b", "c", "acc"))
    content: dict[str, Any] = {
        "variant": product.variant,
        "gpu_targets": [product.arch],
        "datatype": dict(zip(operands, dtypes, strict=True)),
        "layout": kernel["layout"],
    }
    if product.is_conv:
        # An old name lacks the scheduler, so the filter takes today's spelling.
        (name,) = kernel_names(replace(product, name=None), pd.DataFrame([kernel]))
        content["_filter"] = f"c.name == {name!r}"
        content["ndim"] = kernel["ndim_spatial"]
    elif product.variant == "preshuffle":
        content["permute_n"] = kernel["permute_n"]
    values = {**kernel, "data_type": kernel["dtype_a"]}
    for title, keys in (CONV_BLOCKS if product.is_conv else GEMM_BLOCKS).items():
        if _BLOCK_VARIANTS.get(title, product.variant) == product.variant:
            # One of CK's loaders puts its own default in the place of a bare value.
            content[title] = {key: {"values": [values[name]]} for key, name in keys.items()}
    return content


def _read_back(content: dict[str, Any], tables: RuleTables) -> CkKernel | None:
    try:
        (product,) = read_content(content, "", tables, SetContext()).products
    except PipelineError:
        return None
    (name,) = kernel_names(product, next(product.chunks()))
    return describe_ck_kernel(name)


def _caveats(product: KernelProduct, kernel: Mapping[str, Any]) -> Iterator[str]:
    if not product.is_conv:
        if product.variant == "stream_k":
            yield "CK reads no variant from a file, so build these apart, as stream-K"
        if split_budget(product.name or "")[1] != FULL_BUDGET:
            yield "a file holds no Stream-K budget, so launch these with CK_TILE_STREAMK_BUDGET_PCT"
        if any(kernel[f"vec_{operand}"] for operand in "abc"):
            yield (
                "CK's GEMM driver takes vector widths from its problems, not from a file, and"
                " builds these only if a problem needs them: call expand_sweep yourself"
            )
        if kernel["permute_n"]:
            yield "CK's expand_sweep reads no permute_n, and builds these without it"
        return
    is_stock = triple(kernel, "tile") in STOCK_TILES and has_stock_shape(kernel)
    if is_stock and kernel["layout"] == "nhwgc":
        yield (
            "CK's convolution sweep reads no tile from a file, and gives each of its own tiles:"
            " pass each file's `_filter` as --filter to keep only these"
        )
    else:
        yield "CK's convolution sweep has only its own tiles and layout, and cannot give these"
