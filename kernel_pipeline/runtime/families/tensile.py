"""Tensile's kernels, as its own tuner and as hipBLASLt list them."""

import re
from math import prod
from typing import Any

from ..model_key import ModelKey
from ..ops import GEMM
from ..ops.base import Fields, Op
from ..rules import Parameters, Rule
from ..values import Value
from .library import NUMBER, TILE, Library, sizes, split_settings, whole
from .requirements import Requirements

PROBLEM_TYPE = re.compile(r"C[a-z]+_A(?P<a>[a-z]+)C?_B(?P<b>[a-z]+)C?_(?P<types>[A-Za-z0-9]+)")
# GRVW2, MI16x16x4x1, WG32_8_1 or WGMn1. One letter, as in K1, is too short to name anything.
_SETTING = re.compile(
    rf"(?<=_)(?P<name>1?[A-Z]{{2,}})(?P<minus>[nm])?(?P<values>{NUMBER}(?:[x_]{NUMBER})*)(?=_|$)"
)
_WAVE_SIZE = 64
_LEAST_K_A_SPLIT = 32
# The library's first size is our n.
_MULTIPLES = {
    "n": r"_AF0?EM([0-9]+)",
    "m": r"(?:_AFEM[0-9]+_AF|_AF1)EM([0-9]+)",
    "k": r"_ASEM([0-9]+)",
}


class Tensile(Library):
    name = "tensile"
    marks = re.compile(rf"^(Custom_)?{PROBLEM_TYPE.pattern}.*_MT[0-9]+x")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        # Before the macro tile stands the problem's type, which has letters and digits too.
        _, _, tail = name.partition("_MT")
        found: dict[str, Value] = {}
        for setting in _SETTING.finditer("_MT" + tail):
            word = setting["name"].lower().replace("1", "one_")
            values = [int(value) for value in re.findall(NUMBER, setting["values"])]
            if word == "mt":
                found |= sizes(TILE, setting["values"])
            elif len(values) > 1:
                found |= {f"{word}{place}": value for place, value in enumerate(values)}
            else:
                found[word] = -values[0] if setting["minus"] else values[0]
        if threads := prod(whole(found.get(f"wg{place}")) for place in range(3)):
            found["num_waves"] = max(threads // (whole(found.get("ws")) or _WAVE_SIZE), 1)
        if split := whole(settings.get("splitK")) or whole(found.get("gsu")):
            found["split_k_factor"] = split
        return found

    def series(self, name: str) -> str:
        problem = PROBLEM_TYPE.search(name)
        return f"{self.name} {problem[0]}" if problem else self.name


class HipBlasLt(Tensile):
    """A solution's index, then its Tensile name where that is known: `500|Cijk_…`."""

    name = "hipblaslt"
    marks = re.compile(r"^-?[0-9]+\|(Custom_)?C[a-z]+_A")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        found = super().parameters(name, settings)
        # Its calls are column-major and our problems row-major, so m and n change places.
        if "tile_n" in found:
            found["tile_m"], found["tile_n"] = found["tile_n"], found["tile_m"]
        return found

    def identity(self, name: str) -> str:
        own, _ = split_settings(name)
        return name.replace(own, own.partition("|")[0], 1)


class HipBlasLtSolutions(Requirements):
    """The sizes that a solution's name asserts. The library refuses it for any others."""

    prefix = "hipblaslt_"
    neutral = dict.fromkeys(
        (f"{need}_{axis}" for need in ("multiple", "least") for axis in "mnk"), 1
    )

    def claims(self, name: str) -> bool:
        return bool(HipBlasLt.marks.search(name))

    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        own, settings = split_settings(name)
        multiples = {axis: re.search(mark, own) for axis, mark in _MULTIPLES.items()}
        needs = {f"multiple_{axis}": int(told[1]) for axis, told in multiples.items() if told}
        parameters = Tensile().parameters(own, settings)
        if (split := whole(parameters.get("split_k_factor"))) > 1:
            needs["least_k"] = split * _LEAST_K_A_SPLIT
        # A load along a free size must fit into it.
        for axis, mark, width in (("n", "_Ailk", "grvwa"), ("m", "_Bjlk", "grvwb")):
            needs[f"least_{axis}"] = whole(parameters.get(width)) if mark in own else 1
        return {need: value for need, value in needs.items() if value > 1}

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        found = {}
        for axis in "mnk" if op is GEMM else "":
            if (unit := needs.get(f"multiple_{axis}")) is not None:
                message = f"{axis} is not the multiple that its name asserts"
                found[Rule(f"hipblaslt_multiple_{axis}", message)] = problem[axis] % unit > 0
            if (least := needs.get(f"least_{axis}")) is not None:
                message = f"{axis} is too small for its split or its loads"
                found[Rule(f"hipblaslt_least_{axis}", message)] = problem[axis] < least
        return found
