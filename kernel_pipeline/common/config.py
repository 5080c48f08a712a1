"""Reads assets_config: the shipped files, with a workspace's own laid over them key by key."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from kernel_pipeline.runtime.errors import PipelineError, Unreadable

Model = TypeVar("Model", bound=BaseModel)
SUFFIXES = (".yaml", ".yml", ".json")


class Strict(BaseModel):
    """Settings that people write: a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def shipped(name: str) -> Path:
    """Finds a top-level file of the project: inside the package in a wheel, else beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name


def read_mapping(path: Path, *, keep_text: bool = False) -> dict[str, Any]:
    """Reads YAML or JSON. With `keep_text` scalars stay as typed, so version 6.10 is not 6.1."""
    loader = yaml.BaseLoader if keep_text else getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        content = yaml.load(path.read_bytes(), loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PipelineError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    if content and not isinstance(content, dict):
        raise PipelineError(f"{path}: expected lines of the form `key: value`")
    return content or {}


def checked(model: type[Model], content: object, origin: object) -> Model:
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


def load(
    model: type[Model],
    name: str,
    overrides: Path | None,
    merge: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = overlay,
) -> Model:
    origin = shipped("assets_config") / f"{name}.yaml"
    content = read_mapping(origin)
    for path in [overrides / (name + suffix) for suffix in SUFFIXES] if overrides else []:
        if path.is_file():
            content = merge(content, read_mapping(path))
            origin = path
    return checked(model, content, origin)
