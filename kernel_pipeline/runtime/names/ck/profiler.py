"""CK's classic instances and CK Tile's convolutions, under the names that ckProfiler prints."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...columns import Columns
from ...geometry import SPLITS, TILES
from ...model_key import ModelKey
from ...ops import CONV, GEMM, Fields, Op, contiguous_axes, is_3d
from ...rules import Parameters, Rule
from ...values import Value, typed
from ..base import (
    NUMBER,
    PrebuiltFamily,
    Requirements,
    as_count,
    differs,
    named_sizes,
    not_plain_gemm,
    not_pointwise,
)
from . import padding_rule, split_of, split_rule, vector_rule, widest_vector

_INSTANCE = re.compile(r"(?P<instance>\w+)\s*<(?P<arguments>[^<>]*)>?")
_LABELLED = re.compile(r"(\w+): ?(\w+)")
_SPLIT_K = re.compile(
    rf"(?P<instance>Gemm[A-Za-z]+)_(?P<specialization>\w+?)_[RC]{{3}}_B(?P<block>{NUMBER})"
    rf"_Vec(?P<vectors>[0-9x]+)_(?P<tile>{NUMBER}(?:x{NUMBER}){{3}})"
)
_LABELS = {
    "BlkSize": ("block_size",),
    "BlkTile": TILES,
    "WaveTile": ("warp_tile_m", "warp_tile_n"),
    "WaveMap": ("repeat_m", "repeat_n"),
    "VmemReadVec": ("vec_a", "vec_b"),
    "BlkGemmPipelinePrefetchStages": ("prefetch_stages",),
}
_WORDS = {
    "BlkGemmPipelineScheduler": "scheduler",
    "LoopScheduler": "scheduler",
    "BlkGemmPipelineVersion": "pipeline",
    "PipelineVersion": "pipeline",
}
# These print K0 and, after the other sizes, K1. Their product is the tile's depth.
_K0_BY_K1 = re.compile(r"Device(Batched)?Gemm(Xdl|Dl)|DeviceGroupedConvBwdWeight_(Xdl_CShuffle|Dl)")
# The numbers that a CK Tile convolution's name begins with.
_TILE_CONV_ARGUMENTS = (
    *("ndim_spatial", "vec_a", "vec_b", "vec_c", "num_groups_to_merge", "has_si", "explicit_gemm"),
    *(f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"),
    *("has_dsb", "wave_groups"),
)
_PIPELINE = re.compile(r"(?P<pipeline>\w+), ?(?P<scheduler>int(?:ra|er)wave)")
# By template: the places, among its numbers, of the widths for A, B and C, and the merged groups.
_PLACES = {
    r"DeviceGemmXdl": (9, 11),
    r"DeviceGemmDpp": (10, 12),
    r"DeviceGemmXdlSplitKCShuffle_LdsDirectLoad": (9, 10),
    r"DeviceGemm(MultipleD(MultipleR)?)?_Xdl_CShuffle(V2|_LdsDirectLoad)?": (10, 11),
    r"DeviceGroupedConvFwdMultiple(AB)?D_Xdl_CShuffle(_V3|_Large_Tensor)?": (8, 9, 10, 13),
    r"DeviceGroupedConvBwdDataMultipleD_Xdl_CShuffle_v1": (10, 11),
    r"DeviceGroupedConvBwdDataMultipleD_Wmma_CShuffle": (5, 6),
    r"DeviceGroupedConvBwdWeight(MultipleD)?_Xdl_CShuffle": (7, 9, 13),
    r"DeviceGroupedConvBwdWeightTwoStage_Xdl_CShuffle": (7, 9, 13, 14),
    r"DeviceGroupedConvBwdWeight_Wmma_CShuffle": (5, 7, 11),
}
_SCALAR_STORES = re.compile(r"Device(Batched)?GemmXdl|DeviceGemm(Dpp|XdlSkipBLds)")
# Their `tile_k` parameter is K0 alone, and the next number is K1.
_K0_ALONE = re.compile(r"\w+(MultipleD_Dl|SkipBLds|SplitKCShuffle_LdsDirectLoad)")
_PADDING = re.compile(r"(?<![A-Za-z])([MNKO]+)Padding")
_LAYOUT = re.compile(r"(?:, ?|_)([RC]{3})[>_]")
_LABELLED_WIDTH = re.compile(r"([AB])BlockTransferSrcScalarPerVector: ?([0-9]{1,9})")
_TWO_STEPS_A_TURN = re.compile(
    r"\b(PipelineVersion: ?v2|(Num)?Prefetch: ?2|NumGemmKPrefetchStage: ?2)"
)
_FILTERS = ("Filter1x1Pad0", "Filter1x1Stride1Pad0", "Filter3x3")
_WIDEST_UNIVERSAL_STORE = 8  # it writes no type of one byte
_SPLITS = (*SPLITS, "kbatch", "k_batch")
_WIDTHS = (2, 4, 8, 16)
_ASSUMED = {f"assumed_{operand}": 1 for operand in "abc"}
_STATED = {f"vec_{operand}": 1 for operand in "abc"}
_GEMM_NEEDS = {
    **{f"{kind}_{axis}": 1 for kind in ("tile", "pad") for axis in "mnk"},
    **{f"along_{operand}": 0 for operand in "abc"},
    **{"split": 1, "read_k": 0, "least_steps": 0, "steps_a_turn": 1},
}
_CONV_NEEDS = {"filter": 0, "merged_groups": 1}


class CkInstanceRequirements(Requirements):
    """What CK's classic instances need of a problem, as their `IsSupportedArgument` tests it.

    Each template prints other arguments in its `GetTypeString`. What it leaves out is taken at its
    most demanding, until a timing shows otherwise.
    """

    prefix = "ck_instance_"
    neutral = _ASSUMED | _STATED | _GEMM_NEEDS | _CONV_NEEDS

    def claims(self, name: str) -> bool:
        return bool(CkProfiler.signature.search(name))

    def columns(
        self, names: Sequence[str], parameters: Columns, key: ModelKey
    ) -> dict[str, np.ndarray]:
        columns = super().columns(names, parameters, key)
        if not columns:
            return columns
        # A user's table may give the split in a column of its own.
        for name, values in parameters.items():
            if name.lower() in _SPLITS and values.dtype != object:
                columns[f"{self.prefix}split"] = np.fmax(
                    columns.get(f"{self.prefix}split", 1), values
                )
        return columns

    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        parameters = CkProfiler().read(name).parameters
        if not all(as_count(parameters.get(size)) for size in TILES):
            return {}
        # What CK Tile's widths need where it merges groups is not known.
        widths = (
            {} if as_count(parameters.get("num_groups_to_merge")) > 1 else _widths(name, parameters)
        )
        if "Conv" in str(parameters.get("instance")):
            filters = [place for place, word in enumerate(_FILTERS, 1) if word in name]
            conv_needs = {
                "filter": max(filters, default=0),
                "merged_groups": widths.pop("merged", 1),
            }
            return conv_needs | _vectors(widths, widest_vector(key.dtype) if widths else 1)
        needs = _vectors(widths, widest_vector(key.dtype)) | _gemm_needs(name, key, parameters)
        if "BlkTile" in name:
            needs["assumed_c"] = min(needs.get("assumed_c", 1), _WIDEST_UNIVERSAL_STORE)
        return needs

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        needs = {**_STATED, **_GEMM_NEEDS, **_CONV_NEEDS, **needs}
        if op is GEMM:
            return _gemm_rules(problem, needs)
        return _conv_rules(key, CONV.filled(problem), needs) if op is CONV else {}


class CkProfiler(PrebuiltFamily):
    name = "ckprofiler"
    requirements = CkInstanceRequirements()
    signature = re.compile(r"^Device\w*(Gemm|Conv)\w*\s*<|^GemmXdlSplitK|^GroupedConvolution\w+<")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        parameters = _split_k_parameters(name) or _template_parameters(name)
        for label, text in _LABELLED.findall(name):
            if label in _LABELS:
                parameters |= named_sizes(_LABELS[label], text)
            elif label in _WORDS:
                parameters[_WORDS[label]] = text.lower()
        if threads := as_count(parameters.get("block_size")):
            parameters["num_waves"] = max(threads // 64, 1)
        if split := as_count(settings.get("KBatch")):
            parameters["split_k_factor"] = split
        return parameters


def _split_k_parameters(name: str) -> dict[str, Value]:
    if not (match := _SPLIT_K.match(name)):
        return {}
    m, n, k0, k1 = map(int, match["tile"].split("x"))
    parameters: dict[str, Value] = {key: match[key] for key in ("instance", "specialization")}
    parameters |= {"block_size": int(match["block"]), "tile_m": m, "tile_n": n, "tile_k": k0 * k1}
    return parameters | named_sizes(("vec_a", "vec_b", "vec_c"), match["vectors"])


def _template_parameters(name: str) -> dict[str, Value]:
    """Reads a list of template arguments, whose numbers begin with the block and the tile."""
    if not (match := _INSTANCE.match(name)):
        return {}
    arguments = [typed(text.strip()) for text in match["arguments"].split(",") if ":" not in text]
    numbers = [argument for argument in arguments if type(argument) is int]
    words = [argument for argument in arguments if isinstance(argument, str)]
    parameters: dict[str, Value] = {"instance": match["instance"]}
    if words and words[0]:
        parameters["specialization"] = words[0]
    if match["instance"].startswith("GroupedConvolution"):
        parameters |= dict(zip(_TILE_CONV_ARGUMENTS, numbers, strict=False))
        if named := _PIPELINE.search(name.lower()):
            parameters |= named.groupdict()
    elif len(numbers) >= 4:
        parameters |= dict(zip(("block_size", *TILES), numbers, strict=False))
        parameters |= {
            f"argument{place}": value for place, value in enumerate(numbers) if place >= 4
        }
        if len(numbers) > 4 and _K0_BY_K1.fullmatch(match["instance"]):
            parameters["tile_k"] = numbers[3] * numbers[4]
    return parameters


def _widths(name: str, parameters: Mapping[str, Value]) -> dict[str, int]:
    """Returns the vector widths that the name states, by operand, and the merged groups."""
    instance = str(parameters.get("instance"))
    places = next(
        (positions for form, positions in _PLACES.items() if re.fullmatch(form, instance)), ()
    )
    if "ConvFwd" in instance and "argument12" not in parameters:  # older names give no width for C
        places = places[:2]
    stated = {operand: as_count(parameters.get(f"vec_{operand}")) for operand in "abc"}
    stated |= {operand.lower(): int(width) for operand, width in _LABELLED_WIDTH.findall(name)}
    for operand, place in zip(("a", "b", "c", "merged"), places, strict=False):
        stated[operand] = as_count(parameters.get(f"argument{place}"))
    # An instance that loads single elements is there for odd sizes, and stores them singly too.
    if _SCALAR_STORES.fullmatch(instance) or stated["a"] == stated["b"] == 1:
        stated["c"] = stated["c"] or 1
    return {operand: width for operand, width in stated.items() if width}


def _vectors(widths: Mapping[str, int], widest: float) -> dict[str, float]:
    stated = {f"vec_{operand}": float(width) for operand, width in widths.items()}
    return stated | {f"assumed_{operand}": widest for operand in "abc" if operand not in widths}


def _gemm_needs(name: str, key: ModelKey, parameters: Mapping[str, Value]) -> dict[str, float]:
    instance = str(parameters.get("instance"))
    layout = _LAYOUT.search(name)
    axes = contiguous_axes(layout[1].lower() if layout else key.layout)
    padded = "".join(_PADDING.findall(name)).lower()
    needs: dict[str, float] = {size: as_count(parameters[size]) for size in TILES}
    if _K0_ALONE.fullmatch(instance):
        needs["tile_k"] *= as_count(parameters.get("argument4")) or 1
    if "BlkTile" in name:
        # The universal GEMM needs no padding of an M or N that its inputs are not contiguous in.
        padded += "".join(axis for axis in "mn" if axis not in axes[:2])
        needs["read_k"] = widest_vector(key.dtype)
        if parameters.get("pipeline", "v1") != "v1":  # each of the others prefetches two or more
            needs["least_steps"] = (as_count(parameters.get("prefetch_stages")) or 2) + 1
    elif instance == "DeviceGemm_Xdl_CShuffleV2":
        needs["least_steps"] = 4
    elif _TWO_STEPS_A_TURN.search(name):
        needs["steps_a_turn"] = 2
    needs["split"] = max([1, *(as_count(v) for n, v in parameters.items() if n.lower() in _SPLITS)])
    needs |= {f"pad_{axis}": axis in padded for axis in "mnk"}
    return needs | {f"along_{o}": "mnk".index(axis) for o, axis in zip("abc", axes, strict=True)}


def _gemm_rules(problem: Fields, needs: Parameters) -> dict[Rule, Any]:
    m, n, k = (problem[axis] for axis in "mnk")
    rules: dict[Rule, Any] = {}
    for axis in "mnk":
        rules |= padding_rule(problem, axis, needs[f"tile_{axis}"], needs[f"pad_{axis}"])
    split = split_of(problem, needs["split"])
    rules |= split_rule(problem, needs["tile_k"], np.where(needs["pad_k"], 1, split))
    # With padding, each part of K is rounded up to whole reads, and the last must not be empty.
    read = np.maximum(needs["read_k"], 1)
    is_empty = np.ceil(k / (split * read)) * read * (split - 1) >= k
    is_tested = (needs["read_k"] > 0) & (needs["pad_k"] == 1)
    rules[Rule("ck_empty_split", "k is too small for its split")] = is_tested & is_empty
    steps = np.ceil(k / (split * needs["tile_k"]))
    rule = Rule("ck_k_steps", "its pipeline cannot take this number of steps over k")
    rules[rule] = (steps < needs["least_steps"]) | (steps % needs["steps_a_turn"] > 0)
    along = (needs[f"along_{operand}"] for operand in "abc")
    extents = [np.where(axis == 0, m, np.where(axis == 1, n, k)) for axis in along]
    return rules | _vector_rules("the contiguous size", extents, needs)


def _conv_rules(key: ModelKey, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
    groups = np.maximum(problem["G"], 1)
    is_wide = problem["C"] > groups
    not_3x3 = differs(problem, 3, *"YX") | is_wide | ((problem["Z"] != 3) & is_3d(problem))
    wrong = enumerate((not_pointwise(problem), not_plain_gemm(problem), not_3x3), 1)
    merged = needs["merged_groups"]
    a, b, c = CONV.contiguous(problem, key.variant, key.layout)
    if key.variant == "bwd_weight":
        is_wide = is_wide | (problem["K"] > groups)
        b = np.where(merged > 1, groups, b)
    # A kernel that merges groups of one channel loads across them.
    a = np.where(merged > 1, groups, a)
    return {
        Rule("ck_filter", "it is built for another filter, stride or padding"): reduce(
            np.logical_or, ((needs["filter"] == place) & mask for place, mask in wrong)
        ),
        Rule("ck_merged_groups", "it cannot merge these groups"): (merged > 1)
        & (is_wide | (groups % merged > 0)),
    } | _vector_rules("a group's number of channels", [a, b, c], needs)


def _vector_rules(label: str, extents: list[Any], needs: Parameters) -> dict[Rule, Any]:
    rules: dict[Rule, Any] = {}
    for operand, extent in zip("abc", extents, strict=True):
        rules |= vector_rule(operand, label, extent, needs[f"vec_{operand}"])
        if f"assumed_{operand}" not in needs:
            continue
        # A rule for each width, so that a timing at an even size says nothing of odd ones.
        for width in _WIDTHS:
            message = f"{label} is not a multiple of {width}, which {operand.upper()} may need"
            rule = Rule(f"ck_assumed_{operand}_{width}", message)
            rules[rule] = (extent % width == width // 2) & (needs[f"assumed_{operand}"] >= width)
    return rules
