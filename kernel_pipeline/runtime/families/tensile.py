"""Tensile's kernels, as its own tuner and as hipBLASLt list them."""

import re
from math import prod

from ..values import Value
from .library import NUMBER, TILE, Library, sizes, split_settings, whole

PROBLEM_TYPE = re.compile(r"C[a-z]+_A(?P<a>[a-z]+)C?_B(?P<b>[a-z]+)C?_(?P<types>[A-Za-z0-9]+)")
# GRVW2, MI16x16x4x1, WG32_8_1 or WGMn1. One letter, as in K1, is too short to name anything.
_SETTING = re.compile(
    rf"(?<=_)(?P<name>1?[A-Z]{{2,}})(?P<minus>[nm])?(?P<values>{NUMBER}(?:[x_]{NUMBER})*)(?=_|$)"
)
_WAVE_SIZE = 64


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
