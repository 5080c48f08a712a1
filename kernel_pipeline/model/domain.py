"""What a model was trained on, and how a caller's problems are read against that."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.errors import PipelineError, some_of
from kernel_pipeline.ingest import cells
from kernel_pipeline.ingest.columns import locate
from kernel_pipeline.model.encoding import Columns
from kernel_pipeline.ops.base import Op
from kernel_pipeline.ops.problems import value_text

_MAX_EXTENT = 2**40
_WORDS = {"true": 1.0, "false": 0.0}


class Domain(BaseModel):
    bounds: dict[str, tuple[float, float]]
    levels: dict[str, list[str]]
    optional: list[str]
    """Fields that some training problems lack."""
    flops: tuple[float, float] | None

    @classmethod
    def of(cls, fields: Columns, op: Op) -> "Domain":
        bounds, levels, optional = {}, {}, []
        for name, values in fields.items():
            gaps = values == "" if values.dtype == object else ~np.isfinite(values)
            optional += [name] if gaps.any() else []
            if values.dtype == object:
                levels[name] = sorted(set(values[~gaps]))
            else:
                known = values[~gaps] if not gaps.all() else np.zeros(1)
                bounds[name] = (float(known.min()), float(known.max()))
        flops = op.flops(fields)
        span = None if flops is None else (float(flops.min()), float(flops.max()))
        return cls(bounds=bounds, levels=levels, optional=optional, flops=span)

    def names(self, op: Op) -> list[str]:
        return list(dict.fromkeys([*op.fields, *self.bounds, *self.levels]))

    def contains(self, fields: Columns, op: Op) -> np.ndarray:
        """Every field, and the FLOP count, lie within what was measured."""
        inside = np.ones(len(next(iter(fields.values()))), bool)
        for name, values in fields.items():
            if name in self.levels:
                inside &= np.isin(values, ["", *self.levels[name]])
            else:
                low, high = self.bounds.get(name) or (op.defaults[name],) * 2
                inside &= ~((values < low) | (values > high))
        if self.flops:
            flops = op.flops(fields)
            inside &= (flops >= self.flops[0]) & (flops <= self.flops[1])
        return inside

    def read(
        self, given: Mapping[str, Sequence[Any]], op: Op, places: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Typed fields from columns of numbers or text. `places` opens each row's error."""
        fields, missing, names = {}, [], self.names(op)
        for name in names:
            # Letter case is free, unless two fields differ by it alone.
            theirs = locate(name, [other for other in given if other == name or other not in names])
            usual = self.usual(name, op)
            if theirs is None and usual is None:
                missing.append(name)
            elif name in self.levels:
                values = [""] * len(places) if theirs is None else given[theirs]
                fields[name] = np.array(
                    [self._level(name, value) or usual or "" for value in values], object
                )
            elif theirs is None:
                fields[name] = np.full(len(places), usual, np.float64)
            else:
                fields[name] = _numbers(name, given[theirs], usual, name in op.fields, places)
        if missing:
            needed = [name for name in names if self.usual(name, op) is None]
            raise PipelineError(
                f"the problem lacks {some_of(missing, 20)}; this model needs {some_of(needed, 30)}"
            )
        for wrong, reason in op.faults(fields):
            if wrong.any():
                raise PipelineError(places[int(wrong.argmax())] + reason)
        return fields

    def usual(self, name: str, op: Op) -> float | str | None:
        """What a field is when the caller leaves it out; None if it must be given."""
        if name in op.fields:
            return op.defaults.get(name)
        if name in self.optional:
            return "" if name in self.levels else np.nan
        values: Sequence[float | str] = self.levels.get(name) or sorted({*self.bounds[name]})
        return values[0] if len(values) == 1 else None

    def _level(self, name: str, value: Any) -> str:
        text = "" if pd.isna(value) else value_text(value).strip()
        if text in self.levels[name]:
            return text
        return next((level for level in self.levels[name] if level.lower() == text.lower()), text)


def _numbers(
    name: str, given: Sequence[Any], usual: Any, whole: bool, places: Sequence[str]
) -> np.ndarray:
    try:
        values = np.array(given, np.float64)
        bad = np.isinf(values)
    except (TypeError, ValueError, OverflowError):
        text = pd.Series([str(_WORDS.get(str(v).strip().lower(), v)) for v in given], dtype="str")
        values, bad = cells.numbers(text.replace("<NA>", ""))
    if values.ndim != 1:
        raise PipelineError(f"{name} must be one number")
    gaps = np.isnan(values) & ~bad
    if gaps.any() and usual is None:
        raise PipelineError(f"{places[int(gaps.argmax())]}{name} is empty")
    values = np.where(gaps, usual or 0, values)
    if whole:
        bad = bad | (values != np.floor(values)) | (np.abs(values) >= _MAX_EXTENT)
    if bad.any():
        row, kind = int(bad.argmax()), "a whole number below 2^40" if whole else "a number"
        raise PipelineError(f"{places[row]}{name} must be {kind}, not {str(given[row])[:40]!r}")
    return values
