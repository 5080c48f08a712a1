"""Composable Kernel's GEMM names: tile_engine's and the dispatcher's."""

import re

from .base import ParsedName, split_groups, triple_pattern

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
_NAME = re.compile(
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
    """Gives the name of the kernel that is built, and the budget that it is launched with."""
    match = _WITH_BUDGET.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, FULL_BUDGET)


def parse_gemm(name: str) -> ParsedName | None:
    name, budget = split_budget(name)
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
        identity += f",{BUDGET}={budget}" * (budget != FULL_BUDGET)
    return ParsedName(identity, key, parameters)


def dispatcher_name(name: str) -> str:
    """Spells a name as CK's dispatcher does: tile_engine's gemm_universal_X is gemm_X there."""
    match = _NAME.fullmatch(name)
    if match is None or (match["prefix"] or "gemm") not in _SUFFIX_BY_PREFIX:
        return name
    return f"gemm_{match['dtype']}_{match['layout']}_{_algorithm(match)}{_suffix(match)}"


def _algorithm(match: re.Match[str]) -> str:
    """Gives the part from the pipeline to the vector widths, always with four flags."""
    traits = [match[part] for part in ("pipeline", "epilogue", "scheduler")]
    flags = [(match[part] or "False").title() for part in ("pad_m", "pad_n", "pad_k", "persistent")]
    shapes = match.string[match.start("tile_m") :].removesuffix(match["suffix"] or "")
    return "_".join([*traits, *flags, shapes])


def _suffix(match: re.Match[str]) -> str:
    """Gives the name's suffix, with the variant that tile_engine puts in the prefix."""
    suffix = match["suffix"] or ""
    variant = _SUFFIX_BY_PREFIX.get(match["prefix"], "")
    return suffix if variant in suffix else variant + suffix
