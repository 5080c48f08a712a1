"""A set of kernels: the product of some axes, or a list of names."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.dtypes import usual_dtypes
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.names.ck.tile import STOCK_TILES, stock_waves

SHAPE_PARAMETERS = tuple(
    f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"
)
CONV_VARIANTS = ("forward", "bwd_data", "bwd_weight")
COMMON_DEFAULTS: dict[str, Any] = {
    **dict(zip(SHAPE_PARAMETERS, (128, 128, 32, 2, 2, 1, 32, 32, 16), strict=True)),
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
Chunks = Iterator[tuple["KernelProduct", pd.DataFrame]]
_CHUNK = 500_000
_WIDTHS = ("vec_a", "vec_b", "vec_c")
_CONV_FLAGS = {"has_dsb": "dsb", "has_si": "si", "two_stage": "2stage"}
_STOCK = pd.DataFrame(
    [
        dict(zip(SHAPE_PARAMETERS, (*tile, *stock_waves(tile).values()), strict=True))
        for tile in STOCK_TILES
    ]
)
_LARGEST = 2**31 - 1
_RANGE_KEYS = ("values", "min", "max", "step", "exclude")
_KINDS = {
    int: f"a whole number up to {_LARGEST}",
    bool: "true or false",
    str: "a word of letters, digits and _",
}
GEMM_VARIANTS = {
    "gemm_universal": "standard",
    "batched_gemm": "batched",
    "gemm_preshuffle": "preshuffle",
    "grouped_gemm": "grouped",
}


@dataclass(frozen=True)
class SetAxis:
    """One key of a kernel set: a list or a range, counted without being expanded."""

    listed: Sequence[Any]
    excluded: frozenset[Any] = frozenset()

    def __len__(self) -> int:
        return len(self.listed) - sum(value in self.listed for value in self.excluded)

    def values(self, most: int | None = None) -> list[Any]:
        first = self.listed if most is None else self.listed[: most + len(self.excluded)]
        return [value for value in first if value not in self.excluded][:most]


@dataclass(frozen=True)
class KernelProduct:
    """Kernels for one target and variant. The first axis varies slowest."""

    arch: str
    variant: str
    axes: dict[str, SetAxis]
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
            places = {}
            for name, axis in reversed(self.axes.items()):
                places[name] = np.zeros(len(rest), np.int8)
                if len(axis) > 1:
                    rest, places[name] = np.divmod(rest, len(axis))
            yield kernels_at(values, places)


def kernels_at(
    values: Mapping[str, Sequence[Any]], places: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Makes a table of kernels from the place of each one's value on each axis."""
    columns: dict[str, Any] = {}
    for name, index in places.items():
        if isinstance(axis := values[name], range):
            columns[name] = axis.start + axis.step * index
        elif isinstance(axis[0], str):
            columns[name] = pd.Categorical.from_codes(index, list(axis))
        else:
            columns[name] = np.array(axis)[index]
    if (stock := columns.pop("stock_tile", None)) is not None:
        columns |= {name: _STOCK[name].to_numpy()[stock] for name in SHAPE_PARAMETERS}
    return pd.DataFrame(columns, copy=False)


@dataclass
class KernelSet:
    name: str
    targets: list[str]
    products: list[KernelProduct]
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


def listed_set(title: str, targets: list[str], names: Any) -> KernelSet:
    """Makes a set of kernel names. The best few kernels are seldom a product of axes."""
    if not isinstance(names, list) or not names:
        raise PipelineError("kernels: expected a list of kernel names")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise PipelineError(f"kernels[{index}]: expected a kernel name")
    kernel_set = KernelSet(title, targets, [])
    for name in dict.fromkeys(names):
        if described := describe_ck_kernel(name):
            axes = {key: SetAxis([value]) for key, value in described.parameters.items()}
            kernel_set.products += [
                KernelProduct(arch, described.variant, axes, name) for arch in targets
            ]
        else:
            kernel_set.foreign.append(name)
    return kernel_set


class CkKernel(NamedTuple):
    variant: str
    parameters: dict[str, Any]


def describe_ck_kernel(name: str) -> CkKernel | None:
    """Returns the variant and every parameter of a CK GEMM or convolution, or else None."""
    parsed = parse_name(name)
    key = parsed.key
    stated: dict[str, Any] = dict(parsed.parameters)
    if key.get("family") != "ck" or "other_options" in stated:
        return None
    if key["op_type"] == "grouped_conv":
        variant = key["variant"]
    elif (
        key["op_type"] in GEMM_VARIANTS and "variant" not in key and "split_k_factor" not in stated
    ):
        variant = "stream_k" if "stream_k" in stated else GEMM_VARIANTS[key["op_type"]]
        if "stream_k" in stated:
            stated["reduction"] = stated["stream_k"]
    else:
        return None
    defaults = CONV_DEFAULTS if key["op_type"] == "grouped_conv" else GEMM_DEFAULTS
    values = {part: stated.get(part, default) for part, default in defaults.items()}
    values |= {part: bool(values[part]) for part in values if isinstance(defaults[part], bool)}
    values |= usual_dtypes(key["dtype"]) | {"layout": key.get("layout", "nhwgc")}
    return CkKernel(variant, values)


def kernel_names(product: KernelProduct, kernels: pd.DataFrame) -> list[str]:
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
    """Returns whether a convolution has CK's default waves, vector widths and epilogue."""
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
    parts += [suffix for name, suffix in _CONV_FLAGS.items() if k[name]]
    return "_".join(["grouped_conv", *parts])


def read_axis(content: Any, path: str, kind: type, allowed: Sequence[Any] = ()) -> SetAxis:
    """Reads `{"values": […]}`, `{"min", "max", "step"}`, a bare list or one value."""
    spec = content if isinstance(content, dict) else {"values": content}
    for key in spec:
        if key not in _RANGE_KEYS and not str(key).startswith("_"):
            raise PipelineError(f"{path}.{key}: unknown key; expected {', '.join(_RANGE_KEYS)}")
    excluded = frozenset(_listed(spec.get("exclude") or [], f"{path}.exclude", kind, ()))
    if "values" in spec:
        where = f"{path}.values" if isinstance(content, dict) else path
        axis = SetAxis(_listed(spec["values"], where, kind, allowed), excluded)
    else:
        axis = SetAxis(_range(spec, path, kind), excluded)
    if not len(axis):
        cause = "exclude leaves no value" if axis.listed else "there is no value"
        raise PipelineError(f"{path}: {cause}")
    if allowed:  # of a long range, so many values are enough to find a wrong one
        for value in axis.values(len(allowed) + 1):
            _checked_value(value, path, kind, allowed)
    return axis


def _range(spec: dict[str, Any], path: str, kind: type) -> range:
    if kind is not int:
        raise PipelineError(f"{path}: needs `values`; only numbers take a range")
    for key in ("min", "max"):
        if key not in spec:
            raise PipelineError(f"{path}.{key}: missing; give `values`, or `min` and `max`")
    low, high, step = (
        _checked_value(spec.get(k, 1), f"{path}.{k}", int, ()) for k in ("min", "max", "step")
    )
    if step < 1:
        raise PipelineError(f"{path}.step: must be at least 1, not {step}")
    if low > high:
        raise PipelineError(f"{path}.min: {low} is above max, {high}")
    return range(low, high + 1, step)


def _listed(content: Any, path: str, kind: type, allowed: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(content, list):
        return (_checked_value(content, path, kind, allowed),)
    values = (
        _checked_value(value, f"{path}[{i}]", kind, allowed) for i, value in enumerate(content)
    )
    return tuple(dict.fromkeys(values))


def _checked_value(value: Any, path: str, kind: type, allowed: Sequence[Any]) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif kind is bool and not isinstance(value, list | dict):
        value = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower(), value)
    is_valid = not isinstance(value, int) or abs(value) <= _LARGEST
    # Words end up in kernel names and in C++, so nothing else may pass.
    is_valid &= not isinstance(value, str) or bool(re.fullmatch(r"\w{1,64}", value, re.ASCII))
    if type(value) is not kind or not is_valid or (allowed and value not in allowed):
        expected = f"one of {', '.join(map(str, allowed))}" if allowed else _KINDS[kind]
        shown = json.dumps(value, default=str)[:60]
        raise PipelineError(f"{path}: expected {expected}, not {shown}")
    return value
