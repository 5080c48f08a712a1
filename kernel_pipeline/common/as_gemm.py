"""The `as_gemm` setting of a sidecar or a family, which describes how the work is tiled."""

from collections.abc import Collection, Mapping
from typing import Annotated

from pydantic import AfterValidator

from kernel_pipeline.common.config import Strict
from kernel_pipeline.runtime.expressions import Expression, parsed
from kernel_pipeline.runtime.geometry import AXES, tile_parameters


def _formula(text: str) -> str:
    if text.count("(") > text.count(")"):
        raise ValueError(f"{text!r} is cut off. Within {{…}}, one with a comma needs quotes")
    return parsed(text).text


Formula = Annotated[str, AfterValidator(_formula)]


class AsGemm(Strict):
    batch: Formula | None = None
    m: Formula | None = None
    n: Formula | None = None
    k: Formula | None = None
    tile_m: Formula | None = None
    tile_n: Formula | None = None
    tile_k: Formula | None = None

    def formulas(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


def in_columns(text: str, numbers: Collection[str], texts: Collection[str] = ()) -> Expression:
    """Spells an expression's names as a table's columns, where M has become m.

    Raises ValueError if one is missing, or is text where a number is needed.
    """
    columns = [*numbers, *texts]
    by_lower = {name.lower(): name for name in reversed(columns)}
    names = {n: by_lower.get(n.lower(), n) for n in parsed(text).names if n not in columns}
    expression = parsed(text).renamed(names)
    expression.check(numbers, texts)
    return expression


def complete_tiling(
    declared: Mapping[str, str], numbers: Collection[str], texts: Collection[str] = ()
) -> dict[str, str]:
    """Fills in what `as_gemm` leaves out. Raises ValueError, naming the key that is wrong.

    A missing axis is the field of its name, or 1. A missing tile is the parameter of a usual name,
    or else spans its axis.
    """
    formulas = {}
    for part, text in declared.items():
        try:
            expression = in_columns(text, numbers, texts)
            if words := [name for name in expression.names if name in texts]:
                raise ValueError(f"{words[0]} is text, and only numbers can be used here")
            formulas[part] = expression.text
        except ValueError as error:
            raise ValueError(f"as_gemm.{part}: {error}") from None
    axes = {axis: formulas.get(axis, axis if axis in numbers else "1") for axis in AXES}
    usual = zip("mnk", tile_parameters(numbers), strict=True)
    used = {name for text in formulas.values() for name in parsed(text).names}
    tiles = {f"tile_{a}": name if name and name not in used else axes[a] for a, name in usual}
    return axes | {part: formulas.get(part, text) for part, text in tiles.items()}
