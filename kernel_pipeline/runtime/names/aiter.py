"""AITER's GEMM and MoE kernels, which come from CK, CK Tile, assembly, FlyDSL and others."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..geometry import TILES
from ..model_key import ModelKey
from ..ops import GEMM, Fields, Op
from ..rules import HardRule, Parameters, Rule
from ..values import Value
from .base import NUMBER, PrebuiltFamily, Requirements, as_count, named_sizes, split_settings
from .hipblaslt import HipBlasLt

STAGE_JOINT = "+"
ROWWISE = "rowwise"
"""The variant of a call to the plain a8w8 table. The key of that table's model has no variant."""
TUNED_GEMM = "tuned_gemm"
"""The variant of 8-bit inputs in the bf16 table, which keeps them apart from the a8w8 table's."""
_TABLE_VARIANTS = {ROWWISE, TUNED_GEMM, "blockscale", "bpreshuffle", "blockscale_bpreshuffle"}
_SIZES = re.compile(rf"(?<=_)t?({NUMBER}(?:x{NUMBER})+)(?=_|E?$)")
_SCALE_BLOCK_SIZES = re.compile(r"1x[0-9]+x[0-9]+")
_BACKENDS = {"_ZN5aiter": "asm", "flydsl": "flydsl", "opus": "opus", "cktile": "cktile"}
_WORDS = re.compile(r"_(?P<scheduler>in(?:tra|ter)wave)|_(?P<pipeline>v[0-9])(?=_|$)")
_MAX_EXPONENT = 20
Needs = dict[str, float]
_ASM_BF16 = re.compile(r"_ZN5aiter[0-9]+bf16gemm_\w+")
_FLYDSL_BF16 = re.compile(rf"flydsl_gemm(?P<stages>{NUMBER})_\w+?_split_k(?P<split>{NUMBER})_\w+")
_ASM_8_BITS = re.compile(r"_ZN5aiter[0-9]+(fp8|I8)gemm_\w+")
_ASM_FP4 = re.compile(r"_ZN5aiter[0-9]+f4gemm_\w+")
_FLYDSL_WMMA = re.compile(
    rf"flydsl_\w+_wmma_\w+_nb(?P<stages>{NUMBER})_sk(?P<split>{NUMBER})"
    rf"_cm[0-9]+_cn(?P<n>{NUMBER})\w*"
)
_CK_SHUFFLED = re.compile(r"a8w8_(blockscale_)?bpreshuffle_[0-9]\w+")
_FLYDSL_FOR_LARGE = re.compile(
    r"flydsl_gemm2_\w+_t256x256x64_split_k1_block_m_warp2_block_n_warp4_block_k_warp1_\w+"
)
_COMPLETE_RULES = re.compile(
    r"_ZN5aiter[0-9]+(bf16|fp8)gemm_.*|flydsl_(bpreshuflle|gemm[0-9]+)_(?!.*_small_m).*"
    r"|.*\|libtype=(torch|triton|skinny)\b.*"
)
_TILED = re.compile(r"(_ZN5aiter[0-9]+(I8|f4)gemm|a[48]w[48]|bf16_batched)_.*")
_LARGE = 4096
_SCALE_BLOCK = 128
_MOST_TILES = {"asm": 1024, "flydsl": 128}  # a split has one counter for each
_NEUTRAL = {
    **dict.fromkeys(("m_unit", "n_unit", "k_unit", "tile_m", "tile_n", "even_split"), 1),
    **dict.fromkeys(("least_k", "not_large", "skinny", "no_bias", "shuffled", "unshuffled"), 0),
    "most_tiles": 2.0**100,
}


class AiterRequirements(Requirements):
    """The tests of AITER's GEMM launchers, and its tuners' where those are stricter.

    AITER launches what its table names, with no fallback, so these rules are hard.
    """

    prefix = "aiter_"
    neutral = _NEUTRAL

    def claims(self, name: str) -> bool:
        return bool(Aiter.signature.search(name)) or "libtype=skinny" in name

    def read(self, name: str, key: ModelKey) -> Needs:
        base, settings = split_settings(name)
        if settings.get("libtype") == "skinny":
            return {"skinny": 1, "k_unit": 8, "unshuffled": 1}
        parameters = Aiter().parameters(base, settings)
        m, n, k = (as_count(parameters.get(f"tile_{axis}")) or 1 for axis in "mnk")
        split = as_count(settings.get("splitK"))
        tile = {"tile_m": m, "tile_n": n}
        if _ASM_BF16.fullmatch(base):
            return tile | _asm_bf16_needs(base, n, split)
        if match := _FLYDSL_BF16.fullmatch(base):
            return tile | _flydsl_bf16_needs(match, n, k)
        if _ASM_8_BITS.fullmatch(base):
            block = _SCALE_BLOCK if "blockscale" in base else 1
            return {"n_unit": block, "k_unit": block, "even_split": split or 1}
        if _ASM_FP4.fullmatch(base):  # its split is an exponent
            return {"k_unit": 2 ** min(split, 20)}
        return _other_tiled_needs(base, m, n, k)

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        if op is not GEMM:
            return {}
        needs = {**self.neutral, **needs}
        m, n, k = (problem[axis] for axis in "mnk")
        tiles = np.ceil(m / needs["tile_m"]) * np.ceil(n / needs["tile_n"])
        part = np.ceil(k / needs["even_split"] / _SCALE_BLOCK) * _SCALE_BLOCK
        most_skinny_k = np.where(m <= 4, 9216, np.where(m <= 8, 5120, 256 * (m <= 16)))
        has_bias, is_shuffled = (problem.get(name, 0) == 1 for name in ("bias", "bpreshuffle"))
        rules: dict[Rule, Any] = {
            HardRule(f"aiter_{axis}", f"its tiles do not divide {axis.upper()}"): (
                problem[axis] % needs[f"{axis}_unit"] > 0
            )
            for axis in "mnk"
        }
        rules |= {
            HardRule("aiter_least_k", "K is too short for its stages or its split"): (
                (k < needs["least_k"]) | (np.ceil(k / part) != needs["even_split"])
            ),
            HardRule("aiter_tiles", "a split takes fewer tiles"): tiles > needs["most_tiles"],
            HardRule("aiter_large", "FlyDSL has only one kernel for a large GEMM"): (
                (needs["not_large"] == 1) & (np.minimum(np.minimum(m, n), k) >= _LARGE)
            ),
            HardRule("aiter_skinny", "a skinny kernel needs an M of at most 16, and a short K"): (
                (needs["skinny"] == 1) & (k > most_skinny_k)
            ),
            HardRule("aiter_bias", "the kernel takes no bias"): (needs["no_bias"] == 1) & has_bias,
        }
        if "bpreshuffle" in problem:
            barred = np.where(is_shuffled, needs["unshuffled"], needs["shuffled"]) == 1
            rules[HardRule("aiter_shuffle", "it is built for weights in another order")] = barred
        return rules


class Aiter(PrebuiltFamily):
    name = "aiter"
    requirements = AiterRequirements()
    usual = PrebuiltFamily.usual | {"splitK": 0, "ksplit": 0}
    signature = re.compile(
        r"^(_ZN5aiter|(a[48]w[48]|bf16_batched|moe_ck2stages|moe_cktile2stages|flydsl|opus)_)"
        r".*[0-9]x[0-9]"
    )

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        if HipBlasLt.signature.search(name):
            return HipBlasLt().parameters(name, {})
        first, _, second = name.partition(STAGE_JOINT)
        parameters = _stage_parameters(first) | {
            f"stage2_{key}": value for key, value in _stage_parameters(second).items()
        }
        split = as_count(settings.get("splitK"))
        if split and parameters.get("backend") in ("ck", "cktile"):  # these take it as an exponent
            split = 2 ** min(split, _MAX_EXPONENT)
        if split := split or as_count(settings.get("ksplit")):
            parameters["split_k_factor"] = split
        return parameters


def is_of_other_table(parts: Mapping[str, str], key: Mapping[str, str], family: str) -> bool:
    """Returns whether a problem's `parts` are of one of AITER's tables, and a model is not."""
    is_aiters = family == Aiter.name
    is_unbatched = parts.get("op_type") in ("gemm", "gemm_universal")
    if is_aiters and is_unbatched and key.get("op_type") == "batched_gemm":
        return True
    variant = parts.get("variant")
    return variant in _TABLE_VARIANTS and variant != key.get("variant", ROWWISE * is_aiters)


def has_complete_rules(name: str) -> bool:
    """Returns whether a kernel runs every problem that the rules allow it."""
    return bool(_COMPLETE_RULES.fullmatch(name))


def fit_periods(name: str) -> tuple[int, int] | None:
    """Returns the steps of N and K that keep a problem's fit to a kernel's tiles and scales.

    None for a kernel that may need anything.
    """
    parameters = Aiter().read(name).parameters
    if not (_TILED.fullmatch(name) and as_count(parameters.get("tile_n"))):
        return None
    depth = (as_count(parameters.get("tile_k")) or 256) * (
        as_count(parameters.get("split_k_factor")) or 1
    )
    block = _SCALE_BLOCK if "blockscale" in name else 1
    return math.lcm(as_count(parameters["tile_n"]), block), math.lcm(depth, block)


def _stage_parameters(name: str) -> dict[str, Value]:
    """Reads the tile, which is the first run of sizes that is no scale block or row of flags."""
    runs = [
        run
        for run in _SIZES.findall(name)
        if run.count("x") < 4
        and "0" not in run.split("x")
        and not _SCALE_BLOCK_SIZES.fullmatch(run)
    ]
    if not runs:
        return {}
    parameters = named_sizes(("block_size", *TILES) if runs[0].count("x") == 3 else TILES, runs[0])
    if threads := as_count(parameters.get("block_size")):
        parameters["num_waves"] = max(threads // 64, 1)
    for place, run in enumerate(runs[1:3]):  # the waves' tile and their layout, in either order
        parameters |= named_sizes((f"wave{place}_{axis}" for axis in "mn"), run)
    for word in _WORDS.finditer(name):
        parameters |= {key: text for key, text in word.groupdict().items() if text}
    parameters["backend"] = next(
        (word for marker, word in _BACKENDS.items() if marker in name), "ck"
    )
    return parameters


def _asm_bf16_needs(name: str, tile_n: int, split: int) -> Needs:
    needs: Needs = {"n_unit": tile_n, "k_unit": 64, "no_bias": "bf16gemm_bf16_" in name}
    needs["shuffled" if "shuffle" in name else "unshuffled"] = 1
    if split > 1:
        needs |= {"least_k": 64 * split, "most_tiles": _MOST_TILES["asm"]}
    return needs


def _flydsl_bf16_needs(match: re.Match[str], tile_n: int, tile_k: int) -> Needs:
    name, split = match[0], int(match["split"]) or 1
    needs: Needs = {"n_unit": tile_n, "k_unit": split * tile_k}
    needs["shuffled" if "b_preshuffleTrue" in name else "unshuffled"] = 1
    if "_small_m" not in name:
        needs["least_k"] = int(match["stages"]) * split * tile_k
        needs["not_large"] = not _FLYDSL_FOR_LARGE.fullmatch(name)
    return needs | ({"most_tiles": _MOST_TILES["flydsl"]} if split > 1 else {})


def _other_tiled_needs(name: str, m: int, n: int, k: int) -> Needs:
    if match := _FLYDSL_WMMA.fullmatch(name):
        depth = k * (int(match["split"]) or 1)
        least = depth * int(match["stages"])
        return {"n_unit": n * (int(match["n"]) or 1), "k_unit": depth, "least_k": least}
    if name.startswith("flydsl_bpreshuffle_8w_"):
        return {"n_unit": 16, "k_unit": k}
    if name.startswith("flydsl_bpreshuflle_") or _CK_SHUFFLED.fullmatch(name):  # AITER's spelling
        return {"n_unit": n, "k_unit": k}
    if name.startswith("opus_") and "nooob" in name:
        return {"m_unit": m, "n_unit": n, "k_unit": k}
    return {}
