"""Composable Kernel's convolution names: in benchmark files, headers and libraries."""

import re

from ..ops.conv import canonical_direction
from ..values import Value
from .base import ParsedName, split_groups, triple_pattern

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
_FORMS = [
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


def stock_waves(tile: tuple[int, ...]) -> dict[str, int]:
    names = [f"{prefix}_{axis}" for prefix in ("warp", "warp_tile") for axis in "mnk"]
    m, n, k = tile
    return dict(zip(names, _WAVES_BY_TILE.get((m, n, k), (2, 2, 1, 32, 32, 16)), strict=True))


def parse_conv(name: str) -> ParsedName | None:
    match = next(filter(None, (form.fullmatch(name) for form in _FORMS)), None)
    if match is None:
        return None
    key, found = split_groups(match)
    key |= {"op_type": "grouped_conv", "family": "ck"}
    key["variant"] = canonical_direction(key["variant"])
    if key.get("layout") in ("nhwgc", "ndhwgc"):
        del key["layout"]  # the only layout that benchmark names can mean, so they leave it out
    tile = tuple(int(found[f"tile_{axis}"]) for axis in "mnk")
    parameters: dict[str, Value] = {
        **stock_waves(tile),
        "scheduler": "intrawave",
        "epilogue": "cshuffle",
        "num_groups_to_merge": 1,
        **found,
        **{flag: int(flag in found) for flag in ("has_dsb", "has_si", "two_stage")},
    }
    identity = ",".join(f"{k}={v}" for k, v in sorted({**key, **parameters}.items()))
    # CK's parquet gives the tile and the scheduler these names. block_size is no thread count.
    parameters |= dict(zip(CK_ALIASES, (*tile, parameters["scheduler"]), strict=True))
    return ParsedName(identity, key, parameters)


def registered_names(name: str) -> list[str]:
    """Gives the names that CK's generated code may register a kernel under: those of its header."""
    parsed = parse_conv(name)
    if parsed is None:
        return []
    key = parsed.key
    given = parsed.parameters
    shapes = [
        "x".join(str(given[f"{part}_{axis}"]) for axis in "mnk")
        for part in ("tile", "warp", "warp_tile")
    ]
    parts = [f"{given['ndim_spatial']}d", given["pipeline"], given["epilogue"], given["scheduler"]]
    parts += shapes
    if "vec_a" in given:
        parts.append("vec{vec_a}_{vec_b}_{vec_c}".format(**given))
    if given["num_groups_to_merge"] != 1:
        parts.append(f"gm{given['num_groups_to_merge']}")
    parts += [word for flag, word in _HEADER_OPTIONS.items() if given[flag]]
    start = f"grouped_conv_{key['variant'].replace('forward', 'fwd')}_{key['dtype']}"
    end = "_".join(map(str, parts)) + str(given.get("other_options", ""))
    usual = ["nhwgc", "ndhwgc"] if given["ndim_spatial"] == 3 else ["nhwgc"]
    return [f"{start}_{layout}_{end}" for layout in ([key["layout"]] if "layout" in key else usual)]


CK_ALIASES = ("block_size", "gemm_m_per_block", "gemm_n_per_block", "wave_mode")
