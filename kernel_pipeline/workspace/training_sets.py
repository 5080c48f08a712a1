"""Builds training sets from the normalized store."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.files import checksums, first_damaged
from kernel_pipeline.libraries.miopen.scratch import SCRATCH_COLUMN, Scratch
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import CONV, OPS
from kernel_pipeline.timings.disputes import disputed, settle, with_roles
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.frames import is_text
from kernel_pipeline.timings.measurements import Normalized, stack
from kernel_pipeline.timings.merge import RESULT_COLUMNS, merge
from kernel_pipeline.timings.suspects import without_suspects
from kernel_pipeline.timings.training_set import DatasetInfo, Quality, TrainingSet
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.normalized import read_normalized, sound_table
from kernel_pipeline.workspace.records import read_if_intact, read_record, write_record
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

_TABLES = ("problems", "kernels", "pairs", "origins")
_CHECKSUMS = "checksums.json"


def gather(
    workspace: Workspace,
    key: ModelKey,
    device: Device,
    drops: Sequence[DropRef],
    retired: Sequence[str],
    *,
    settles_roles: bool = True,
) -> TrainingSet:
    """Merges the drops' normalized tables, less the retired kernels."""
    paths = [sound_table(workspace, str(key), drop.id) for drop in drops]
    roles = {}
    if settles_roles and (names := disputed([Normalized.outline(path) for path in paths])):
        roles = settle(names, (Normalized.read(path, tuple(names)) for path in paths))
    tables = (with_roles(Normalized.read(p, (*RESULT_COLUMNS, *roles)), roles) for p in paths)
    return merge(key, device, tables).without_kernels(retired)


def stored_training_set(
    workspace: Workspace, key: ModelKey, fingerprint: str, build: Callable[[], TrainingSet]
) -> TrainingSet:
    """Reads the stored training set. One that is of other data, or damaged, is built first."""
    folder = workspace.root / "training_sets" / str(key) / fingerprint
    with workspace.lock(f"train-{key}"):
        if not _is_whole(folder):
            shutil.rmtree(folder.parent, ignore_errors=True)
            _write(folder, build())
        # Always as read back, so that a resumed run trains on just what an undisturbed one does.
        tables = (pd.read_parquet(folder / f"{name}.parquet") for name in _TABLES)
        return TrainingSet(read_record(DatasetInfo, folder / "about.json"), *tables)


def _write(folder: Path, data: TrainingSet) -> None:
    with atomic(folder) as draft:
        write_record(draft / "about.json", data.about)
        for name in _TABLES:
            getattr(data, name).to_parquet(draft / f"{name}.parquet")
        (draft / _CHECKSUMS).write_text(json.dumps(checksums(draft)), "utf-8")


def _is_whole(folder: Path) -> bool:
    try:
        return not first_damaged(folder, json.loads((folder / _CHECKSUMS).read_bytes()))
    except (FileNotFoundError, ValueError):
        return False


def stored_quality(workspace: Workspace, key: str) -> Quality | None:
    """Reads what was noticed in a key's stored training set, if there is a whole record of it."""
    for path in (workspace.root / "training_sets" / key).glob("[!.]*/about.json"):
        if about := read_if_intact(DatasetInfo, path):
            return about.quality
    return None


def timings_of_version(workspace: Workspace, version: Version, model: Model) -> TrainingSet:
    """Merges a version's drops again, less its suspects and the kernels that are retired today."""
    features = model.features
    # Merging reads nothing of the profile, and today's catalog may no longer list the part.
    device = Device(name=features.device.name, arch=features.device.arch, num_cus=1)
    retired = retired_kernels(workspace)
    # Under rules 1, each drop kept its own fields, and the version knows its problems by those.
    settles = version.rules > 1
    data = gather(workspace, features.key, device, version.drops, retired, settles_roles=settles)
    return without_suspects(data, model.suspects)


def scratch_of_version(workspace: Workspace, version: Version, key: ModelKey) -> Scratch | None:
    """Gives the workspace sizes of a convolution model's solvers, if its drops record them."""
    if OPS.get(key.op_type) is not CONV:
        return None
    also = ("kernel_name", SCRATCH_COLUMN)
    tables = (read_normalized(workspace, str(key), drop.id, also) for drop in version.drops)
    names = [*CONV.fields, *also]
    parts = [table.rows[names].dropna() for table in tables if set(names) <= set(table.rows)]
    parts = [part for part in parts if len(part) and not is_text(part[SCRATCH_COLUMN])]
    if not parts:
        return None
    return Scratch.of(key, {str(name): column.to_numpy() for name, column in stack(parts).items()})
