"""AITER's GEMM and MoE kernels, which come from CK, CK Tile, assembly, FlyDSL and others."""

import re

from ..values import Value
from .library import NUMBER, TILE, Library, sizes, whole
from .tensile import HipBlasLt

STAGE_JOINT = "+"
_SIZES = re.compile(rf"(?<=_)t?({NUMBER}(?:x{NUMBER})+)(?=_|E?$)")
_SCALE_BLOCK = re.compile(r"1x[0-9]+x[0-9]+")
_BACKENDS = {"_ZN5aiter": "asm", "flydsl": "flydsl", "opus": "opus", "cktile": "cktile"}
_WORDS = re.compile(r"_(?P<scheduler>in(?:tra|ter)wave)|_(?P<pipeline>v[0-9])(?=_|$)")
_MAX_EXPONENT = 20


class Aiter(Library):
    name = "aiter"
    usual = Library.usual | {"splitK": 0, "ksplit": 0}
    marks = re.compile(
        r"^(_ZN5aiter|(a[48]w[48]|bf16_batched|moe_ck2stages|moe_cktile2stages|flydsl|opus)_)"
        r".*[0-9]x[0-9]"
    )

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        if HipBlasLt.marks.search(name):
            return HipBlasLt().parameters(name, {})
        first, _, second = name.partition(STAGE_JOINT)
        found = _of_one(first) | {f"stage2_{key}": value for key, value in _of_one(second).items()}
        split = whole(settings.get("splitK"))
        if split and found.get("backend") in ("ck", "cktile"):  # these take it as an exponent
            split = 2 ** min(split, _MAX_EXPONENT)
        if split := split or whole(settings.get("ksplit")):
            found["split_k_factor"] = split
        return found


def _of_one(name: str) -> dict[str, Value]:
    """Reads the tile, which is the first run of sizes that is no scale block or row of flags."""
    runs = [
        run
        for run in _SIZES.findall(name)
        if run.count("x") < 4 and "0" not in run.split("x") and not _SCALE_BLOCK.fullmatch(run)
    ]
    if not runs:
        return {}
    found = sizes(("block_size", *TILE) if runs[0].count("x") == 3 else TILE, runs[0])
    if threads := whole(found.get("block_size")):
        found["num_waves"] = max(threads // 64, 1)
    for place, run in enumerate(runs[1:3]):  # the waves' tile and their layout, in either order
        found |= sizes((f"wave{place}_{axis}" for axis in "mn"), run)
    for word in _WORDS.finditer(name):
        found |= {key: text for key, text in word.groupdict().items() if text}
    found["backend"] = next((word for mark, word in _BACKENDS.items() if mark in name), "ck")
    return found
