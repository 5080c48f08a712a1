"""The record of each model version. A version never changes once it is decided on."""

from pathlib import Path

from kernel_pipeline.common.files import first_damaged
from kernel_pipeline.measure.families.own.size import family_size
from kernel_pipeline.runtime.errors import Damaged, PipelineError, some_of
from kernel_pipeline.workspace.records import read_record
from kernel_pipeline.workspace.registry import model_folder, read_entry
from kernel_pipeline.workspace.validations import condemnation
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace


def version_folder(workspace: Workspace, key: str, number: int) -> Path:
    return model_folder(workspace, key) / f"v{number}"


def version_numbers(workspace: Workspace, key: str) -> list[int]:
    """Lists the versions that still have their model. Pruning leaves the record alone."""
    decided = range(1, read_entry(workspace, key).latest + 1)
    return [n for n in decided if (version_folder(workspace, key, n) / "model").exists()]


def read_version(workspace: Workspace, key: str, number: int) -> Version:
    path = version_folder(workspace, key, number) / "version.json"
    try:
        version = read_record(Version, path)
    except (PipelineError, FileNotFoundError) as error:
        fault = f"{path} is missing" if isinstance(error, OSError) else str(error)
        raise damaged(key, number, fault) from None
    # A family may grow after a training, and the version's oracles are then partial too.
    version.space = family_size(workspace.settings, key) or version.space
    return version


def check_files(workspace: Workspace, version: Version) -> None:
    """Raises Damaged if a file of the version is missing or has changed."""
    folder = version_folder(workspace, version.key, version.number)
    if fault := first_damaged(folder, version.expected_files()):
        raise damaged(version.key, version.number, fault)


def damaged(key: str, number: int, fault: str) -> Damaged:
    return Damaged(
        f"version {number} of {key} cannot be used: {fault}. Restore the file, or serve another"
        " version: `kernel-pipeline run` trains one, and `promote` puts it in service if it is held"
    )


def chosen_version(workspace: Workspace, key: str, number: int | None) -> Version:
    """Reads the named version, or else the champion, unless that one failed on hardware."""
    entry = read_entry(workspace, key)
    if number is None and entry.champion is None:
        entry.check_is_whole(workspace)
        why = f": {entry.decisions[-1].reason}" if entry.decisions else ""
        raise PipelineError(f"{key} has no version in service{why}")
    if number is None:
        number = entry.served[-1]
        if failed := condemnation(workspace, key, number):
            raise PipelineError(
                f"version {number} of {key} does not answer, as it {failed.summary()}."
                f" {failed.remedy()}. To use it all the same, name it: --version {number}, or"
                f" version={number} in Python"
            )
    if number not in (stored := version_numbers(workspace, key)) and number != entry.champion:
        raise PipelineError(
            f"{key} has no version {number}; it has {some_of(reversed(stored), 10)}"
        )
    return read_version(workspace, key, number)
