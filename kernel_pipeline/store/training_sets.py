"""Builds training sets from the normalized store."""

import shutil
from collections.abc import Sequence

from kernel_pipeline.common.devices import Device
from kernel_pipeline.data.anomalies import note_anomalies
from kernel_pipeline.data.merge import RESULT_COLUMNS, merge
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.data.versions import DropRef
from kernel_pipeline.pipeline.inputs import Inputs
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.store.normalized import read_normalized
from kernel_pipeline.store.workspace import Workspace


def gather(
    workspace: Workspace,
    key: ModelKey,
    device: Device,
    drops: Sequence[DropRef],
    retired: Sequence[str],
) -> TrainingSet:
    tables = (read_normalized(workspace, str(key), drop.id, RESULT_COLUMNS) for drop in drops)
    return merge(key, device, tables).without_kernels(retired)


def training_set(workspace: Workspace, inputs: Inputs) -> TrainingSet:
    """Today's training set, built if the stored one is of other data, or damaged."""
    folder = workspace.root / "training_sets" / str(inputs.key)
    with workspace.lock(f"train-{inputs.key}"):
        if not TrainingSet.is_stored(folder / inputs.data_fingerprint):
            data = gather(workspace, inputs.key, inputs.device, inputs.drops, inputs.retired)
            if data.works.any():
                note_anomalies(data)
            shutil.rmtree(folder, ignore_errors=True)
            data.save(folder / inputs.data_fingerprint)
            del data
        # Always as read back, so that a resumed run trains on just what an undisturbed one does.
        return TrainingSet.load(folder / inputs.data_fingerprint)
