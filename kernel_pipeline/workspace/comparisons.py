"""The workspace's workload and baseline, and each model's figures on them."""

import os
from pathlib import Path

from kernel_pipeline.common.files import mark_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.training.evaluation_record import Comparison
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.feedback import feedback_files
from kernel_pipeline.workspace.records import sound_record
from kernel_pipeline.workspace.registry import RegistryEntry, read_registry
from kernel_pipeline.workspace.retired import retired_kernels
from kernel_pipeline.workspace.versions import version_numbers
from kernel_pipeline.workspace.workspace import Workspace

# Raise this when the figures change: they are then worked out again.
_COMPARISONS_VERSION = 1


def setting_path(workspace: Workspace, given: str) -> Path:
    # Unlike Path's, this one takes a name such as ~nobody.csv as it is.
    return workspace.root / "assets_config" / os.path.expanduser(given)  # noqa: PTH111


def stamp_of(workspace: Workspace, setting: str) -> str:
    """Digests `files` or `baseline`, with the state of what it names. Empty if it is not set."""
    try:
        entries = getattr(workspace.settings.workload, setting)
    except PipelineError as error:  # whatever reads the setting will tell of it
        return digest(str(error))
    marks = [mark_of(setting_path(workspace, each)) for each in entries]
    return digest(entries, marks) if entries else ""


def settings_stamps(workspace: Workspace) -> list[str]:
    return [stamp_of(workspace, "files"), stamp_of(workspace, "baseline")]


def comparison_stamp(workspace: Workspace, entry: RegistryEntry) -> str:
    """Digests all that a model's comparison depends on. Empty if it is to have none."""
    settings = settings_stamps(workspace)
    if not (entry.champion and any(settings)):
        return ""
    failures = [path.name for path in feedback_files(workspace, entry.key)]
    numbers = version_numbers(workspace, entry.key)
    damaged = [number for number in numbers if damage_of(workspace, entry.key, number)]
    versions = [entry.champion, entry.latest, *damaged]
    return digest(settings, versions, retired_kernels(workspace), failures, _COMPARISONS_VERSION)


def comparison_path(workspace: Workspace, key: str, suffix: str = ".json") -> Path:
    return workspace.root / "cache" / "comparisons" / f"{key}{suffix}"


def read_comparison(workspace: Workspace, entry: RegistryEntry) -> Comparison | None:
    """Reads a model's comparison, if it is current."""
    stamp = comparison_stamp(workspace, entry)
    found = sound_record(Comparison, comparison_path(workspace, entry.key)) if stamp else None
    return found if found and found.stamp == stamp else None


def read_comparisons(workspace: Workspace) -> dict[str, Comparison | None]:
    """Gives `read_comparison` of every model, by key."""
    return {key: read_comparison(workspace, e) for key, e in read_registry(workspace).items()}


def baseline_findings(workspace: Workspace) -> list[str]:
    """Tells of each entry of the baseline that applies to no model, once all have been compared."""
    if not stamp_of(workspace, "baseline"):
        return []
    entries = [entry for entry in read_registry(workspace).values() if entry.champion]
    found = [each for entry in entries if (each := read_comparison(workspace, entry))]
    if not entries or len(found) < len(entries) or any(each.error for each in found):
        return []
    used = {name for each in found for name in each.baselines}
    return [
        f"workload.yaml: the baseline {name!r} is no kernel of any model, and no file with a pick"
        " for one"
        for name in workspace.settings.workload.baseline
        if name not in used
    ]
