"""Builds training sets from the drops' normalized tables."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.libraries.miopen.scratch import SCRATCH_COLUMN
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.column_roles import disputed_columns, settle_roles, with_roles
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.merge import RESULT_COLUMNS, merge
from kernel_pipeline.timings.suspects import without_suspects
from kernel_pipeline.timings.training_set import DatasetInfo, Quality, TrainingSet
from kernel_pipeline.workspace.drop_tables import DropTables
from kernel_pipeline.workspace.drops import COMPANION
from kernel_pipeline.workspace.evidence import Files, timing_files
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.records import read_if_intact, read_record, write_record
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

_TABLES = ("problems", "kernels", "pairs", "origins")
_ABOUT = "about.json"


def gather(
    workspace: Workspace,
    key: ModelKey,
    device: Device,
    drops: Sequence[DropRef],
    retired: Sequence[str],
    *,
    settles_roles: bool = True,
    estimates: bool = True,
) -> TrainingSet:
    """Merges the drops' normalized tables, less the retired kernels."""
    tables = DropTables(workspace, str(key), drops)
    roles = {}
    if settles_roles and (names := disputed_columns(tables.outlines())):
        roles = settle_roles(names, tables.read([*names, "kernel_name"]))
    settled = (with_roles(table, roles) for table in tables.read((*RESULT_COLUMNS, *roles)))
    return merge(key, device, settled, estimates=estimates).without_kernels(retired)


def without_profile(name: str, arch: str = "unknown") -> Device:
    """Stands in for a part that the catalog may not list. Merging reads nothing of a profile."""
    return Device(name=name, arch=arch, num_cus=1)


def write_training_set(data: TrainingSet, folder: Path) -> None:
    write_record(folder / _ABOUT, data.about)
    for name in _TABLES:
        getattr(data, name).to_parquet(folder / f"{name}.parquet")


def read_training_set(folder: Path) -> TrainingSet:
    tables = (pd.read_parquet(folder / f"{name}.parquet") for name in _TABLES)
    return TrainingSet(read_record(DatasetInfo, folder / _ABOUT), *tables)


def stored_training_set(
    workspace: Workspace, key: ModelKey, inputs: object, build: Callable[[], TrainingSet]
) -> TrainingSet:
    """Reads a key's training set from the cache."""
    name = f"training_sets/{key}"
    with workspace.model(str(key)).lock("train"):
        entry = workspace.cache.entry(name, inputs, workspace.root / name)
        # Always as read back, so that a resumed run trains on just what an undisturbed one does.
        return read_training_set(entry.get(lambda draft: write_training_set(build(), draft)))


def stored_quality(workspace: Workspace, key: str) -> Quality | None:
    """Reads what was noticed in a key's last training set, if its record is intact."""
    about = read_if_intact(DatasetInfo, workspace.root / "training_sets" / key / _ABOUT)
    return about.quality if about else None


def timings_of_version(workspace: Workspace, version: Version, model: Model) -> TrainingSet:
    """Merges a version's drops again, less its suspects and the kernels that are retired today."""
    features = model.features
    device = without_profile(features.device.name, features.device.arch)
    retired = retired_kernels(workspace)
    data = gather(
        workspace, features.key, device, version.drops, retired, settles_roles=version.settles_roles
    )
    return without_suspects(data, model.suspects)


def timing_files_of(workspace: Workspace, version: Version, model: Model) -> Files:
    return drops_timing_files(workspace, version, timings_of_version(workspace, version, model))


def drops_timing_files(workspace: Workspace, version: Version, data: TrainingSet) -> Files:
    """Encodes a version's training set, with what only its drops hold."""

    def tables() -> Iterator[Normalized]:
        also = ("kernel_name", SCRATCH_COLUMN)
        yield from DropTables(workspace, version.key, version.drops).read(also)

    drops = workspace.drops
    companions = (drops.folder(drop.id) / COMPANION for drop in version.drops)
    return timing_files(data, tables(), filter(Path.is_file, companions))
