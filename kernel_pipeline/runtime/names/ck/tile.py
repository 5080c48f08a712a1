"""CK Tile's names for GEMM, convolution and attention kernels.

They differ between tile_engine, the dispatcher, benchmark files, headers and libraries.
"""

import re

from ...ops import canonical_direction
from ...values import Value
from ..base import ParsedName, split_groups, triple_pattern

_OP_BY_PREFIX = {
    "gemm_universal": "gemm_universal",
    "gemm_preshuffle": "gemm_preshuffle",
    "gemm_multi_d": "gemm_multi_d",
    "gemm_multi_abd": "gemm_multi_abd",
    "grouped_gemm": "grouped_gemm",
    "mx_gemm": "mx_gemm",
    "batched_contraction": "batched_contraction",
    "batched_gemm": "batched_gemm",
    "gemm": "gemm_universal",
}
# Suffixes that change the work or the operands. Stream-K and split-K only schedule the same work.
_OP_BY_SUFFIX = {
    "_batched": "batched_gemm",
    "_grouped": "grouped_gemm",
    "_preshuffle": "gemm_preshuffle",
    "_multid": "gemm_multi_d",
    "_multiabd": "gemm_multi_abd",
}
_SUFFIX_BY_PREFIX = {
    "gemm": "",
    "gemm_universal": "",
    "gemm_preshuffle": "_preshuffle",
    "grouped_gemm": "_grouped",
    "batched_gemm": "_batched",
}
_FLAG = "True|False|true|false"
# Dtypes and pipelines may hold underscores, so layout, scheduler and flags are the anchors.
_GEMM_NAME = re.compile(
    rf"(?:benchmark_)?(?:(?P<prefix>{'|'.join(_OP_BY_PREFIX)})_)?"
    r"(?P<dtype>(?:pk_)?[a-z]+[0-9]+(?:_(?:pk_)?[a-z]+[0-9]+)?)_(?P<layout>[rc]{3,4})_"
    r"(?P<pipeline>[a-z0-9_]+)_(?P<epilogue>[a-z0-9]+)_(?P<scheduler>intrawave|interwave|default)_"
    rf"(?P<pad_m>{_FLAG})_(?P<pad_n>{_FLAG})_(?P<pad_k>{_FLAG})(?:_(?P<persistent>{_FLAG}))?_"
    rf"{triple_pattern('tile')}_{triple_pattern('warp')}_{triple_pattern('warp_tile')}"
    r"(?:_vec(?P<vec_a>[0-9]+)_(?P<vec_b>[0-9]+)_(?P<vec_c>[0-9]+))?(?P<suffix>_\w+)?"
)
_SCHEDULING = re.compile(r"_splitk(?P<split>[0-9]{1,9})|_streamk(?:_(?P<reduction>linear|tree))?")
BUDGET = "budget_pct"
"""The share of its workgroups that a Stream-K kernel is launched with. It is no part of a build."""
FULL_BUDGET = 100
_WITH_BUDGET = re.compile(rf"(.*_streamk\w*)\|{BUDGET}=([0-9]{{1,3}})")


def split_budget(name: str) -> tuple[str, int]:
    """Returns the name of the kernel that is built, and the budget that it is launched with."""
    match = _WITH_BUDGET.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, FULL_BUDGET)


def parse_gemm(name: str) -> ParsedName | None:
    name, budget = split_budget(name)
    match = _GEMM_NAME.fullmatch(name)
    if match is None:
        return None
    key, groups = split_groups(match)
    op_type = _OP_BY_PREFIX[str(groups.pop("prefix", "gemm"))]
    suffix = str(groups.pop("suffix", ""))
    parameters = {**groups}
    for optional, absent in (("persistent", False), ("vec_a", 0), ("vec_b", 0), ("vec_c", 0)):
        parameters.setdefault(optional, absent)
    for axis in "mnk":
        parameters[f"built_pad_{axis}"] = groups[f"pad_{axis}"] or "vec_a" in groups

    for marker, marked_op in _OP_BY_SUFFIX.items():
        if marker in suffix:
            op_type = marked_op
            suffix = suffix.replace(marker, "")
    for option in _SCHEDULING.finditer(suffix):
        if option["split"]:
            parameters["split_k_factor"] = int(option["split"])
        else:
            parameters["stream_k"] = option["reduction"] or "atomic"
    if "_permuteN" in suffix:
        parameters["permute_n"] = True
    if fused := _SCHEDULING.sub("", suffix).replace("_permuteN", "").strip("_"):
        key["variant"] = fused
        if op_type == "gemm_universal" and re.search(r"(^|_)d[0-9]+$", fused):
            op_type = "gemm_multi_d"

    key |= {"op_type": op_type, "family": "ck"}
    identity = ",".join(f"{k}={v}" for k, v in sorted({**key, **parameters}.items()))
    if "stream_k" in parameters:
        parameters[BUDGET] = budget
        if budget != FULL_BUDGET:
            identity += f",{BUDGET}={budget}"
    return ParsedName(identity, key, parameters)


def dispatcher_name(name: str) -> str:
    """Spells a name as CK's dispatcher does: tile_engine's gemm_universal_X is gemm_X there."""
    match = _GEMM_NAME.fullmatch(name)
    if match is None or (match["prefix"] or "gemm") not in _SUFFIX_BY_PREFIX:
        return name
    return f"gemm_{match['dtype']}_{match['layout']}_{_algorithm(match)}{_suffix(match)}"


def _algorithm(match: re.Match[str]) -> str:
    """Returns the part from the pipeline to the vector widths, always with four flags."""
    traits = [match[part] for part in ("pipeline", "epilogue", "scheduler")]
    flags = [(match[part] or "False").title() for part in ("pad_m", "pad_n", "pad_k", "persistent")]
    shapes = match.string[match.start("tile_m") :].removesuffix(match["suffix"] or "")
    return "_".join([*traits, *flags, shapes])


def _suffix(match: re.Match[str]) -> str:
    """Returns the name's suffix, with the variant that tile_engine puts in the prefix."""
    suffix = match["suffix"] or ""
    variant = _SUFFIX_BY_PREFIX.get(match["prefix"], "")
    return suffix if variant in suffix else variant + suffix


_DIRECTION = r"(?P<variant>forward|fwd|bwd_data|bwd_weight|bwdd|bwdw)"
_DTYPE = r"(?P<dtype>(?:pk_)?[a-z]+[0-9]+)"
_NDIM = r"(?P<ndim_spatial>[123])d"
_PIPELINE = r"(?P<pipeline>[a-z][a-z0-9_]*?)"
_SCHEDULER = r"(?P<scheduler>intrawave|interwave)"
_TILES = "_".join(triple_pattern(prefix) for prefix in ("tile", "warp", "warp_tile"))
_OPTIONS = (
    r"(?:_gm(?P<num_groups_to_merge>[0-9]{1,9}))?"
    r"(?P<has_dsb>_dsb)?(?P<has_si>_si)?(?P<two_stage>_2stage)?"
)
_CONV_NAMES = [
    re.compile(form)
    for form in (
        # Older benchmark files end at the pipeline.
        rf"grouped_conv_{_DIRECTION}_{_DTYPE}_{_NDIM}_{triple_pattern('tile')}_{_PIPELINE}"
        rf"(?:_{_SCHEDULER})?{_OPTIONS}",
        rf"grouped_conv_{_DIRECTION}_{_DTYPE}_(?P<layout>[a-z]+)_{_NDIM}_{_PIPELINE}_"
        rf"(?P<epilogue>[a-z]+)_{_SCHEDULER}_{_TILES}"
        rf"(?:_vec(?P<vec_a>[0-9]+)_(?P<vec_b>[0-9]+)_(?P<vec_c>[0-9]+))?{_OPTIONS}"
        r"(?P<other_options>_\w+)?",
        rf"(?:lib)?dispatcher_conv_{_DIRECTION}_{_NDIM}_{_DTYPE}_{_TILES}_{_PIPELINE}_{_SCHEDULER}"
        rf"{_OPTIONS}(?:\.so)?",
    )
]
_HEADER_OPTIONS = {"has_dsb": "dsb", "two_stage": "2stage", "has_si": "large_tensor"}
# Benchmark names leave out waves and warp tile: in CK they follow from the block tile.
_WAVES_BY_TILE = {
    (16, 64, 64): (1, 4, 1, 16, 16, 16),
    (32, 64, 64): (2, 2, 1, 16, 16, 16),
    (64, 64, 64): (4, 1, 1, 16, 16, 16),
    (32, 128, 64): (1, 4, 1, 32, 32, 16),
    (64, 128, 64): (2, 2, 1, 32, 32, 16),
    (128, 128, 64): (4, 4, 1, 32, 32, 16),
    (16, 64, 128): (1, 4, 1, 16, 16, 32),
    (32, 64, 128): (2, 2, 1, 16, 16, 32),
    (64, 64, 128): (4, 1, 1, 16, 16, 32),
    (128, 64, 128): (8, 2, 1, 16, 16, 32),
}
STOCK_TILES = tuple(_WAVES_BY_TILE)
CK_ALIASES = ("block_size", "gemm_m_per_block", "gemm_n_per_block", "wave_mode")


def stock_waves(tile: tuple[int, ...]) -> dict[str, int]:
    names = [f"{prefix}_{axis}" for prefix in ("warp", "warp_tile") for axis in "mnk"]
    m, n, k = tile
    return dict(zip(names, _WAVES_BY_TILE.get((m, n, k), (2, 2, 1, 32, 32, 16)), strict=True))


def parse_conv(name: str) -> ParsedName | None:
    match = next(filter(None, (form.fullmatch(name) for form in _CONV_NAMES)), None)
    if match is None:
        return None
    key, groups = split_groups(match)
    key |= {"op_type": "grouped_conv", "family": "ck"}
    key["variant"] = canonical_direction(key["variant"])
    if key.get("layout") in ("nhwgc", "ndhwgc"):
        del key["layout"]  # the only layout that benchmark names can mean, so they leave it out
    tile = tuple(int(groups[f"tile_{axis}"]) for axis in "mnk")
    parameters: dict[str, Value] = {
        **stock_waves(tile),
        "scheduler": "intrawave",
        "epilogue": "cshuffle",
        "num_groups_to_merge": 1,
        **groups,
        **{flag: int(flag in groups) for flag in ("has_dsb", "has_si", "two_stage")},
    }
    identity = ",".join(f"{k}={v}" for k, v in sorted({**key, **parameters}.items()))
    # CK's parquet gives the tile and the scheduler these names. block_size is no thread count.
    parameters |= dict(zip(CK_ALIASES, (*tile, parameters["scheduler"]), strict=True))
    return ParsedName(identity, key, parameters)


def registered_names(name: str) -> list[str]:
    """Returns the header-style names under which CK's generated code may register a kernel."""
    parsed = parse_conv(name)
    if parsed is None:
        return []
    key = parsed.key
    parameters = parsed.parameters
    shapes = [
        "x".join(str(parameters[f"{part}_{axis}"]) for axis in "mnk")
        for part in ("tile", "warp", "warp_tile")
    ]
    parts = [
        f"{parameters['ndim_spatial']}d",
        parameters["pipeline"],
        parameters["epilogue"],
        parameters["scheduler"],
    ]
    parts += shapes
    if "vec_a" in parameters:
        parts.append("vec{vec_a}_{vec_b}_{vec_c}".format(**parameters))
    if parameters["num_groups_to_merge"] != 1:
        parts.append(f"gm{parameters['num_groups_to_merge']}")
    parts += [word for flag, word in _HEADER_OPTIONS.items() if parameters[flag]]
    start = f"grouped_conv_{key['variant'].replace('forward', 'fwd')}_{key['dtype']}"
    end = "_".join(map(str, parts)) + str(parameters.get("other_options", ""))
    usual = ["nhwgc", "ndhwgc"] if parameters["ndim_spatial"] == 3 else ["nhwgc"]
    return [f"{start}_{layout}_{end}" for layout in ([key["layout"]] if "layout" in key else usual)]


FMHA_FEATURES: dict[str, Value] = {
    "mode": "batch",
    "mask": "no",
    "bias": "no",
    "lse": False,
    "dropout": False,
    "logits": False,
    "sink": False,
    "skip": False,
    "qscale": "no",
    "paged_kv": False,
    "rope": "none",
    "deterministic": False,
    "dbias": False,
}
"""What a kernel is compiled for, with the defaults. It serves only problems that ask for the same.

They are problem fields under these names, and kernel parameters under `for_` and these names."""
FMHA_TILES = ("tile_m0", "tile_n0", "tile_k0", "tile_n1", "tile_k1", "tile_k0max")
FMHA_PADS = ("pad_s", "pad_sk", "pad_d", "pad_dv")
_SHORT = {"drop": "dropout", "qs": "qscale", "pkv": "paged_kv", "det": "deterministic"}
_FMHA_NAME = re.compile(
    r"fmha_(?P<variant>[a-z_]+?)_(?P<dtype>(?:[a-z]+[0-9]+)+)_(?P<mode>batch|group)_"
    r"h(?P<max_hdim_q>[0-9]{1,9})(?:x(?P<max_hdim_v>[0-9]{1,9}))?_(?P<pipeline>[a-z0-9_]+?)_t"
    + "x".join(rf"(?P<{name}>[0-9]{{1,9}})" for name in FMHA_TILES)
    + rf"(?:\.(?P<tag>\w+?))?_w{triple_pattern('warp_tile')}_pad"
    + "".join(rf"(?P<{name}>[0-9])" for name in FMHA_PADS)
    + r"(?P<options>_mask=[\w=-]+)_bpc=(?P<blocks_per_cu>-?[0-9]{1,9})"
)
_OPTION = re.compile(r"_([a-z]+)=([\w-]+?)(?=_[a-z]+=|$)")


def parse_fmha(name: str) -> ParsedName | None:
    match = _FMHA_NAME.fullmatch(name)
    if match is None:
        return None
    key, parameters = split_groups(match)
    parameters.setdefault("max_hdim_v", parameters["max_hdim_q"])
    features = FMHA_FEATURES | {"mode": parameters.pop("mode")}
    for short, value in _OPTION.findall(str(parameters.pop("options"))):
        option = _SHORT.get(short, short)
        if option in FMHA_FEATURES:
            features[option] = value == "1" if isinstance(FMHA_FEATURES[option], bool) else value
        else:
            parameters[f"option_{option}"] = int(value) if value.isdecimal() else value
    parameters |= {f"for_{feature}": value for feature, value in features.items()}
    return ParsedName(name, key | {"op_type": "fmha", "family": "ck"}, parameters)
