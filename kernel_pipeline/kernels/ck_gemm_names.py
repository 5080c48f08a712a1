"""Composable Kernel's GEMM names: tile_engine's, the dispatcher's and the C++ registry's."""

import re

from kernel_pipeline.kernels.parsed import ParsedName, split_groups, triple_pattern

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
_FLAG = "True|False|true|false"
# Dtypes and pipelines may hold underscores, so layout, scheduler and flags are the anchors.
_NAME = re.compile(
    rf"(?:benchmark_)?(?:(?P<prefix>{'|'.join(_OP_BY_PREFIX)})_)?"
    r"(?P<dtype>(?:pk_)?[a-z]+[0-9]+(?:_(?:pk_)?[a-z]+[0-9]+)?)_(?P<layout>[rc]{3,4})_"
    r"(?P<pipeline>[a-z0-9_]+)_(?P<epilogue>[a-z0-9]+)_(?P<scheduler>intrawave|interwave|default)_"
    rf"(?P<pad_m>{_FLAG})_(?P<pad_n>{_FLAG})_(?P<pad_k>{_FLAG})(?:_(?P<persistent>{_FLAG}))?_"
    rf"{triple_pattern('tile')}_{triple_pattern('warp')}_{triple_pattern('warp_tile')}"
    r"(?:_vec(?P<vec_a>[0-9]+)_(?P<vec_b>[0-9]+)_(?P<vec_c>[0-9]+))?(?P<suffix>_\w+)?"
)
_SCHEDULING = re.compile(r"_splitk(?P<split>[0-9]{1,9})|_streamk(?:_(?P<reduction>linear|tree))?")


def parse_gemm(name: str) -> ParsedName | None:
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    key, found = split_groups(match)
    op_type = _OP_BY_PREFIX[str(found.pop("prefix", "gemm"))]
    suffix = str(found.pop("suffix", ""))
    parameters = {**found}
    for optional, absent in (("persistent", False), ("vec_a", 0), ("vec_b", 0), ("vec_c", 0)):
        parameters.setdefault(optional, absent)
    for axis in "mnk":
        parameters[f"built_pad_{axis}"] = found[f"pad_{axis}"] or "vec_a" in found

    for marker, marked_op in _OP_BY_SUFFIX.items():
        if marker in suffix:
            op_type, suffix = marked_op, suffix.replace(marker, "")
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
    return ParsedName(identity, key, parameters)


def dispatcher_name(name: str) -> str:
    """CK's driver knows tile_engine's gemm_universal_X as gemm_X."""
    match = _NAME.fullmatch(name)
    if match is None or _OP_BY_PREFIX[match["prefix"] or "gemm"] != "gemm_universal":
        return name
    return f"gemm_{name[match.start('dtype') :]}"


def registry_key(name: str) -> str | None:
    """How CK's C++ registry knows the kernel: no prefix, four flags, and few suffixes."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    start, tiles = (
        name[match.start("dtype") : match.end("pad_k")],
        name[match.start("tile_m") : match.end("warp_tile_k")],
    )
    suffix = re.sub(
        r"_multid|_batched|_grouped|_permuteN|_streamk(_linear|_tree)?", "", match["suffix"] or ""
    )
    suffix += "_preshuffle" * (match["prefix"] == "gemm_preshuffle" and "_preshuffle" not in suffix)
    return f"{start}_{match['persistent'] or False}_{tiles}{suffix}"
