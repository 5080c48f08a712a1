"""The full model, for a program with no workspace: as one file, or as a Python package."""

import keyword
import py_compile
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernel_pipeline import runtime
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.files import atomic, remove_abandoned_drafts
from kernel_pipeline.runtime.model_file import MODEL_KIND, SUFFIX, ModelFile
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector

_MARKER = "# Written by `kernel-pipeline export --format python`. The next export replaces it.\n"
_BY_CONTENT = py_compile.PycInvalidationMode.CHECKED_HASH
_MODULES = "_runtime/modules.txt"
_MODEL = f"model{SUFFIX}"
_INIT = f'''{_MARKER}"""Picks a kernel: `selector.best(problem)`, or `@autotune`."""

import sys as _sys
from pkgutil import get_data as _get_data

from ._runtime.errors import NothingFits, PipelineError
from ._runtime.model_file import ModelFile as _ModelFile
from ._runtime.selector import Pick, Selector

__all__ = ["NothingFits", "Pick", "PipelineError", "Selector", "autotune", "selector"]


def _load():
    content = _get_data(__name__, "{_MODEL}") or b""
    return Selector(_ModelFile.from_bytes(content, f"{{__name__}}/{_MODEL}"))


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
    from ._runtime.autotune.model_source import ModelSource
    from ._runtime.autotune.tuner import decorator

    source = ModelSource(_sys.modules[__name__] if model is None else model)
    return decorator((configs, key, *args), kwargs, top=top, name=name, source=source)
'''


def model_file(selector: Selector, candidates: Candidates) -> Export:
    """Writes the file that `Selector.from_file` loads."""
    return Export(_confined_model(selector, candidates).to_bytes(), _summary(candidates))


def is_model_file(path: Path, _content: bytes) -> bool:
    return MODEL_KIND.recognises(path)


def package(selector: Selector, candidates: Candidates) -> Export:
    """Writes an importable package of the model file and a copy of the runtime."""
    model = _confined_model(selector, candidates).for_picks()
    return Export(partial(write_package, model), _summary(candidates))


def write_package(model: ModelFile, folder: Path) -> None:
    """Writes the package in place of an earlier one. A user's files beside it stay."""
    _check_place(folder)
    for place in {folder, *(path.parent for path in folder.rglob("*.tmp"))}:
        remove_abandoned_drafts(place)
    source = Path(runtime.__file__).parent
    files = {
        Path("_runtime", path.relative_to(source)): path.read_bytes()
        for path in sorted(source.rglob("*.py"))
    }
    earlier = _exported_modules(folder)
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


def _exported_modules(folder: Path) -> list[Path]:
    """Lists the runtime's modules that an earlier export wrote. With no list, that is all of them.

    None may stay, since an old subpackage would hide a new module of its name.
    """
    paths = list((folder / "_runtime").rglob("*.py"))
    if not (folder / _MODULES).is_file():
        return paths
    listed = (folder / _MODULES).read_text().splitlines()
    return [path for path in paths if path.relative_to(folder).as_posix() in listed]


def _is_package(folder: Path) -> bool:
    init = folder / "__init__.py"
    return init.is_file() and init.read_bytes().startswith(_MARKER.strip().encode())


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
    if not _is_package(folder) and any(folder.glob("[!.]*")):
        raise PipelineError(f"{folder} holds files that no export wrote: name a new folder")


def _confined_model(selector: Selector, candidates: Candidates) -> ModelFile:
    if not candidates.names:
        raise PipelineError("there is no kernel to export")
    return replace(selector.file, candidates=candidates.names if candidates.listed else None)


def _summary(candidates: Candidates) -> str:
    return f"the full model, which picks among {counted(len(candidates.names), 'kernel')}"
