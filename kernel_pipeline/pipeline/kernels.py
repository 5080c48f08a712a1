"""Lists of kernels: reading a set in assets_config or a user's file, and describing a set."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.ck.kernel_sets.declarations import NAME_COMMENT, declare
from kernel_pipeline.libraries.ck.kernel_sets.folder import exported_kernels
from kernel_pipeline.libraries.ck.kernel_sets.grid import KernelSetGrid, grids_of
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import GEMM_VARIANTS, KernelSet
from kernel_pipeline.libraries.ck.kernel_sets.reading import (
    SetContext,
    read_content,
    read_set,
    set_content,
)
from kernel_pipeline.libraries.ck.kernel_sets.rules import (
    MAX_LISTED,
    RuleTables,
    check_rules,
    is_valid,
    valid_names,
)
from kernel_pipeline.measure.local_devices import probe
from kernel_pipeline.measure.messages import DeviceInfo, Failure
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.kernel_lists import named_sets, read_names
from kernel_pipeline.workspace.workspace import Workspace

_CHEAP_TO_FILTER = 2_000_000


def context_of(op_type: str, dtype: str | None, layout: str | None, arch: str) -> SetContext:
    return SetContext(arch, dtype, layout, GEMM_VARIANTS.get(op_type, "standard"))


def find_list(workspace: Workspace, name: str) -> Path:
    """Finds the file that `name` names, or else the set."""
    sets = named_sets(workspace)
    if Path(name).is_file():
        return Path(name)
    if name not in sets:
        known = some_of(sets, 20)
        raise PipelineError(f"{name}: no such file, and no such kernel set (the sets: {known})")
    return sets[name]


def is_set_file(path: Path) -> bool:
    return streams.head(path).lstrip().startswith("{") or path.suffix in (".yaml", ".yml")


def declared_names(lines: Iterable[str]) -> list[str]:
    """Finds the kernels' names among the lines of C++ declarations that were exported."""
    return [line.removeprefix(NAME_COMMENT) for line in lines if line.startswith(NAME_COMMENT)]


def read_kernels(
    workspace: Workspace,
    list_names: Iterable[str],
    context: SetContext,
    warn: Warn,
    proven: Collection[str] = (),
) -> list[str]:
    """Reads kernel names from lists, exports' declarations or folders, and kernel sets."""
    lists = (_names_in(workspace, list_name, context, warn, proven) for list_name in list_names)
    return list(dict.fromkeys(name for names in lists for name in names))


def _names_in(
    workspace: Workspace, name: str, context: SetContext, warn: Warn, proven: Collection[str]
) -> list[str]:
    if _is_folder(workspace, name):
        if not (exported := exported_kernels(Path(name))):
            raise PipelineError(f"{name}: the folder has no file of `export --format tile-engine`")
        return list(exported.values())
    path = find_list(workspace, name)
    if is_set_file(path):
        tables = RuleTables.load(workspace.settings)
        with errors_naming(path):
            kernel_set = read_set(path, tables, context)
            names = valid_names(kernel_set, tables, proven, lambda text: warn(f"{path}: {text}"))
    else:
        lines = read_names(path)
        names = declared_names(lines) or lines
    if not names:
        target = f" for {context.arch}" if context.arch else ""
        raise PipelineError(f"{path}: it names no valid kernel{target}")
    return names


def large_sets(
    workspace: Workspace, list_names: Iterable[str], context: SetContext, warn: Warn
) -> dict[str, Any]:
    """Returns the content of each of these that is a kernel set too large to list, by its name."""
    contents = {}
    for name in list_names:
        if not _is_folder(workspace, name) and is_set_file(path := find_list(workspace, name)):
            kernel_set = read_set(path, RuleTables.load(workspace.settings), context)
            if kernel_set.count > MAX_LISTED and not kernel_set.foreign:
                contents[name] = set_content(path)
                for warning in kernel_set.warnings:
                    warn(f"{path}: {warning}")
    return contents


def grids_in(
    workspace: Workspace, contents: Mapping[str, Any], context: SetContext
) -> list[KernelSetGrid]:
    """Returns the valid kernels of `large_sets`."""
    tables = RuleTables.load(workspace.settings)
    grids = []
    for name, content in contents.items():
        with errors_naming(name):
            grids += grids_of(read_content(content, name, tables, context), tables)
    return grids


def _is_folder(workspace: Workspace, name: str) -> bool:
    return Path(name).is_dir() and name not in named_sets(workspace)


def attached_amd_gpu() -> DeviceInfo | None:
    """Probes for an AMD GPU. CK and rocMLIR build for no other."""
    try:
        return next((gpu for gpu in probe("hip") if is_amd(gpu.arch)), None)
    except Failure:
        return None


def describe_set(
    workspace: Workspace,
    name: str,
    context: SetContext,
    warn: Warn,
    *,
    max_names: int | None,
    only_valid: bool,
    count_valid: bool,
    with_cpp: bool,
) -> tuple[KernelSet, dict[str, Any]]:
    """Reads a set, and returns it with its facts. `count_valid` holds only where that is cheap."""
    if not context.arch and (gpu := attached_amd_gpu()):
        context = replace(context, arch=gpu.arch)
    tables = RuleTables.load(workspace.settings)
    path = find_list(workspace, name)
    names = [] if is_set_file(path) else declared_names(read_names(path))
    if names:
        with errors_naming(path):
            kernel_set = read_content({"kernels": names}, path.stem, tables, context)
    else:
        kernel_set = read_set(path, tables, context)
    max_names = max_names or MAX_LISTED
    facts: dict[str, Any] = {
        "name": kernel_set.name,
        "targets": kernel_set.targets,
        "total": kernel_set.count,
    }
    facts |= {"valid": None, "invalid": None, "reasons": {}, "examples": {}}
    if only_valid or (count_valid and kernel_set.count <= _CHEAP_TO_FILTER):
        checked = check_rules(kernel_set, tables, max_names)
        kernel_set.warnings += checked.warnings
        facts["valid"] = checked.valid
        facts["invalid"] = kernel_set.count - checked.valid
        facts["reasons"] = dict(sorted(checked.reasons.items(), key=lambda item: -item[1]))
        facts["examples"] = checked.examples
    facts["kernels"] = checked.first_valid if only_valid else kernel_set.first_names(max_names)
    for warning in kernel_set.warnings:
        warn(f"{name}: {warning}")
    count = checked.valid if only_valid else kernel_set.count
    if with_cpp and count > MAX_LISTED:
        raise PipelineError(
            f"{name}: {count:,} kernels, and the limit for declarations is {MAX_LISTED:,}"
        )
    if with_cpp and count:
        declared = declare(kernel_set, partial(is_valid, tables=tables) if only_valid else None)
        facts["cpp"] = declared.text
        for warning in declared.warnings:
            warn(warning)
    return kernel_set, facts
