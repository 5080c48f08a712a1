"""A set of kernels: the product of some axes, or a list of names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.libraries.ck.kernel_sets.axes import Axis
from kernel_pipeline.runtime.families.ck_conv import STOCK_TILES, stock_waves

NINE = tuple(f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk")
CONV_VARIANTS = ("forward", "bwd_data", "bwd_weight")
COMMON_DEFAULTS: dict[str, Any] = {
    **dict(zip(NINE, (128, 128, 32, 2, 2, 1, 32, 32, 16), strict=True)),
    "scheduler": "intrawave",
    "epilogue": "cshuffle",
}
GEMM_DEFAULTS = COMMON_DEFAULTS | {
    "pipeline": "compv4",
    **dict.fromkeys(("pad_m", "pad_n", "pad_k", "persistent", "permute_n"), False),
    **dict.fromkeys(("vec_a", "vec_b", "vec_c", "num_d"), 0),
    "reduction": "atomic",
    "elementwise": "PassThrough",
    "block_per_cu": 1,
}
CONV_DEFAULTS = COMMON_DEFAULTS | {
    "pipeline": "compv3",
    "layout": "nhwgc",
    "ndim_spatial": 2,
    **dict.fromkeys(("pad_m", "pad_n", "pad_k"), True),
    **dict.fromkeys(("has_dsb", "has_si", "explicit_gemm", "two_stage"), False),
    **dict.fromkeys(("num_groups_to_merge", "block_per_cu", "num_wave_groups"), 1),
    **{"vec_a": 4, "vec_b": 8, "vec_c": 8},
}
Chunks = Iterator[tuple["Product", pd.DataFrame]]
_CHUNK = 500_000
_WIDTHS = ("vec_a", "vec_b", "vec_c")
_CONV_FLAGS = {"has_dsb": "dsb", "has_si": "si", "two_stage": "2stage"}
_STOCK = pd.DataFrame(
    [dict(zip(NINE, (*tile, *stock_waves(tile).values()), strict=True)) for tile in STOCK_TILES]
)


@dataclass(frozen=True)
class Product:
    """Kernels for one target and variant. The first axis varies slowest."""

    arch: str
    variant: str
    axes: dict[str, Axis]
    """`stock_tile` stands for the nine numbers of one of CK's convolution tiles."""
    name: str | None = None
    """The one kernel's name, where the set gave it."""

    @property
    def is_conv(self) -> bool:
        return self.variant in CONV_VARIANTS

    @property
    def count(self) -> int:
        return prod(len(axis) for axis in self.axes.values())

    def chunks(self, most: int | None = None) -> Iterator[pd.DataFrame]:
        """Yields the first `most` kernels in tables of one row a kernel."""
        end = min(self.count, most or self.count)
        values = {name: axis.values(most) for name, axis in self.axes.items()}
        for start in range(0, end, _CHUNK):
            rest = np.arange(start, min(start + _CHUNK, end))
            columns: dict[str, Any] = {}
            for name, axis in reversed(self.axes.items()):
                index = np.zeros(len(rest), np.int8)
                if len(axis) > 1:
                    rest, index = np.divmod(rest, len(axis))
                if isinstance(values[name][0], str):
                    columns[name] = pd.Categorical.from_codes(index, values[name])
                else:
                    columns[name] = np.array(values[name])[index]
            if (stock := columns.pop("stock_tile", None)) is not None:
                columns |= {name: _STOCK[name].to_numpy()[stock] for name in NINE}
            yield pd.DataFrame(columns, copy=False)


@dataclass
class KernelSet:
    name: str
    targets: list[str]
    products: list[Product]
    foreign: list[str] = field(default_factory=list)
    """Listed kernels that CK's parameters do not describe. No rule of CK's applies to them."""
    warnings: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(product.count for product in self.products) + len(self.foreign)

    def chunks(self) -> Chunks:
        return ((product, chunk) for product in self.products for chunk in product.chunks())

    def first_names(self, most: int) -> list[str]:
        names = self.foreign[:most]
        for product in self.products:
            if len(names) < most:
                for chunk in product.chunks(most - len(names)):
                    names += kernel_names(product, chunk)
        return names


def kernel_names(product: Product, kernels: pd.DataFrame) -> list[str]:
    """Spells the kernels' names as CK's dispatcher does."""
    if product.name:
        return [product.name] * len(kernels)
    spell = _conv_name if product.is_conv else _gemm_name
    return [spell(product.variant, kernel) for kernel in kernels.to_dict("records")]


def triple(kernel: Mapping[str, Any], part: str) -> tuple[int, ...]:
    return tuple(kernel[f"{part}_{axis}"] for axis in "mnk")


def _triples(kernel: Mapping[str, Any]) -> list[str]:
    return ["x".join(map(str, triple(kernel, part))) for part in ("tile", "warp", "warp_tile")]


def _gemm_name(variant: str, k: Mapping[str, Any]) -> str:
    flags = [str(k[name]) for name in ("pad_m", "pad_n", "pad_k", "persistent")]
    traits = [k[name] for name in ("dtype_a", "layout", "pipeline", "epilogue", "scheduler")]
    widths = [k[name] for name in _WIDTHS]
    vectors = "_vec{}_{}_{}".format(*widths) if any(widths) else ""
    suffix = {
        "standard": "",
        "preshuffle": "_preshuffle_permuteN" if k["permute_n"] else "_preshuffle",
        "stream_k": "_streamk" if k["reduction"] == "atomic" else f"_streamk_{k['reduction']}",
        "multi_d": f"_multid_{k['elementwise']}_d{k['num_d']}",
    }.get(variant, f"_{variant}")
    return "_".join(["gemm", *traits, *flags, *_triples(k)]) + vectors + suffix


def has_stock_shape(k: Mapping[str, Any]) -> bool:
    """Tells whether a convolution has CK's usual waves, vector widths and epilogue for its tile."""
    usual = {name: CONV_DEFAULTS[name] for name in (*_WIDTHS, "epilogue")}
    return all(k[name] == value for name, value in (usual | stock_waves(triple(k, "tile"))).items())


def _conv_name(variant: str, k: Mapping[str, Any]) -> str:
    tiles = _triples(k)
    ndim = f"{k['ndim_spatial']}d"
    if has_stock_shape(k) and k["layout"] in ("nhwgc", "ndhwgc"):
        parts = [variant, k["dtype_a"], ndim, tiles[0], k["pipeline"], k["scheduler"]]
    else:  # only the generated header's form has room for the rest
        parts = [variant.replace("forward", "fwd"), k["dtype_a"], k["layout"], ndim]
        parts += [k["pipeline"], k["epilogue"], k["scheduler"], *tiles]
    if any(k[name] != CONV_DEFAULTS[name] for name in _WIDTHS):
        parts.append("vec{vec_a}_{vec_b}_{vec_c}".format_map(k))
    if k["num_groups_to_merge"] != 1:
        parts.append(f"gm{k['num_groups_to_merge']}")
    parts += [mark for name, mark in _CONV_FLAGS.items() if k[name]]
    return "_".join(["grouped_conv", *parts])
