"""Reads a caller's kernel names against a model's own kernels."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.families.base import ParsedName
from kernel_pipeline.runtime.families.rocmlir import parse_perf_config
from kernel_pipeline.runtime.features import KernelBlock
from kernel_pipeline.runtime.model_key import KEY_PARTS
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.store.models import Model


@dataclass(frozen=True)
class Candidates:
    block: KernelBlock
    """The model's own kernels, then the candidates that it never measured."""
    names: list[str]
    """As the caller spells them, sorted."""
    positions: np.ndarray
    listed: bool
    passed_over: dict[str, list[str]]
    """Names that cannot be ranked, by the reason."""


class Roster:
    def __init__(self, model: Model, retired: Collection[str]) -> None:
        self._model, self._features = model, model.policy.ranker.features
        self._own = self._features.kernels(model.kernels)
        self._positions = {parse_name(name).identity: i for i, name in enumerate(self._own.names)}
        self._retired = {parse_name(name).identity for name in retired}
        self._words: dict[str, set[str]] = {}

    def choose(self, names: Iterable[str] | None) -> Candidates:
        chosen: dict[str, int] = {}
        fresh: dict[str, dict[str, object]] = {}
        passed_over: dict[str, list[str]] = {}
        for name in sorted(set(self._own.names if names is None else names)):
            identity = parse_name(name).identity
            if identity in self._retired:
                passed_over.setdefault("retired", []).append(name)
            elif identity in self._positions:
                chosen[name] = self._positions[identity]
            elif objection := self._objection(parsed := self._parse(name)):
                passed_over.setdefault(objection, []).append(name)
            else:
                chosen[name] = len(self._own.names) + len(fresh)
                flags = {
                    f"built_{n}": v for n, v in parsed.parameters.items() if n.startswith("pad_")
                }
                fresh[name] = {**flags, **parsed.parameters}
        block = self._own
        if fresh:
            table = pd.DataFrame(list(fresh.values()), list(fresh), dtype=object)
            block = self._features.kernels(pd.concat([self._model.kernels.astype(object), table]))
        positions = np.array(list(chosen.values()), np.int64)
        return Candidates(block, list(chosen), positions, names is not None, passed_over)

    def _parse(self, name: str) -> ParsedName:
        if self._features.key.family == "rocmlir":
            arch, dtype = self._features.device.arch, self._features.key.dtype or ""
            return parse_perf_config(name, arch, dtype) or parse_name(name)
        readings = (parse_name(name, pattern) for pattern in self._model.scope.kernel_patterns)
        return next((parsed for parsed in readings if not parsed.guessed), None) or parse_name(name)

    def _objection(self, parsed: ParsedName) -> str | None:
        if parsed.guessed:
            return "never measured, and the name gives no parameters"
        for part in KEY_PARTS:
            said = parsed.key.get(part)
            if said and _spelling(part, said) not in self._said_by_own(part):
                return f"of another {part.removesuffix('_type')} than this model's"
        return None

    def _said_by_own(self, part: str) -> set[str]:
        """The key's word for this part, and those in its kernels' names: a flag may differ."""
        if part not in self._words:
            said = {self._parse(name).key.get(part) for name in self._own.names}
            self._words[part] = {
                _spelling(part, word) for word in (*said, getattr(self._features.key, part)) if word
            }
        return self._words[part]


def _spelling(part: str, word: str) -> str:
    return {"dtype": canonical_dtype, "variant": canonical_direction}.get(part, str)(word.lower())
