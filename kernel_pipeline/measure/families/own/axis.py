"""The values that a family allows for one problem field or one parameter."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from kernel_pipeline.common.config import Pattern, Strict
from kernel_pipeline.runtime.values import Value, typed_setting, value_text

_Extent = Annotated[int, Field(gt=-(2**53), lt=2**53)]


class Axis(Strict):
    """A list, a range of whole numbers, or whatever text fits a pattern."""

    listed: list[str] | None = None
    min: _Extent | None = None
    max: _Extent | None = None
    step: int = Field(1, gt=0)
    pattern: Pattern | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        texts = given if isinstance(given, list) else [given]
        if not texts or not all(
            isinstance(each, str) and each.isprintable() and each for each in texts
        ):
            raise ValueError("give a value, a list of values, or {min: …, max: …}")
        return {"listed": texts}

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = self.model_fields_set
        if given not in ({"listed"}, {"pattern"}, {"min", "max"}, {"min", "max", "step"}):
            raise ValueError("give a list, or min and max with an optional step, or a pattern")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    @cached_property
    def values(self) -> list[Value] | None:
        return None if self.listed is None else list(dict.fromkeys(map(typed_setting, self.listed)))

    def values_at(self, places: np.ndarray) -> np.ndarray:
        """Gives the choices at these places, as a column that a condition can test."""
        if isinstance(choices := self.choices, range):
            return choices.start + choices.step * places.astype(float)
        if self.is_text:
            return np.array([value_text(each) for each in choices], object)[places]
        return np.array(choices, float)[places]

    def spelling(self, value: Value) -> str:
        """Gives a value as it was typed in the file, such as 1.0 or 007. A flag is 1 or 0."""
        typed = (each for each in self.listed or () if typed_setting(each) == value)
        return value_text(value) if isinstance(value, bool) else next(typed, value_text(value))

    @property
    def choices(self) -> Sequence[Value]:
        """Gives the values that can be listed. A range is not expanded."""
        if self.min is not None and self.max is not None:
            return range(self.min, self.max + 1, self.step)
        return self.values or []

    @property
    def is_text(self) -> bool:
        return bool(self.pattern) or any(isinstance(each, str) for each in self.values or ())

    def member(self, value: object) -> Value | None:
        """Gives the value as the family has it, or None if the family does not allow it."""
        text = value_text(value)
        if self.pattern:
            # A tool would take a leading dash for an option.
            is_plain = text.isprintable() and not text.startswith("-")
            return text if is_plain and re.fullmatch(self.pattern, text) else None
        number = typed_setting(text)
        if self.values is None:
            return number if type(number) is int and number in self.choices else None
        return self._by_text.get(value_text(number))

    @cached_property
    def _by_text(self) -> dict[str, Value]:
        return {value_text(each): each for each in self.values or ()}
