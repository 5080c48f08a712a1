"""AITER's shipped tables mix rows from several versions of a tuner under one header."""

import re
from itertools import combinations

from kernel_pipeline.runtime.column_names import letters

# The columns that only some versions write, each with the one that it follows.
_ADDED = {"gfx": None, "libtype": "k", "xbf16": "run1stage", "flat": "xbf16", "_tag": "bw"}
_WORD = r"[A-Za-z].*"
_FORMS = {
    "gfx": r"gfx\w+",
    "libtype": _WORD,
    "tag": f"({_WORD})?",
    **dict.fromkeys(("kernelname", "kernelname1", "kernelname2"), r"([A-Za-z_].*)?"),
    **dict.fromkeys(("cunum", "m", "token", "kernelid", "solidx", "splitk"), r"-?[0-9]+([.,]0)?"),
    **dict.fromkeys(("run1stage", "xbf16", "flat"), r"[0-9]([.,]0)?"),
    **dict.fromkeys(("us", "tflops", "bw"), r"-?([0-9][0-9.,e+-]*|inf)"),
}
_NOT_READ = ("tflops", "bw", "tag")


def _header_of_other_version(cells: list[str], header: tuple[str, ...]) -> tuple[str, ...] | None:
    """Names the cells of a row of another width, if all versions that fit it read it alike."""
    every = list(header)
    for name, after in _ADDED.items():
        present: list[str | None] = [None, *map(letters, every)]
        if letters(name) not in present and after in present:
            every.insert(present.index(after), name)
    optional = [name for name in every if letters(name) in map(letters, _ADDED)]
    if len(cells) > len(every):
        return None
    readings = {}
    for absent in combinations(optional, len(every) - len(cells)):
        names = tuple(name for name in every if name not in absent)
        row = dict(zip(map(letters, names), cells, strict=True))
        if all(re.fullmatch(_FORMS.get(name, ".*"), cell) for name, cell in row.items()):
            # A switch that is off says the same as none.
            said = (item for item in row.items() if item[0] not in _NOT_READ and item[1] != "0")
            readings[frozenset(said)] = names
    return readings.popitem()[1] if len(readings) == 1 else None
