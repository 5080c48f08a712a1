"""A model as one file: a zip of `model.json` and numpy arrays, which ends in its checksum.

Loading one runs no code from it. Its folder `evidence` is for exports, and no pick needs it.
"""

import hashlib
import io
import json
import os
import re
import types
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from .constraints import Suspects
from .errors import Damaged, PipelineError, Unreadable
from .files import FileKind, Guard
from .model import Model
from .predictors import PREDICTORS, Predictor

FORMAT = 2
"""Raise this when a field is added that an older release must not pass over."""
SUFFIX = ".kpmodel"
# A field is stored under its name, but for these. To rename a field, add it here.
_STORED_KEYS = {
    "flops_per_cu": "flops_a_cu",
    "load_bytes_per_cu": "load_bytes_a_cu",
    "model_tiles": "own_tiles",
    "from_scratch": "own",
}
_INDEX = "model.json"
_EVIDENCE = "evidence/"
_TRAILER = re.compile(rb"kernel-pipeline model, format ([0-9]+), sha256 ([0-9a-f]{64})\Z")
_CHECKSUM_DIGITS = 64
_OPENING_BYTES = 30 + len(_INDEX)  # a zip's first header, and its first member's name


@dataclass(frozen=True)
class VersionInfo:
    """What a model file stores about its version."""

    key: str
    number: int
    shortlist_size: int
    caveat: str | None
    record: dict[str, Any]
    """The version's full record, as JSON."""


@dataclass(frozen=True)
class Bars:
    """What a workspace bars today. It binds a version whenever that was trained."""

    suspects: Suspects = field(default_factory=Suspects)
    retired: list[str] = field(default_factory=list)
    failed: list[tuple[int, str]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.suspects or self.retired or self.failed)


class Source:
    """Where a model came from: a training in memory, unless a subclass says otherwise."""

    def __init__(self, evidence: Mapping[str, bytes] | None = None) -> None:
        self._evidence = evidence or {}

    def evidence(self) -> Mapping[str, bytes]:
        """Returns the files of what it was trained on and judged by, if it has them."""
        return self._evidence

    def keep(self) -> None:
        """Notes that it was exported."""


class _Archive(Source):
    def __init__(self, content: bytes) -> None:
        self._content = content

    def evidence(self) -> Mapping[str, bytes]:
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            names = (name for name in archive.namelist() if name.startswith(_EVIDENCE))
            return {name.removeprefix(_EVIDENCE): archive.read(name) for name in names}


@dataclass(frozen=True)
class ModelFile:
    """A model, and all else that its picks depend on."""

    model: Model
    version: VersionInfo
    retired: list[str] = field(default_factory=list)
    failed: list[tuple[int, str]] = field(default_factory=list)
    """The problem id and kernel of each pair that failed since the model was trained."""
    candidates: list[str] | None = None
    """The candidates where a caller names none. By default, the model's kernels."""
    source: Source = field(default_factory=Source, repr=False, compare=False)

    def for_picks(self) -> "ModelFile":
        return replace(self, source=Source())

    def under(self, bars: Bars) -> "ModelFile":
        model = replace(self.model, suspects=self.model.suspects | bars.suspects)
        return replace(self, model=model, retired=bars.retired, failed=bars.failed)

    def to_bytes(self) -> bytes:
        """Returns the file's content, which is the same each time."""
        arrays: dict[str, np.ndarray] = {}
        index = json.dumps(_to_json(self, arrays, "arrays"), separators=(",", ":"))
        evidence: Mapping[str, bytes] = {}
        with suppress(PipelineError, OSError):  # its workspace may be gone, and it still picks
            evidence = self.source.evidence()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            with archive.open(_INDEX, "w") as member:
                member.write(index.encode())
            for name, array in arrays.items():
                with archive.open(name, "w") as member:
                    np.save(member, array, allow_pickle=False)
            for name in sorted(evidence):
                with archive.open(_EVIDENCE + name, "w") as member:
                    member.write(evidence[name])
            trailer = f"kernel-pipeline model, format {FORMAT}, sha256 "
            archive.comment = trailer.encode() + b"0" * _CHECKSUM_DIGITS
        body = content.getvalue()[:-_CHECKSUM_DIGITS]
        return body + hashlib.sha256(body).hexdigest().encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: object) -> "ModelFile":
        """Reads a file's content. Raises Damaged, naming `origin`, unless it is an intact model."""
        trailer = _TRAILER.search(content[-200:])
        if trailer is None:
            raise Damaged(f"{origin} is cut short, or is no file of `export --format model`")
        if hashlib.sha256(content[:-_CHECKSUM_DIGITS]).hexdigest().encode() != trailer[2]:
            raise Damaged(f"{origin} is damaged: its checksum does not match")
        if int(trailer[1]) > FORMAT:
            raise Damaged(
                f"{origin} has model format {int(trailer[1])}, and this release reads up to format"
                f" {FORMAT}: upgrade kernel-pipeline"
            )
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                file: ModelFile = from_json(cls, json.loads(archive.read(_INDEX)), archive)
                if any(name.startswith(_EVIDENCE) for name in archive.namelist()):
                    file = replace(file, source=_Archive(content))
            fault = file.model.probe.mismatch(file.model.features, file.model.kernels)
        except MemoryError:
            raise
        except Exception as error:  # a file with a valid checksum may still hold anything
            raise Damaged(
                f"{origin} holds what this release cannot read ({error}): upgrade kernel-pipeline"
            ) from None
        if fault:
            raise Damaged(f"{origin}: {fault}")
        return file

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "ModelFile":
        try:
            with Path(path).expanduser().open("rb") as file:
                opening = file.read(_OPENING_BYTES)  # of another kind of file, no more
                content = opening + file.read() if _opens_as_model(opening) else opening
        except OSError as error:
            raise Unreadable(f"{path}: {error.strerror}") from None
        return cls.from_bytes(content, path)

    def write(self, path: Path, guard: Guard) -> None:
        guard.write(path, self.to_bytes(), MODEL_KIND)


def is_model_path(text: str | None) -> bool:
    """Whether a user's word for a model is a file's path, and no part of a key."""
    return bool(text and (text.lower().endswith(SUFFIX) or MODEL_KIND.recognises(Path(text))))


def _opens_as_model(opening: bytes) -> bool:
    return opening.startswith(b"PK") and opening[30:_OPENING_BYTES] == _INDEX.encode()


def _is_model(path: Path) -> bool:
    with path.open("rb") as file:
        return _opens_as_model(file.read(_OPENING_BYTES))


MODEL_KIND = FileKind("model file", _is_model)


def _to_json(value: Any, arrays: dict[str, np.ndarray], place: str) -> Any:
    """Turns dataclasses into mappings.

    Each array goes into `arrays`, and leaves its name.
    """
    if isinstance(value, np.ndarray):
        arrays[f"{place}.npy"] = value
        return f"{place}.npy"
    if is_dataclass(value):
        members = {key: getattr(value, name) for key, name in _stored_fields(type(value)).items()}
        if isinstance(value, Predictor):
            members["kind"] = next(name for name, kind in PREDICTORS.items() if kind is type(value))
        return _to_json(members, arrays, place)
    if isinstance(value, dict):
        return {name: _to_json(item, arrays, f"{place}/{name}") for name, item in value.items()}
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return [_to_json(item, arrays, f"{place}/{number}") for number, item in enumerate(value)]
    return value


def from_json(hint: Any, value: Any, archive: Any = None) -> Any:
    """Builds a value of the type `hint` from its JSON. Arrays come from the zip `archive`."""
    if value is None or _is_json(hint):
        return value
    origin = get_origin(hint)
    inner = get_args(hint)
    if origin is types.UnionType:
        return from_json(inner[0], value, archive)
    if origin is tuple:
        return tuple(value)
    if origin is list:
        return [from_json(inner[0], element, archive) for element in value]
    if origin is dict:
        return {name: from_json(inner[1], element, archive) for name, element in value.items()}
    if hint is np.ndarray:
        return np.load(io.BytesIO(archive.read(value)), allow_pickle=False)
    kind: Any = PREDICTORS[value.pop("kind")] if issubclass(hint, Predictor) else hint
    hints = _field_types(kind)
    names = _stored_fields(kind)
    members = {names[key]: item for key, item in value.items()}
    return kind(**{name: from_json(hints[name], item, archive) for name, item in members.items()})


_field_types = cache(get_type_hints)


def _stored_fields(kind: Any) -> dict[str, str]:
    """Maps the keys of a stored dataclass to its fields. A field with no repr is not stored."""
    names = (member.name for member in fields(kind) if member.repr)
    return {_STORED_KEYS.get(name, name): name for name in names}


def _is_json(hint: Any) -> bool:
    if get_origin(hint) in (list, dict, types.UnionType):
        return all(map(_is_json, get_args(hint)))
    return hint in (Any, bool, int, float, str, type(None))
