"""The file of a user's family, assets_config/families/NAME.yaml, and the checks on it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from kernel_pipeline.common.as_gemm import AsGemm, Formula, complete_tiling
from kernel_pipeline.common.config import (
    SUFFIXES,
    Pattern,
    Strict,
    checked,
    read_mapping,
    reading_settings,
)
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.column_names import is_reserved
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.expressions import Expression, is_name, parsed
from kernel_pipeline.runtime.ops import canonical_direction
from kernel_pipeline.runtime.values import Value, typed_setting, value_text

_Extent = Annotated[int, Field(gt=-(2**53), lt=2**53)]
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
BUILT_IN = ("triton", "cpu", "ck")
KEY_WORDS = ("variant", "dtype", "layout")
LABEL = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "variant": canonical_direction,
    "dtype": canonical_dtype,
    "layout": str,
}
_PATTERNS = ("time_pattern", "time_unit", "wrong_pattern", "unsupported_pattern")


class FamilyAxis(Strict):
    """A list, a range of integers, or whatever text fits a pattern."""

    listed: list[str] | None = None
    min: _Extent | None = None
    max: _Extent | None = None
    step: int = Field(1, gt=0)
    pattern: Pattern | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return value
        texts = value if isinstance(value, list) else [value]
        if not texts or not all(
            isinstance(text, str) and text.isprintable() and text for text in texts
        ):
            raise ValueError("give a value, a list of values, or {min: …, max: …}")
        return {"listed": texts}

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        keys = self.model_fields_set
        if keys not in ({"listed"}, {"pattern"}, {"min", "max"}, {"min", "max", "step"}):
            raise ValueError("give a list, or min and max with an optional step, or a pattern")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    @cached_property
    def values(self) -> list[Value] | None:
        return None if self.listed is None else list(dict.fromkeys(map(typed_setting, self.listed)))

    def values_at(self, places: np.ndarray) -> np.ndarray:
        """Returns the choices at these places, as a column that a condition can test."""
        if isinstance(choices := self.choices, range):
            return choices.start + choices.step * places.astype(float)
        if self.is_text:
            return np.array([value_text(choice) for choice in choices], object)[places]
        return np.array(choices, float)[places]

    def spelling(self, value: Value) -> str:
        """Returns a value as it was typed in the file, such as 1.0 or 007. A flag is 1 or 0."""
        typed = (text for text in self.listed or () if typed_setting(text) == value)
        return value_text(value) if isinstance(value, bool) else next(typed, value_text(value))

    @property
    def choices(self) -> Sequence[Value]:
        """Returns the values that can be listed. A range is not expanded."""
        if self.min is not None and self.max is not None:
            return range(self.min, self.max + 1, self.step)
        return self.values or []

    @property
    def is_text(self) -> bool:
        return bool(self.pattern) or any(isinstance(value, str) for value in self.values or ())

    def member(self, value: object) -> Value | None:
        """Returns the value as the family has it, or None if the family does not allow it."""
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
        return {value_text(value): value for value in self.values or ()}


def placeholders(argument: str) -> list[str]:
    """Lists the `{…}` in a command's argument. `{{` and `}}` stand for the braces."""
    return [match[1].strip() for match in _PLACEHOLDER.finditer(argument) if match[1] is not None]


def fill_placeholders(argument: str, text_of: Callable[[str], str]) -> str:
    """Fills in the placeholders, in one pass, so that no value is read as one."""
    return _PLACEHOLDER.sub(
        lambda match: match[0][0] if match[1] is None else text_of(match[1].strip()), argument
    )


def _label(text: str) -> str:
    if not LABEL.fullmatch(text.lower()):
        raise ValueError(f"{text!r} must be one word of up to 40 letters, digits, _ and -")
    return text.lower()


def _argument(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError('an argument with braces needs quotes, as in "{output}"')
    return value


def _arguments(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("give a list, with one item an argument: there is no shell")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _words(value: Any) -> Any:
    """Takes `fp16`, `[fp16, bf16]`, or each with the tool's word for it."""
    value = _listed(value)
    return {str(word): word for word in value} if isinstance(value, list) else value


Argument = Annotated[str, BeforeValidator(_argument), Field(pattern=r"^[^\x00]*$")]
Command = Annotated[list[Argument], BeforeValidator(_arguments), Field(min_length=1)]
Words = Annotated[
    dict[str, Annotated[list[Argument], BeforeValidator(_listed)]], BeforeValidator(_words)
]


class FamilyFile(Strict):
    op: Annotated[str, AfterValidator(_label)]
    runs_on: Literal["host", "gpu"]
    variant: Words = Field({})
    dtype: Words = Field({})
    layout: Words = Field({})
    problem: dict[str, FamilyAxis] = Field(min_length=1)
    parameters: dict[str, FamilyAxis] = Field(min_length=1)
    where: Formula | None = None
    as_gemm: AsGemm | None = None
    sources: Annotated[list[str], BeforeValidator(_listed)] = Field([])
    build: Command | None = None
    run: Command | None = None
    python: str | None = None
    time_pattern: Pattern | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    wrong_pattern: Pattern | None = None
    unsupported_pattern: Pattern | None = None

    @field_validator(*KEY_WORDS)
    @classmethod
    def _as_in_model_keys(cls, words: dict[str, list[str]], info: Any) -> dict[str, list[str]]:
        return {_SPELLINGS[info.field_name](_label(word)): words[word] for word in words}

    @field_validator("python")
    @classmethod
    def _names_a_function(cls, python: str | None) -> str | None:
        if python and not re.fullmatch(r".+\.py:[^\W\d]\w*", python):
            raise ValueError(f"{python!r} is not of the form FILE.py:FUNCTION")
        return python

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        faults = [*self._name_faults(), *self._form_faults()]
        if faults := faults or [*self._formula_faults(), *self._command_faults()]:
            raise ValueError("; ".join(faults[:8]))
        return self

    @cached_property
    def axes(self) -> dict[str, FamilyAxis]:
        return self.problem | self.parameters

    @cached_property
    def conditions(self) -> list[Expression]:
        return parsed(self.where).conjuncts() if self.where else []

    @property
    def naming_parameter(self) -> str | None:
        """Names the one parameter, if there is only one and it is text. It names the kernel."""
        (name, axis), *others = self.parameters.items()
        return name if axis.is_text and not others else None

    def _name_faults(self) -> Iterator[str]:
        for part, axes in (("problem", self.problem), ("parameters", self.parameters)):
            for name, axis in axes.items():
                if name in KEY_WORDS:
                    yield f"{part}.{name}: each has its own model, so list them under `{name}:`"
                elif is_reserved(name) or name == "output":
                    yield f"{part}.{name}: the pipeline has its own use for this name"
                elif not is_name(name):
                    yield f"{part}.{name}: a name has letters, digits and _, and is no keyword"
                elif part == "problem" and name in self.parameters:
                    yield f"parameters.{name}: it is a problem field too"
                elif part == "problem" and sum(n.lower() == name.lower() for n in axes) > 1:
                    yield f"{part}.{name}: another field differs from it only in letter case"
                elif part == "problem" and axis.pattern:
                    yield f"{part}.{name}.pattern: list a problem field's values"

    def _form_faults(self) -> Iterator[str]:
        if self.python:
            command_keys = (name for name in ("build", "run", *_PATTERNS) if getattr(self, name))
            yield from (
                f"{name}: it is for a command, and cannot go with python" for name in command_keys
            )
        elif not self.run:
            yield "run: a family needs run, or python"
        if self.time_pattern and not self.time_unit:
            yield "time_unit: time_pattern needs it (s, ms, us or ns)"
        if self.time_unit and not self.time_pattern:
            yield "time_unit: it goes with time_pattern. A reply in JSON is in ms"
        if self.time_pattern and re.compile(self.time_pattern).groups != 1:
            yield "time_pattern: it needs one group, around the number"

    def _formula_faults(self) -> Iterator[str]:
        try:
            if self.as_gemm:
                complete_tiling(self.as_gemm.formulas(), *self._numbers_and_texts)
        except ValueError as error:
            yield str(error)
        try:
            if self.where:
                parsed(self.where).check(*self._numbers_and_texts)
        except ValueError as error:
            yield f"where: {error}"

    def _command_faults(self) -> Iterator[str]:
        words = {*self.axes, *KEY_WORDS, "arch", *(["output"] if self.build else [])}
        # What a drop may choose freely must never choose the program.
        of_program = {"output", *(name for name, a in self.parameters.items() if not a.pattern)}
        of_program |= {name for name in KEY_WORDS if getattr(self, name)}
        for part, command in (("build", self.build), ("run", self.run)):
            for place, argument in enumerate(command or ()):
                for text in placeholders(argument):
                    try:
                        if text == "output" and not self.build:
                            raise ValueError("{output} is what `build` makes, and there is none")
                        if text not in words:
                            parsed(text).check(*self._numbers_and_texts)
                        if place == 0 and text not in of_program:
                            raise ValueError(f"{{{text}}} may not be part of the program's name")
                    except ValueError as error:
                        yield f"{part}.{place}: {error}"
        if self.build and not any("output" in placeholders(argument) for argument in self.build):
            yield "build: it must write to {output}"

    @property
    def _numbers_and_texts(self) -> tuple[list[str], list[str]]:
        texts = [name for name, axis in self.axes.items() if axis.is_text]
        return [name for name in self.axes if name not in texts], texts


def family_paths(settings: Settings) -> dict[str, Path]:
    """Finds the workspace's family files, by family."""
    paths = (settings.overrides / "families").glob("[!.]*") if settings.overrides else ()
    return {path.stem.lower(): path for path in sorted(paths) if path.suffix.lower() in SUFFIXES}


@reading_settings()
def read_family(path: Path) -> FamilyFile:
    """Reads a family's file. Each mistake is named by its key path."""
    name = path.stem.lower()
    if name in BUILT_IN:
        raise PipelineError(f"{path}: {name} is a built-in family, so give the file another name")
    if not LABEL.fullmatch(name):
        raise PipelineError(f"{path}: a family's name has up to 40 letters, digits, _ and -")
    # As text, so that a tool gets `on`, `010` and `1.10` as they were typed.
    content = read_mapping(path, keep_text=True)
    filled_in = {key: value for key, value in content.items() if value not in ("", "null", "~")}
    return checked(FamilyFile, filled_in, path)
