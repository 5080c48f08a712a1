"""The full model, for a program with no workspace: as one file, or as a Python package."""

import keyword
import py_compile
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernel_pipeline import runtime
from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.files import atomic, remove_abandoned_drafts
from kernel_pipeline.runtime.model_file import SUFFIX, ModelFile
from kernel_pipeline.runtime.selector import file_of

_MARK = "# Written by `kernel-pipeline export --format python`. The next export replaces it.\n"
_BY_CONTENT = py_compile.PycInvalidationMode.CHECKED_HASH
_MODULES = "_runtime/modules.txt"
_MODEL = f"model{SUFFIX}"
_INIT = f'''{_MARK}"""Picks a kernel: `selector.best(problem)`, or `@autotune`."""

import sys as _sys
from pkgutil import get_data as _get_data

from ._runtime.errors import NothingFits, PipelineError
from ._runtime.model_file import ModelFile as _ModelFile
from ._runtime.selector import Pick, Selector, selector_of as _selector_of

__all__ = ["NothingFits", "Pick", "PipelineError", "Selector", "autotune", "selector"]


def _load():
    content = _get_data(__name__, "{_MODEL}") or b""
    return _selector_of(_ModelFile.from_bytes(content, f"{{__name__}}/{_MODEL}"), Selector)


def __getattr__(name):
    if name != "selector":
        raise AttributeError(f"module {{__name__!r}} has no attribute {{name!r}}")
    return _load()


try:
    selector = _load()
except (OSError, PipelineError):
    pass  # whoever asks for `selector` gets the error, and `autotune` goes on without it


def autotune(configs, key, *args, top=1, model=None, workspace=None, name=None, **kwargs):
    """Stands in for `triton.autotune`, with this package's model. It writes to no workspace."""
    from ._runtime.autotune.home import Home
    from ._runtime.autotune.tuner import decorator

    home = Home(_sys.modules[__name__] if model is None else model)
    return decorator((configs, key, *args), kwargs, top=top, name=name, home=home)
'''


def model_file(exporter: Exporter) -> Export:
    """Gives the file that `Selector.from_file` loads."""
    return Export(_model_of(exporter).to_bytes(), _summary(exporter))


def package(exporter: Exporter) -> Export:
    """Gives an importable package of the model file and a copy of the runtime."""
    return Export(partial(write_package, _model_of(exporter)), _summary(exporter))


def write_package(model: ModelFile, folder: Path) -> None:
    """Writes the package in place of an earlier one. A user's own files beside it stay."""
    _check_place(folder)
    for place in {folder, *(path.parent for path in folder.rglob("*.tmp"))}:
        remove_abandoned_drafts(place)
    source = Path(runtime.__file__).parent
    files = {
        Path("_runtime", path.relative_to(source)): path.read_bytes()
        for path in sorted(source.rglob("*.py"))
    }
    earlier = _modules(folder)
    files[Path(_MODULES)] = "".join(f"{name.as_posix()}\n" for name in files).encode()
    files[Path(_MODEL)] = model.to_bytes()
    # `__init__.py` goes first, as it marks the folder as ours for the run after a kill.
    for name, content in ({Path("__init__.py"): _INIT.encode()} | files).items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            with atomic(path) as draft:
                draft.write_bytes(content)
            if path.suffix == ".py":
                # A serving image is often read-only, and compiling would double each start.
                py_compile.compile(str(path), dfile=str(name), invalidation_mode=_BY_CONTENT)
    for path in earlier:
        if path.relative_to(folder) not in files:
            path.unlink()


def _modules(folder: Path) -> list[Path]:
    """Lists the runtime's modules that an export wrote. An earlier release kept no list."""
    found = list((folder / "_runtime").rglob("*.py"))
    if not (folder / _MODULES).is_file():
        return found
    listed = (folder / _MODULES).read_text().splitlines()
    return [path for path in found if path.relative_to(folder).as_posix() in listed]


def is_package(folder: Path) -> bool:
    """Tells whether an export wrote this folder."""
    init = folder / "__init__.py"
    return init.is_file() and init.read_bytes().startswith(_MARK.strip().encode())


def package_files(folder: Path) -> list[Path]:
    """Lists the files of an exported package, without any that a user keeps beside them."""
    if not is_package(folder):
        return []
    modules = [folder / "__init__.py", *_modules(folder)]
    compiled = (each for path in modules for each in path.parent.glob(f"__pycache__/{path.stem}.*"))
    return [*modules, *compiled, folder / _MODEL, folder / _MODULES]


def _check_place(folder: Path) -> None:
    name = folder.resolve().name
    if not name.isidentifier() or keyword.iskeyword(name):
        raise WrongCall(
            f"{folder}: Python cannot import {name!r}. Use a name such as gemm_selector"
        )
    if name in ("numpy", *sys.stdlib_module_names):
        raise WrongCall(f"{folder}: it would hide the module {name}. Use another name")
    if folder.exists() and not folder.is_dir():
        raise PipelineError(f"{folder} is not a folder")
    if not is_package(folder) and any(folder.glob("[!.]*")):
        raise PipelineError(f"{folder} holds files that no export wrote: name a new folder")


def _model_of(exporter: Exporter) -> ModelFile:
    candidates = exporter.candidates
    if not candidates.names:
        raise PipelineError("there is no kernel to export")
    return replace(
        file_of(exporter.selector), candidates=candidates.names if candidates.listed else None
    )


def _summary(exporter: Exporter) -> str:
    return f"the full model, which picks among {counted(len(exporter.candidates.names), 'kernel')}"
