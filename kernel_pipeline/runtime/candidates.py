"""Resolves a caller's kernel names against a model's kernels."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from .cache import cached_property
from .dtypes import canonical_dtype
from .kernels import KernelBlock
from .model import Model
from .model_key import KEY_PARTS
from .names import PREBUILT_FAMILIES, Matcher, family_named, parse_by_pattern, parse_name
from .names.base import ParsedName
from .ops import canonical_direction
from .values import Value

RETIRED = "retired"


@dataclass(frozen=True)
class Candidates:
    block: KernelBlock
    """The model's kernels, then the candidates that it never measured."""
    names: list[str]
    """The names in the caller's spelling, sorted."""
    positions: np.ndarray
    """Position of each name in `block`."""
    listed: bool
    passed_over: dict[str, list[str]]
    """Names that cannot be ranked, by the reason."""
    _parameters: dict[str, dict[str, Value]] = field(default_factory=dict, repr=False)

    def parameters(self, name: str) -> dict[str, Value]:
        """Returns a candidate's parameters. The dict is shared, so copy it before a change."""
        if name not in self._parameters:
            self._parameters[name] = self.block.table.parameters(self.position_of[name])
        return self._parameters[name]

    def only(self, names: list[str]) -> "Candidates":
        """Keeps the named candidates. `names` must be in the order that they have here."""
        positions = np.array([self.position_of[name] for name in names], np.int64)
        return replace(self, names=names, positions=positions)

    @cached_property
    def name_column(self) -> np.ndarray:
        return np.array(self.names, object)

    @cached_property
    def position_of(self) -> dict[str, int]:
        return dict(zip(self.names, self.positions.tolist(), strict=True))


class CandidateReader:
    def __init__(self, model: Model, retired: Collection[str], matcher: Matcher) -> None:
        self._model = model
        self._matcher = matcher
        self._model_block = model.features.kernels(model.kernels)
        self._by_name = {name: place for place, name in enumerate(model.kernels.names)}
        self._retired = {parse_name(name).identity for name in retired}

    def read(self, names: Iterable[str] | None) -> Candidates:
        """Finds each name among the model's kernels, or else reads its parameters from it."""
        table = self._model.kernels
        chosen: dict[str, int] = {}
        unmeasured: dict[str, dict[str, Value]] = {}
        passed_over: dict[str, list[str]] = {}
        for name in sorted(set(table.names if names is None else names)):
            if self._retired and parse_name(name).identity in self._retired:
                passed_over.setdefault(RETIRED, []).append(name)
            elif (position := self.position(name)) is not None:
                chosen[name] = position
            elif objection := self._objection(parsed := self._parse(name)):
                passed_over.setdefault(objection, []).append(name)
            else:
                chosen[name] = len(table) + len(unmeasured)
                pads = {n: v for n, v in parsed.parameters.items() if f"built_{n}" in table.columns}
                unmeasured[name] = {f"built_{n}": v for n, v in pads.items()} | parsed.parameters
        block = (
            self._model.features.kernels(table.extended(unmeasured))
            if unmeasured
            else self._model_block
        )
        positions = np.array(list(chosen.values()), np.int64)
        return Candidates(block, list(chosen), positions, names is not None, passed_over)

    def position(self, name: str) -> int | None:
        """Finds one of the model's kernels, under any of its spellings."""
        if name in self._by_name:
            return self._by_name[name]
        return self._by_identity.get(parse_name(name).identity)

    @cached_property
    def _by_identity(self) -> dict[str, int]:
        return {parse_name(name).identity: place for name, place in self._by_name.items()}

    def _parse(self, name: str) -> ParsedName:
        features = self._model.features
        family = family_named(features.key.family)
        if parsed := family.parse_for(name, features.key, features.device.arch):
            return parsed
        patterns = self._model.kernel_patterns
        readings = (parse_by_pattern(name, pattern, self._matcher) for pattern in patterns)
        parsed = next((reading for reading in readings if not reading.guessed), None) or parse_name(
            name
        )
        if parsed.guessed and (prebuilt := PREBUILT_FAMILIES.get(features.key.family)):
            parsed = prebuilt.read(name)
            usual = {n: v for n, v in prebuilt.usual.items() if n in self._model.kernels.columns}
            return replace(parsed, parameters=usual | parsed.parameters)
        return parsed

    def _objection(self, parsed: ParsedName) -> str | None:
        has_tile = "tile_m" in parsed.parameters and "tile_m" in self._model.kernels.columns
        if (parsed.guessed or parsed.series) and not (parsed.series and has_tile):
            return "never measured, and the name gives no parameters"
        if parsed.series:
            return (
                None if parsed.series in self._model_series else "of another kind than this model's"
            )
        for part in KEY_PARTS:
            word = parsed.key.get(part)
            if word and (part, _spelling(part, word)) not in self._model_key_parts:
                return f"of another {part.removesuffix('_type')} than this model's"
        return None

    @cached_property
    def _model_series(self) -> set[str]:
        return {self._parse(name).series for name in self._by_name}

    @cached_property
    def _model_key_parts(self) -> set[tuple[str, str]]:
        """Collects the key's parts, and those in its kernels' names: a flag may have differed."""
        keys = [self._parse(name).key for name in self._by_name]
        keys.append(self._model.features.key.parts())
        return {(part, _spelling(part, word)) for key in keys for part, word in key.items()}


def _spelling(part: str, word: str) -> str:
    return {"dtype": canonical_dtype, "variant": canonical_direction}.get(part, str)(word.lower())
