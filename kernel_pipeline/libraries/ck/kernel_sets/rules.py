"""CK's rules for whether a kernel can be built for an arch, and gives right results there."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PositiveInt

from kernel_pipeline.common.config import Strict, load
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings, Share
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    Chunks,
    KernelProduct,
    KernelSet,
    kernel_names,
)
from kernel_pipeline.runtime.dtypes import BYTES
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.plurals import agreeing, out_of

Faults = Iterator[tuple[str, np.ndarray]]
MAX_LISTED = 200_000
_EXAMPLES = 3
Triple = Annotated[
    tuple[PositiveInt, PositiveInt, PositiveInt],
    BeforeValidator(lambda text: text.split("x") if isinstance(text, str) else text),
]


class ArchRules(Strict):
    lds_bytes: PositiveInt
    waves: list[Triple]
    gemm_waves: list[Triple] | None = None
    warp_tiles: dict[str, list[Triple]]
    preshuffle_warp_tiles: dict[str, list[Triple]] | None = None
    cdna5: bool = False
    async_loads: bool = False


class TileRule(Strict):
    least: Triple
    multiple: Triple


class PipelineRules(Strict):
    lds_share: dict[str, Share]
    for_preshuffle: list[str]
    only_for_preshuffle: list[str]
    for_backward_conv: list[str]
    no_interwave: list[str]
    asynchronous: list[str]


class RuleTables(Strict):
    """The contents of assets_config/ck_rules.yaml."""

    archs: dict[str, ArchRules]
    operators: dict[str, TileRule]
    pipelines: PipelineRules
    conv_compv4_tiles: list[Triple]
    conv_dtypes: dict[str, list[str]]
    max_combinations: PositiveInt

    @classmethod
    def load(cls, settings: Settings) -> "RuleTables":
        return load(cls, "ck_rules", settings.overrides)


@dataclass
class RuleCheck:
    valid: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    """How many kernels break each rule. One kernel may break several."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    first_valid: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_rules(kernel_set: KernelSet, tables: RuleTables, names_wanted: int) -> RuleCheck:
    """Counts a set's valid kernels, and those that break each rule."""
    result = RuleCheck(len(kernel_set.foreign), first_valid=kernel_set.foreign[:names_wanted])
    for product, kernels in _chunks_to_filter(kernel_set, tables):
        valid = np.ones(len(kernels), bool)
        for rule, broken in faults(product, kernels, tables, result.warnings):
            if count := int(broken.sum()):
                valid &= ~broken
                reason = f"{product.arch}: {rule}" if len(kernel_set.targets) > 1 else rule
                result.reasons[reason] = result.reasons.get(reason, 0) + count
                examples = result.examples.setdefault(reason, [])
                examples += _first_names(product, kernels, broken, _EXAMPLES - len(examples))
        result.valid += int(valid.sum())
        room = names_wanted - len(result.first_valid)
        result.first_valid += _first_names(product, kernels, valid, room)
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def valid_names(
    kernel_set: KernelSet, tables: RuleTables, proven: Collection[str], warn: Warn
) -> list[str]:
    """Lists a set's valid kernels. One in `proven` was measured to work, which outranks a rule."""
    parsed = [parse_name(name) for name in proven]
    measured = {name.identity for name in parsed}
    tile = ["tile_m", "tile_n", "tile_k"]
    measured_tiles = {tuple(map(name.parameters.get, tile)) for name in parsed}
    names = list(kernel_set.foreign)
    for product, kernels in _chunks_to_filter(kernel_set, tables):
        valid = is_valid(product, kernels, tables)
        if len(names) + valid.sum() > MAX_LISTED:
            raise PipelineError(f"more than {MAX_LISTED:,} kernels are valid: narrow its ranges")
        names += kernel_names(product, kernels[valid])
        if proven:
            alike = kernels[~valid & kernels.set_index(tile).index.isin(measured_tiles)]
            names += [n for n in kernel_names(product, alike) if parse_name(n).identity in measured]
    for warning in kernel_set.warnings:
        warn(warning)
    if left_out := kernel_set.count - len(names):
        broken = out_of(left_out, kernel_set.count, "kernel", "breaks")
        warn(f"{broken} CK's rules and {agreeing(left_out, 'is')} left out")
    return names


def _chunks_to_filter(kernel_set: KernelSet, tables: RuleTables) -> Chunks:
    if kernel_set.count > tables.max_combinations:
        raise PipelineError(
            f"{kernel_set.name} has {kernel_set.count:,} combinations, and the limit for filtering"
            f" is {tables.max_combinations:,}: narrow its ranges"
        )
    return kernel_set.chunks()


def is_valid(product: KernelProduct, kernels: pd.DataFrame, tables: RuleTables) -> np.ndarray:
    return ~np.logical_or.reduce([broken for _, broken in faults(product, kernels, tables, [])])


def faults(
    product: KernelProduct, kernels: pd.DataFrame, tables: RuleTables, warnings: list[str]
) -> Faults:
    """Yields each rule, with a mask of the kernels that break it.

    As in CK, a kernel that breaks one of the first two rules is judged no further.
    """
    if (arch := tables.archs.get(product.arch)) is None:
        known = ", ".join(tables.archs)
        yield f"CK does not know {product.arch}, only {known}", np.ones(len(kernels), bool)
        return
    k = _KernelColumns(kernels)
    operator = tables.operators.get(product.variant, tables.operators["gemm"])
    small = ((k.tile < operator.least) | (k.tile % operator.multiple > 0)).any(axis=1)
    sizes = f"at least {_text(operator.least)} and a multiple of {_text(operator.multiple)}"
    yield f"the tile must be {sizes}", small
    unfit = ((k.waves < 1) | (k.warp_tile < 1) | (k.covered > k.tile)).any(axis=1) & ~small
    yield "waves × warp tile must be positive and fit in the tile", unfit
    if not arch.async_loads and k.has("pipeline", *tables.pipelines.asynchronous).any():
        warnings.append(
            f"CK is not known to build {' or '.join(tables.pipelines.asynchronous)} for"
            f" {product.arch}. No rule bars them, so try one with `sweep --build-only`"
        )
    shapes = _shapes(product, k, arch, warnings)
    for rule, broken in chain(shapes, _traits(product, k, arch, tables), _tdm(product, k, arch)):
        yield rule, broken & ~small & ~unfit


class _KernelColumns:
    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.tile, self.waves, self.warp_tile = (
            table[[f"{part}_{axis}" for axis in "mnk"]].to_numpy(np.int64)
            for part in ("tile", "warp", "warp_tile")
        )
        self.covered = self.waves * self.warp_tile
        self.pads = table[["pad_m", "pad_n", "pad_k"]].to_numpy(bool)

    def has(self, name: str, *values: object) -> np.ndarray:
        return self.table[name].isin(values).to_numpy()

    def matches(self, name: str, pattern: str) -> np.ndarray:
        return self.table[name].str.match(pattern).to_numpy(bool)

    def mapped(self, name: str, values: dict[str, float], default: float) -> np.ndarray:
        column = self.table[name].cat
        return np.array([values.get(category, default) for category in column.categories])[
            column.codes
        ]


def _shapes(
    product: KernelProduct, k: _KernelColumns, arch: ArchRules, warnings: list[str]
) -> Faults:
    listed = _among(k.waves, arch.waves)
    yield "the wave layout is not listed for the arch", ~listed
    if arch.gemm_waves and not product.is_conv:
        not_for_gemm = listed & ~_among(k.waves, arch.gemm_waves)
        yield f"GEMM takes only the wave layouts {_text(*arch.gemm_waves)}", not_for_gemm
    table = arch.preshuffle_warp_tiles if product.variant == "preshuffle" else arch.warp_tiles
    unlisted = np.zeros(len(k.table), bool)
    by_types = k.table.groupby(["dtype_a", "dtype_b", "dtype_acc"], observed=True)
    for (a, b, acc), rows in by_types.indices.items():
        tiles = (table or {}).get(a if a == b else f"{a}_{b}")
        if tiles is None or acc != ("int32" if a == "int8" else "fp32"):
            warnings.append(
                f"{product.arch} lists no warp tiles for {a}_{b}_{acc}, so they are not checked; an"
                " unlisted one can build and return zeros"
            )
        else:
            unlisted[rows] = ~_among(k.warp_tile[rows], tiles)
    yield "the warp tile is not listed for the arch and type", unlisted
    repeats, rest = np.divmod(k.tile, np.maximum(k.covered, 1))
    yield "the tile is not a multiple of waves × warp tile", (rest > 0).any(axis=1)
    if product.is_conv:
        return
    odd_by_axis = (k.warp_tile == 32) & (rest == 0) & (repeats > 1) & (repeats % 2 == 1)
    odd = odd_by_axis[:, :2].any(axis=1)
    wrong = "gives wrong results with an odd number of 32-wide warp tiles"
    if product.variant == "batched":
        yield f"batched GEMM {wrong}", odd
    else:
        yield f"cshuffle {wrong}", odd & k.has("epilogue", "cshuffle")
    yield "a column-major C does not build", k.matches("layout", "..c")


def _traits(
    product: KernelProduct, k: _KernelColumns, arch: ArchRules, tables: RuleTables
) -> Faults:
    named = tables.pipelines
    if product.variant == "preshuffle":
        other = ~k.has("pipeline", *named.for_preshuffle)
        yield f"preshuffle needs the pipeline {' or '.join(named.for_preshuffle)}", other
    elif not product.is_conv:
        reserved = k.has("pipeline", *named.only_for_preshuffle)
        yield "the pipeline is only for preshuffle GEMM", reserved
    elif product.variant != "forward":
        needed = " or ".join(named.for_backward_conv)
        other = ~k.has("pipeline", *named.for_backward_conv)
        yield f"backward convolution needs the pipeline {needed}", other
    else:
        compv4 = k.has("pipeline", "compv4")
        yield "convolution with compv4 needs double_smem_buffer", compv4 & ~k.has("has_dsb", True)
        tiles = tables.conv_compv4_tiles
        other = compv4 & ~_among(k.tile, tiles)
        yield f"convolution with compv4 takes only the tiles {_text(*tiles)}", other
    if product.variant == "stream_k":
        yield "stream-K needs the cshuffle epilogue", ~k.has("epilogue", "cshuffle")
    interwave = k.has("scheduler", "interwave") & k.has("pipeline", *named.no_interwave)
    yield "the pipeline does not take the interwave scheduler", interwave
    a, b = (k.mapped(name, BYTES, 2) for name in ("dtype_a", "dtype_b"))
    share = k.mapped("pipeline", named.lds_share, 1)
    if product.is_conv:
        share = np.where(k.has("has_dsb", True), np.minimum(share, 0.5), share)
    lds = (k.tile[:, 0] * a + k.tile[:, 1] * np.maximum(a, b)) * k.tile[:, 2]
    yield "the tiles need more LDS than the pipeline may use", lds > arch.lds_bytes * share


def _tdm(product: KernelProduct, k: _KernelColumns, arch: ArchRules) -> Faults:
    tdm = k.matches("pipeline", "comp_tdm")
    unpaired = tdm != k.has("epilogue", "tdm")
    yield "the tdm epilogue and the comp_tdm pipelines go only together", unpaired
    if not arch.cdna5:
        yield "comp_tdm pipelines give zeros on all but gfx1250", tdm
        return
    intrawave = k.has("scheduler", "intrawave")
    persistent = False if product.is_conv else k.has("persistent", True)
    unsuited = tdm & (~intrawave | k.pads.any(axis=1) | persistent)
    yield "comp_tdm needs intrawave, no pads, and no persistence", unsuited
    not_four = k.waves.prod(axis=1) != 4
    yield "comp_tdm_v2 needs exactly 4 waves", k.has("pipeline", "comp_tdm_v2") & not_four
    if product.is_conv:
        return
    is_async = k.has("pipeline", "comp_async")
    plain = k.has("epilogue", "cshuffle") & k.matches("layout", "rc") & k.pads.all(axis=1)
    yield "comp_async needs cshuffle, row-major A, column-major B and all pads", is_async & ~plain
    deep = (k.warp_tile[:, :2] == 16).all(axis=1) & (k.warp_tile[:, 2] >= 128)
    shallow = is_async & k.has("dtype_a", "fp8", "bf8") & ~deep
    yield "comp_async needs a 16x16x128 warp tile for fp8 and bf8", shallow
    eight = k.has("pipeline", "compv3") & intrawave & (k.waves[:, :2].prod(axis=1) == 8)
    yield "compv3 intrawave gives wrong results with 8 waves", eight


def _among(triples: np.ndarray, listed: list[Triple]) -> np.ndarray:
    m, n, k = triples.T
    is_listed = np.zeros(len(triples), bool)
    for a, b, c in listed:
        is_listed |= (m == a) & (n == b) & (k == c)
    return is_listed


def _text(*triples: Triple) -> str:
    return ", ".join("x".join(map(str, triple)) for triple in triples)


def _first_names(
    product: KernelProduct, kernels: pd.DataFrame, mask: np.ndarray, count: int
) -> list[str]:
    return kernel_names(product, kernels.iloc[np.flatnonzero(mask)[:count]]) if count > 0 else []
