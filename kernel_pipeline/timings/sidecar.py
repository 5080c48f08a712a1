"""What the user says about a file, by flags or in a sidecar."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from textwrap import indent
from typing import Any, Literal, Self

import yaml
from pydantic import (
    AliasChoices,
    Field,
    PositiveFloat,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from kernel_pipeline.common.as_gemm import AsGemm
from kernel_pipeline.common.config import Pattern, Strict, checked, read_mapping
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.runtime.errors import PipelineError

TimeUnit = Literal["s", "ms", "us", "ns", "gflops", "tflops"]
TFLOPS_PER_UNIT = {"gflops": 1e-3, "tflops": 1.0}
MS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})")
_DIGITS_ONLY = re.compile(
    r"(?P<day>[0-9]{8})(\.0+|[-_ T]?(?P<hour>[0-9]{2})"
    r"(:?(?P<minute>[0-9]{2})(:?(?P<second>[0-9]{2}))?)?"
    r"(?P<zone> ?(Z|[+-][0-9]{2}:?[0-9]{2}))?)?"
)
_YEARS = range(2000, 2100)
BatchMeaning = Literal["count", "in_m"]
Writer = Literal["sweep", "validation", "autotune"]
Absent = Literal["untried", "slow", "unsupported", "unlikely"]
SIDECAR_SUFFIX = ".source.yaml"
FOLDER_SIDECAR = "source.yaml"


class WrongResult(Strict):
    column: str | tuple[str, ...] = Field(validation_alias=AliasChoices("column", "columns"))
    limit: str | None = None
    """A number, or a percentage where the column holds percentages."""
    words: tuple[str, ...] | None = Field(
        default=None, validation_alias=AliasChoices("words", "values")
    )

    @field_validator("words", mode="before")
    @classmethod
    def _one_is_a_list(cls, words: Any) -> Any:
        return [str(word) for word in words] if isinstance(words, list | tuple) else [str(words)]

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if self.limit is None and not self.words:
            raise ValueError("give a limit, or the words that tell of a wrong result")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if isinstance(self.column, str) else self.column


class SearchCurve(Strict):
    """How a search's best time fell as it built more kernels."""

    measure: str
    """What the times are, in words."""
    builds: tuple[int, ...] = Field(min_length=1)
    ms: tuple[PositiveFloat, ...]

    @model_validator(mode="after")
    def _is_paired(self) -> Self:
        if len(self.builds) != len(self.ms):
            raise ValueError("builds and ms must be equally long")
        return self


class Sidecar(Strict):
    device: str | None = None
    arch: str | None = None
    op_type: str | None = None
    variant: str | None = None
    dtype: str | None = None
    layout: str | None = None
    family: str | None = None
    toolchain: str | None = None
    kernel_pattern: Pattern | None = None
    measured_at: datetime | None = None
    compute_dtype: str | None = None
    absent: Absent | None = None
    """What it means that the file has no row for a kernel on a problem."""
    space: int | None = Field(default=None, gt=0)
    """How many kernels there were to choose from, where the file may hold only some of them."""
    as_gemm: AsGemm | None = None
    batch_is: BatchMeaning | None = None
    """Whether a GEMM's column `batch` counts the GEMMs, or is already part of `m`."""

    sheet: str | None = None
    """The sheet to read, where several of a workbook hold timings."""
    kernel_column: str | None = None
    time_column: str | None = None
    time_columns: dict[str, str] | None = None
    """A wide table's time columns, each with the name of its kernel."""
    time_unit: TimeUnit | None = None
    kernel_parameters: tuple[str, ...] | None = None
    problem_columns: tuple[str, ...] | None = None
    wrong_result: WrongResult | tuple[WrongResult, ...] | None = None
    ignore: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None

    written_by: Writer | None = None
    """The part of kernel-pipeline that wrote the file, if one did."""
    barred_kernels: tuple[str, ...] | None = None
    """The kernels that failed so often that none of their earlier timings count."""
    search: SearchCurve | None = None

    @field_validator("measured_at", mode="wrap")
    @classmethod
    def _is_a_time(cls, value: Any, read: ValidatorFunctionWrapHandler) -> datetime | None:
        text = value
        if isinstance(value, str) and (day := _YEAR_FIRST.match(value)):
            text = f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}{value[day.end() :]}"
        try:
            if spelt := _from_digits(str(text).strip()):
                return spelt
            if _is_number(text):  # it would be taken for seconds since 1970
                raise ValueError
            return read(text)
        except ValueError:
            raise ValueError(
                f"{value!r} is not a date such as 2026-03-04, or 2026-03-04 18:30"
            ) from None

    @field_validator("time_columns", mode="before")
    @classmethod
    def _name_kernels(cls, columns: Any) -> Any:
        if not isinstance(columns, list):
            return columns
        unit = r"[_ (]+(s|ms|us|ns|(?i:[gt]flops))\)?$"
        return {str(name): re.sub(unit, "", str(name)) for name in columns}

    @field_validator(
        "kernel_parameters", "problem_columns", "ignore", "barred_kernels", mode="before"
    )
    @classmethod
    def _one_is_a_list(cls, columns: Any) -> Any:
        return [columns] if isinstance(columns, str) else columns

    @field_validator("time_unit", mode="before")
    @classmethod
    def _micro_sign(cls, unit: Any) -> Any:
        if not isinstance(unit, str):
            return unit
        return re.sub("[µμ]", "u", unit.lower()).replace("flop/s", "flops")

    @field_validator("wrong_result", mode="before")
    @classmethod
    def _read_each_rule(cls, rules: Any) -> Any:
        """Validates the rules here, so that an error names one rule, and not both forms."""
        if isinstance(rules, list | tuple):
            return tuple(map(WrongResult.model_validate, rules))
        return None if rules is None else WrongResult.model_validate(rules)

    @property
    def measurement_time(self) -> datetime | None:
        """Returns `measured_at`. A time in 1970 is a date such as 20260304, taken for seconds.

        The field itself stays as it was written, since a drop's id is made from it.
        """
        stored = self.measured_at
        if stored is None or stored.tzinfo is None or stored.year in _YEARS:
            return stored
        counts = (stored.timestamp(), stored.timestamp() * 1000)
        return next(filter(None, (_from_digits(f"{count:.0f}") for count in counts)), stored)

    @property
    def wrong_results(self) -> tuple[WrongResult, ...]:
        rules = self.wrong_result or ()
        return (rules,) if isinstance(rules, WrongResult) else rules

    @property
    def checked_columns(self) -> list[str]:
        return [name for rule in self.wrong_results for name in rule.columns]

    @property
    def describes_table(self) -> bool:
        return bool(self.kernel_column or self.time_column or self.time_columns)

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def identity(self) -> dict[str, Any]:
        """Returns the settings that are part of a drop's id: all but the writer's remarks."""
        remarks = {"written_by", "barred_kernels", "search"}
        return self.model_dump(mode="json", exclude_none=True, exclude=remarks)

    def over(self, weaker: "Sidecar") -> "Sidecar":
        """Fills the gaps in these settings from `weaker`."""
        fallback = weaker.given()
        if self.device or self.arch:  # both name the hardware, so either replaces both
            fallback.pop("device", None)
            fallback.pop("arch", None)
        return Sidecar.model_validate(fallback | self.given())


def sidecar_for(path: Path, flags: Sidecar, catalog: Catalog) -> Sidecar:
    """Returns a file's settings outside the inbox: flags, then sidecars, then its folder's name."""
    return with_device_of_folders(
        flags.over(read_sidecars(path)), [path.absolute().parent.name], catalog
    )


def with_device_of_folders(sidecar: Sidecar, folders: Sequence[str], catalog: Catalog) -> Sidecar:
    """Takes the hardware from the innermost folder that names any, if the sidecar has none."""
    for folder in reversed(folders):
        if catalog.find(folder):
            sidecar = sidecar.over(Sidecar(device=folder))
        elif catalog.with_arch(folder):
            sidecar = sidecar.over(Sidecar(arch=folder.lower()))
    device = catalog.meant_by(sidecar.device) if sidecar.device else None
    return sidecar.model_copy(update={"device": device.name}) if device else sidecar


def _from_digits(text: str) -> datetime | None:
    """Reads a time such as 20260304 or 202603041830, or returns None."""
    match = _DIGITS_ONLY.fullmatch(text)
    if match is None or int(match["day"][:4]) not in _YEARS:
        return None
    clock = ":".join(match[part] or "00" for part in ("hour", "minute", "second"))
    try:
        return datetime.fromisoformat(f"{match['day']}T{clock}{(match['zone'] or '').strip()}")
    except ValueError:
        return None


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def is_sidecar(name: str) -> bool:
    return name == FOLDER_SIDECAR or name.endswith(SIDECAR_SUFFIX)


def sidecar_names(name: str) -> list[str]:
    """Names a file's sidecars, as a.csv.gz.source.yaml, a.csv.source.yaml and a.source.yaml."""
    plain = re.sub(r"\.(gz|bz2)$", "", name)
    stem = re.sub(r"(?<=.)\.[A-Za-z]+$", "", plain)
    return [base + SIDECAR_SUFFIX for base in dict.fromkeys([name, plain, stem])]


def sidecar_advice(cause: str, name: str, keys: Mapping[str, object]) -> str:
    """Words a refusal that ends in the sidecar which would settle it."""
    # In braces, it stays valid where a table or a log joins the lines.
    style: dict[str, Any] = {"default_flow_style": True, "width": 10**6, "sort_keys": False}
    text = yaml.safe_dump(dict(keys), allow_unicode=True, **style)
    place = f"{Path(name).name}{SIDECAR_SUFFIX}"
    return f"{cause}, in {place} or as an argument in Python:\n{indent(text, '  ').rstrip()}"


def sidecars_of(path: Path, top: Path | None = None) -> list[Path]:
    """Lists where a file's sidecars may lie, strongest first, in folders up to `top`."""
    folders = [f for f in path.parents if f.is_relative_to(top)] if top else [path.parent]
    beside = [path.with_name(name) for name in sidecar_names(path.name)]
    return beside + [folder / FOLDER_SIDECAR for folder in folders]


def read_sidecars(path: Path, top: Path | None = None) -> Sidecar:
    sidecar = Sidecar()
    # lexists, unlike Path's tests, allows for a name that is too long to exist.
    for file in filter(os.path.lexists, sidecars_of(path, top)):
        if not (os.access(file, os.R_OK) and file.is_file()):
            raise PipelineError(f"its sidecar {file} is not a file that can be read")
        content = {
            str(key).lstrip("-").replace("-", "_"): value
            for key, value in read_mapping(file, keep_text=True).items()
            if value not in ("", "null", "~")
        }
        sidecar = sidecar.over(checked(Sidecar, content, file.name))
    return sidecar
