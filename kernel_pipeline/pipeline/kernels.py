"""Gathers the facts that `kernels` shows of a kernel set."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.ck.kernel_sets.declarations import NAME_COMMENT, declare
from kernel_pipeline.libraries.ck.kernel_sets.folder import exported_kernels
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import GEMM_VARIANTS, KernelSet
from kernel_pipeline.libraries.ck.kernel_sets.reading import SetContext, read_content, read_set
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
from kernel_pipeline.workspace.named_sets import named_sets
from kernel_pipeline.workspace.retired import read_names
from kernel_pipeline.workspace.workspace import Workspace

_CHEAP_TO_FILTER = 2_000_000


def context_of(op_type: str, dtype: str | None, layout: str | None, arch: str) -> SetContext:
    return SetContext(arch, dtype, layout, GEMM_VARIANTS.get(op_type, "standard"))


def find_list(workspace: Workspace, given: str) -> Path:
    """Finds the file that `given` names, or else the set."""
    sets = named_sets(workspace)
    if Path(given).is_file():
        return Path(given)
    if given not in sets:
        known = some_of(sets, 20)
        raise PipelineError(f"{given}: no such file, and no such kernel set (there are {known})")
    return sets[given]


def is_set_file(path: Path) -> bool:
    return streams.head(path).lstrip().startswith("{") or path.suffix in (".yaml", ".yml")


def declared_names(lines: Iterable[str]) -> list[str]:
    """Finds the kernels' names among the lines of C++ declarations that were exported."""
    return [line.removeprefix(NAME_COMMENT) for line in lines if line.startswith(NAME_COMMENT)]


def read_kernels(
    workspace: Workspace,
    given: Iterable[str],
    context: SetContext,
    warn: Warn,
    proven: Collection[str] = (),
) -> list[str]:
    """Reads kernel names from lists, exports' declarations or folders, and kernel sets."""
    lists = (_names_in(workspace, each, context, warn, proven) for each in given)
    return list(dict.fromkeys(name for names in lists for name in names))


def _names_in(
    workspace: Workspace, given: str, context: SetContext, warn: Warn, proven: Collection[str]
) -> list[str]:
    if Path(given).is_dir() and given not in named_sets(workspace):
        if not (exported := exported_kernels(Path(given))):
            raise PipelineError(f"{given}: the folder has no file of `export --format tile-engine`")
        return list(exported.values())
    path = find_list(workspace, given)
    if is_set_file(path):
        tables = RuleTables.load(workspace.settings)
        with errors_name(path):
            kernel_set = read_set(path, tables, context)
            names = valid_names(kernel_set, tables, proven, lambda text: warn(f"{path}: {text}"))
    else:
        lines = read_names(path)
        names = declared_names(lines) or lines
    if not names:
        target = f" for {context.arch}" if context.arch else ""
        raise PipelineError(f"{path}: it names no valid kernel{target}")
    return names


def attached_amd_gpu() -> DeviceInfo | None:
    """Probes for an AMD GPU. CK and rocMLIR build for no other."""
    try:
        return next((gpu for gpu in probe("hip") if is_amd(gpu.arch)), None)
    except Failure:
        return None


def describe_set(
    workspace: Workspace,
    given: str,
    context: SetContext,
    warn: Warn,
    *,
    most_names: int | None,
    only_valid: bool,
    count_valid: bool,
    with_cpp: bool,
) -> tuple[KernelSet, dict[str, Any]]:
    """Reads a set, and gives it with its facts. `count_valid` holds only where that is cheap."""
    if not context.arch and (gpu := attached_amd_gpu()):
        context = replace(context, arch=gpu.arch)
    tables = RuleTables.load(workspace.settings)
    path = find_list(workspace, given)
    if names := [] if is_set_file(path) else declared_names(read_names(path)):
        with errors_name(path):
            found = read_content({"kernels": names}, path.stem, tables, context)
    else:
        found = read_set(path, tables, context)
    most_names = most_names or MAX_LISTED
    facts: dict[str, Any] = {"name": found.name, "targets": found.targets, "total": found.count}
    facts |= {"valid": None, "invalid": None, "reasons": {}, "examples": {}}
    if only_valid or (count_valid and found.count <= _CHEAP_TO_FILTER):
        sifted = check_rules(found, tables, most_names)
        found.warnings += sifted.warnings
        facts["valid"] = sifted.valid
        facts["invalid"] = found.count - sifted.valid
        facts["reasons"] = dict(sorted(sifted.reasons.items(), key=lambda item: -item[1]))
        facts["examples"] = sifted.examples
    facts["kernels"] = sifted.first_valid if only_valid else found.first_names(most_names)
    for warning in found.warnings:
        warn(f"{given}: {warning}")
    count = sifted.valid if only_valid else found.count
    if with_cpp and count > MAX_LISTED:
        raise PipelineError(
            f"{given}: {count:,} kernels, and the limit for declarations is {MAX_LISTED:,}"
        )
    if with_cpp and count:
        declared = declare(found, partial(is_valid, tables=tables) if only_valid else None)
        facts["cpp"] = declared.text
        for warning in declared.warnings:
            warn(warning)
    return found, facts
