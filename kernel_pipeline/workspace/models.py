"""A version's model and out-of-fold picks, as they lie in its folder.

Loading a selector imports no pandas, unless the version is of workspace format 1.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kernel_pipeline.common.files import checksums
from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_file import SUFFIX, ModelFile
from kernel_pipeline.runtime.selector import Selector, file_of, selector_of
from kernel_pipeline.workspace.damage import reading
from kernel_pipeline.workspace.feedback import broken_on_device, failed_on_device, wrong_on_device
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.registry import read_entry
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.versions import version_folder
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.timings.out_of_fold import OutOfFold
    from kernel_pipeline.timings.training_set import Quality

MODEL_FILE = f"model{SUFFIX}"
_SHORTLISTED = "shortlisted.parquet"


class StoredSelector(Selector):
    """A selector that stops a kernel pattern which takes too long on a candidate's name."""

    _match = staticmethod(match_pattern)


def write_version(
    workspace: Workspace, version: Version, model: Model, held_out: "OutOfFold", quality: "Quality"
) -> None:
    """Writes a version's folder, and notes the checksums of its files in its record."""
    workspace.upgrade()
    with atomic(version_folder(workspace, version.key, version.number)) as draft:
        folder = draft / "model"
        folder.mkdir(parents=True)
        (folder / MODEL_FILE).write_bytes(ModelFile(model, version.info()).to_bytes())
        for name, content in model.predictor.for_times().native_files().items():
            (folder / name).write_bytes(content)
        held_out.picks.to_parquet(folder / "held_out.parquet")
        if len(held_out.shortlisted):
            held_out.shortlisted.to_parquet(folder / _SHORTLISTED)
        held_out.problems.to_parquet(folder / "problems.parquet")
        newest = held_out.newest.to_frame(index=False, name="problem_id")
        newest.to_parquet(folder / "newest.parquet")
        write_record(draft / "quality.json", quality)
        version.files = checksums(draft)
        write_record(draft / "version.json", version)


def read_model(workspace: Workspace, version: Version) -> Model:
    """Reads a version's model. Raises Damaged if its files are not whole."""
    with reading(workspace, version) as folder:
        if f"model/{MODEL_FILE}" in version.files:
            return ModelFile.read(folder / MODEL_FILE).model
        from kernel_pipeline.workspace.migrations import format1_model

        return format1_model.read_model(folder)


def read_model_file(workspace: Workspace, version: Version) -> ModelFile:
    """Gives a version's model, with the kernels that were retired or found faulty since."""
    model = read_model(workspace, version)
    key = model.features.key
    known = [drop.name for drop in version.drops]
    suspects = model.suspects | read_entry(workspace, version.key).suspects
    model = replace(model, suspects=suspects | wrong_on_device(workspace, key, known))
    retired = [*retired_kernels(workspace), *sorted(broken_on_device(workspace, key, known))]
    return ModelFile(
        model, version.info(), retired, sorted(failed_on_device(workspace, key, known))
    )


def load_selector(workspace: Workspace, version: Version) -> Selector:
    """Gives the selector that `select` uses for this version."""
    return selector_of(read_model_file(workspace, version), StoredSelector)


def record_of(selector: Selector) -> Version:
    return Version.from_info(file_of(selector).version)


def training_problems(workspace: Workspace, version: Version) -> np.ndarray:
    """Gives the ids of the problems that a version was trained on."""
    return read_out_of_fold(workspace, version).problems.index.to_numpy()


def read_out_of_fold(workspace: Workspace, version: Version) -> "OutOfFold":
    """Reads a version's held-out picks. Raises Damaged if its files are not whole."""
    import pandas as pd

    from kernel_pipeline.timings.out_of_fold import OutOfFold

    with reading(workspace, version) as folder:
        picks = pd.read_parquet(folder / "held_out.parquet")
        problems = pd.read_parquet(folder / "problems.parquet")
        newest = pd.read_parquet(folder / "newest.parquet")
        has_more = f"model/{_SHORTLISTED}" in version.files
        shortlisted = pd.read_parquet(folder / _SHORTLISTED) if has_more else pd.DataFrame()
    return OutOfFold(picks, problems, pd.Index(newest["problem_id"]), shortlisted)
