"""Gathers the facts that `kernels` shows of a kernel set."""

from dataclasses import replace
from functools import partial
from typing import Any

from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.ck.kernel_sets.declarations import declare
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import KernelSet
from kernel_pipeline.libraries.ck.kernel_sets.reading import Context, read_content, read_set
from kernel_pipeline.libraries.ck.kernel_sets.rules import MAX_LISTED, is_valid, sift
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.measure.local_devices import probe
from kernel_pipeline.measure.messages import DeviceInfo, Failure
from kernel_pipeline.pipeline.kernel_lists import declared_names, find_list, is_set_file
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.retired import read_names
from kernel_pipeline.workspace.workspace import Workspace

_CHEAP_TO_FILTER = 2_000_000


def attached_amd_gpu() -> DeviceInfo | None:
    """Probes for an AMD GPU. CK and rocMLIR build for no other."""
    try:
        return next((gpu for gpu in probe("hip") if is_amd(gpu.arch)), None)
    except Failure:
        return None


def describe_set(
    workspace: Workspace,
    given: str,
    context: Context,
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
    tables = Tables.load(workspace.settings)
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
        sifted = sift(found, tables, most_names)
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
