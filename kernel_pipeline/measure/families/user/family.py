"""What both forms of a user's family share: its kernels, its problems, and the checks on them.

Every value that reaches a command or a function passes through `fields` or `configuration`. They
let through only numbers, and text that the family's file allows.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.files import file_hash, stat_key
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.base import Capabilities, MeasurableFamily
from kernel_pipeline.measure.families.user import space
from kernel_pipeline.measure.families.user.file import KEY_WORDS, FamilyFile
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.runtime.code_hash import FAMILY_FILES, code_hash
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import Domain
from kernel_pipeline.runtime.values import MISSING, Value, is_missing, value_text
from kernel_pipeline.timings.columns import field_names

DEFAULT_KERNELS = 1000
_DEFAULT_PROBLEMS = 100


class UserFamily(MeasurableFamily):
    names_give_key = False

    def __init__(self, settings: Settings, build_cache: Path, path: Path, file: FamilyFile) -> None:
        self.name = path.stem.lower()
        super().__init__(settings, build_cache)
        self.path = path
        self.file = file
        self.on_host = file.runs_on == "host"
        # A table's M, N and K become m, n and k, so a model knows them by those.
        renamed = field_names(file.problem)
        self.spelling = {renamed.get(name, name): name for name in file.problem}
        self.op = op_by_columns(file.op, self.spelling)
        variants, dtypes, layouts = (tuple(getattr(file, part)) for part in KEY_WORDS)
        self.capabilities = {file.op: Capabilities(variants, dtypes, layouts, tuple(self.spelling))}

    @abstractmethod
    def hashed_settings(self) -> object:
        """Returns all in the file that decides what is timed, beside the sources."""

    @abstractmethod
    def tools(self) -> list[str]:
        """Names what builds and runs the kernels, so that a new release of one shows."""

    @property
    def source_names(self) -> list[str]:
        return self.file.sources

    def missing(self, op_type: str | None = None) -> list[str]:
        return [
            f"{self.path}: no such file as {self.path.parent / name}"
            for name in self.source_names
            if not self._files_of(name)
        ]

    def toolchain(self, device: Device | None = None) -> str:
        return ", ".join([self.code_hash, *self.tools()])

    @cached_property
    def code_hash(self) -> str:
        self._stat_keys = self._source_stat_keys()
        return self._digest()

    def check_unchanged(self) -> None:
        """Raises if a source was edited since `code_hash` was taken: no timing may go under it."""
        code_hash = self.code_hash
        stat_keys = self._source_stat_keys()
        if stat_keys != self._stat_keys and self._digest() != code_hash:
            raise PipelineError(f"{self.path}: a source was changed while it was measured")
        self._stat_keys = stat_keys

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[Kernel]:
        return self.sample(DEFAULT_KERNELS)[0]

    def grid(self, op_type: str, dtype: str, layout: str, device: Device) -> space.FileGrid:
        return space.FileGrid(self.file)

    def sample(self, most: int) -> tuple[list[Kernel], str | None]:
        """Draws at most so many kernels, with a remark if they are not all."""
        drawn = space.sample_configurations(self.file, most)
        if drawn.combinations and not drawn.configurations:
            which = "none" if drawn.is_counted else "none that was drawn"
            raise PipelineError(
                f"{self.path}: where: of {counted(drawn.combinations, 'configuration')}, it"
                f" allows {which}"
            )
        names = (space.kernel_name(self.file, values) for values in drawn.configurations)
        return [Kernel.named(name) for name in names], drawn.remark()

    def problems(self, count: int | None = None, seed: int = 0) -> list[dict[str, Any]]:
        count = count or _DEFAULT_PROBLEMS
        drawn = space.draw_problems(self.file, count, seed)
        renamed = (dict(zip(self.spelling, fields.values(), strict=True)) for fields in drawn)
        possible = (
            fields for fields in renamed if not any(bad for bad, _ in self.op.faults(fields))
        )
        if not (problems := list(islice(possible, count))):
            raise PipelineError(
                f"{self.path}: problem: none was found that `where` and the op allow"
            )
        return problems

    def domain(self) -> Domain:
        """Describes its fields for the reader of a file of problems."""
        axes = {name: self.file.problem[spelt] for name, spelt in self.spelling.items()}
        levels, bounds = {}, {}
        for name, axis in axes.items():
            if axis.is_text:
                levels[name] = list(map(value_text, axis.choices))
            else:  # the reader takes a field with equal bounds as one that may be left out
                bounds[name] = (float(axis.choices[0]), float(axis.choices[-1]))
        return Domain(bounds, levels, optional=[], flops=None)

    def refusal(self, fields: Mapping[str, Any]) -> str | None:
        try:
            self.fields(self.file.op, fields)
        except PipelineError as error:
            return str(error)
        return None

    def fields(self, op_type: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        by_lower = {name.lower(): value for name, value in fields.items() if not is_missing(value)}
        checked = {name: self._field(name, by_lower.get(name.lower())) for name in self.spelling}
        known = {name.lower() for name in checked}
        for name in (name for name in fields if name.lower() in by_lower.keys() - known):
            if value_text(fields[name]) not in ("", value_text(self.op.defaults.get(name, 0))):
                raise PipelineError(f"{self.path.name} has no field {name} under `problem`")
        if condition := space.broken_condition(self.file, self.as_spelt(checked)):
            raise PipelineError(f"{self.path.name} asks for {condition}")
        return checked

    def as_spelt(self, fields: Mapping[str, Value]) -> dict[str, Value]:
        """Returns a problem's fields as the file spells them."""
        return {spelt: fields[name] for name, spelt in self.spelling.items()}

    def configuration(self, kernel: Kernel, problem: ProblemSpec) -> dict[str, Value]:
        """Returns a kernel's parameters. Raises Failure unless the file allows this pair."""
        axes = self.file.parameters
        naming = self.file.naming_parameter
        stated = dict(kernel.parameters)
        if naming and naming not in stated:
            stated = {naming: kernel.name}
        if unknown := stated.keys() - axes.keys():
            raise Failure("build", f"{self.path.name} has no parameter {min(unknown)}")
        configuration = {}
        for name, axis in axes.items():
            if name not in stated and len(axis.choices) != 1:
                raise Failure("build", f"the kernel's name gives no {name}")
            value = axis.member(stated[name]) if name in stated else axis.choices[0]
            if value is None:
                shown = value_text(stated[name])[:80]
                raise Failure("build", f"{self.path.name} does not allow {shown!r} for {name}")
            configuration[name] = value
        values = self.as_spelt(problem.fields) | configuration
        if condition := space.broken_condition(self.file, values):
            raise Failure("unsupported", f"it breaks {condition}")
        return configuration

    def check_listed(self, kernels: Sequence[Kernel], problem: ProblemSpec, origin: str) -> None:
        """Raises if a user's list has a kernel that is none of the family's."""
        for kernel in kernels:
            try:
                self.configuration(kernel, problem)
            except Failure as failure:
                if failure.kind == "build":
                    raise PipelineError(f"{origin}: {kernel.name}: {failure.detail}") from None

    def is_passed(self, name: str) -> bool:
        """Returns whether a kernel gets to see this field, and so can follow an unlisted value."""
        return True

    def _field(self, name: str, value: Any) -> Value:
        spelt = self.spelling[name]
        axis = self.file.problem[spelt]
        choices = axis.choices
        if value is None or value == "":
            # A table's reader takes such a word as `none` for an empty cell.
            words = (
                choice for choice in axis.values or () if value_text(choice).lower() in MISSING
            )
            value = self.op.defaults.get(
                name, choices[0] if len(choices) == 1 else next(words, None)
            )
        if value is None:
            raise PipelineError(f"{spelt} is not given")
        if (listed := axis.member(value)) is not None:
            return listed
        if not axis.is_text and not isinstance(value, str) and self.is_passed(spelt):
            kinds = {type(choice) for choice in axis.values or [0]}
            is_apt = float in kinds or (int in kinds and float(value).is_integer())
            # A tool would take a negative number for an option.
            if is_apt and math.isfinite(value) and 0 <= value < 2**53:
                return float(value) if float in kinds else int(value)
        raise PipelineError(
            f"{self.path.name} does not allow {value_text(value)[:80]!r} for {spelt}"
        )

    def _source_stat_keys(self) -> dict[Path, str]:
        return {path: stat_key(path) for name in self.source_names for path in self._files_of(name)}

    def _digest(self) -> str:
        try:
            hashes = [file_hash(path) for path in self._source_stat_keys()]
        except OSError as error:
            raise PipelineError(f"{self.path}: {error.filename}: {error.strerror}") from None
        return code_hash(FAMILY_FILES, hashes, self.hashed_settings())

    def _files_of(self, name: str) -> list[Path]:
        path = self.path.parent / name
        if not path.is_dir():
            return [path] if path.is_file() else []
        inside = (file for file in sorted(path.rglob("*")) if file.is_file())
        return [
            file for file in inside if not any(map(_is_not_source, file.relative_to(path).parts))
        ]


def _is_not_source(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"
