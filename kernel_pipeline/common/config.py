"""Reads assets_config: the shipped files, overridden key by key by a workspace's."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from kernel_pipeline.common.files import write_text
from kernel_pipeline.runtime.errors import PipelineError, Unreadable, WrongSettings
from kernel_pipeline.runtime.files import atomic

Schema = TypeVar("Schema", bound=BaseModel)
SUFFIXES = (".yaml", ".yml", ".json")


class Strict(BaseModel):
    """Settings that people write: a misspelt key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


def shipped(name: str, name_in_wheel: str = "") -> Path:
    """Finds a top-level file of the project: inside the package in a wheel, else beside it."""
    package = Path(__file__).parents[1]
    in_wheel = package / (name_in_wheel or name)
    return in_wheel if in_wheel.exists() else package.parent / name


def read_mapping(path: Path, *, keep_text: bool = False) -> dict[str, Any]:
    """Reads YAML or JSON. With `keep_text` scalars stay as typed, so version 6.10 is not 6.1."""
    try:
        content = deepcopy(_parsed(path.read_bytes(), keep_text))
    except (yaml.YAMLError, RecursionError) as error:
        raise PipelineError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    if content and not isinstance(content, dict):
        raise PipelineError(f"{path}: expected lines of the form `key: value`")
    return content or {}


@lru_cache(maxsize=64)
def _parsed(text: bytes, keep_text: bool) -> Any:
    """Cached, because each step and each sensor tick reads the same few files."""
    loader = yaml.BaseLoader if keep_text else getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(text, loader)


def checked(model: type[Schema], content: object, origin: object) -> Schema:
    """Validates `content`, naming each mistake by its key path."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:8]:
            cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            where = ".".join(str(part) for part in fault["loc"])
            faults.append(f"{where}: {cause.removeprefix('Value error, ')}".removeprefix(": "))
        raise PipelineError(f"{origin}: {'; '.join(faults)}") from None


def overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Lays `top` over `base`, key by key and at every depth."""
    merged = dict(base)
    for key, value in top.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlay(base[key], value) if nested else value
    return merged


@contextmanager
def reading_settings() -> Iterator[None]:
    """Turns a refusal of a file's content into WrongSettings."""
    try:
        yield
    except Unreadable:
        raise
    except PipelineError as error:
        raise WrongSettings(str(error)) from None


@reading_settings()
def load(
    model: type[Schema],
    name: str,
    overrides: Path | None,
    merge: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = overlay,
) -> Schema:
    origin = shipped("assets_config") / f"{name}.yaml"
    content = read_mapping(origin)
    for path in override_files(name, overrides):
        content = merge(content, read_mapping(path))
        origin = path
    return checked(model, content, origin)


@reading_settings()
def with_overrides(settings: Schema, name: str, overrides: Path | None) -> Schema:
    """Lays the files called `name` over settings that are already loaded."""
    for path in override_files(name, overrides):
        settings = checked(type(settings), overlay(settings.model_dump(), read_mapping(path)), path)
    return settings


def override_files(name: str, overrides: Path | None) -> list[Path]:
    """Finds a workspace's settings files of one name. The last has the last word."""
    paths = [overrides / (name + suffix) for suffix in SUFFIXES] if overrides else []
    return [path for path in paths if path.is_file()]


def set_keys(path: Path, values: Mapping[str, Any]) -> None:
    """Sets top-level keys in a YAML or JSON file, and keeps its other keys and its comments."""
    from ruamel.yaml import YAML

    if path.suffix == ".json":
        write_text(path.resolve(), json.dumps(read_mapping(path) | dict(values), indent=1) + "\n")
        return
    editor = YAML()
    editor.preserve_quotes = True
    before = path.read_bytes() if path.exists() else b""
    content = editor.load(before)
    with atomic(path.resolve()) as draft, draft.open("wb") as file:
        if content is None:  # it has comments at most
            file.write(before + b"\n" if before else b"")
            content = {}
        # By way of PyYAML, which reads the file, and so knows which words need quotes.
        content.update(editor.load(yaml.safe_dump(dict(values))))
        editor.dump(content, file)
