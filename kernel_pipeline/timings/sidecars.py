"""Finds and reads the sidecars of a benchmark file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent

import yaml

from kernel_pipeline.common.config import checked, read_mapping
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.sidecar import Sidecar

SIDECAR_SUFFIX = ".source.yaml"
FOLDER_SIDECAR = "source.yaml"


def is_sidecar(name: str) -> bool:
    return name == FOLDER_SIDECAR or name.endswith(SIDECAR_SUFFIX)


def sidecar_names(name: str) -> list[str]:
    """Names a file's sidecars, as a.csv.gz.source.yaml, a.csv.source.yaml and a.source.yaml."""
    plain = re.sub(r"\.(gz|bz2)$", "", name)
    stem = re.sub(r"(?<=.)\.[A-Za-z]+$", "", plain)
    return [base + SIDECAR_SUFFIX for base in dict.fromkeys([name, plain, stem])]


def sidecar_advice(cause: str, name: str, keys: Mapping[str, object]) -> str:
    """Words a refusal that ends in the sidecar which would settle it."""
    text = yaml.safe_dump(dict(keys), sort_keys=False, allow_unicode=True)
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
