"""TEMPORARY: the old functions, until their callers use the workspace's objects."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_file import ModelFile
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.feedback import FailedPair, read_feedback
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import History
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.timings.measurements import Normalized
    from kernel_pipeline.timings.scoring import OutOfFold
    from kernel_pipeline.timings.summary import Summary


def model_folder(workspace: Workspace, key: str) -> Path:
    return workspace.model(key).folder


def numbers_on_disk(workspace: Workspace, key: str) -> list[int]:
    return workspace.model(key).numbers_on_disk()


def read_entry(workspace: Workspace, key: str) -> ModelState:
    return workspace.model(key).state()


def read_registry(workspace: Workspace) -> dict[str, ModelState]:
    return workspace.model_states()


def changing_entry(workspace: Workspace, key: str) -> AbstractContextManager[ModelState]:
    return workspace.model(key).changing_state()


def record_damage(workspace: Workspace, key: str) -> str | None:
    return workspace.model(key).state_damage()


def version_folder(workspace: Workspace, key: str, number: int) -> Path:
    return workspace.model(key).version_folder(number)


def version_numbers(workspace: Workspace, key: str) -> list[int]:
    return workspace.model(key).version_numbers()


def read_version(workspace: Workspace, key: str, number: int) -> Version:
    return workspace.model(key).version(number)


def chosen_version(workspace: Workspace, key: str, number: int | None) -> Version:
    return workspace.model(key).choose_version(number)


def damage_of(workspace: Workspace, key: str, number: int) -> str | None:
    return workspace.model(key).damage(number)


def write_version(
    workspace: Workspace, version: Version, model: Model, held_out: Any, quality: Any
) -> None:
    return workspace.model(version.key).write_version(version, model, held_out, quality)


def read_model(workspace: Workspace, version: Version) -> Model:
    return workspace.model(version.key).read_model(version)


def read_model_file(workspace: Workspace, version: Version) -> ModelFile:
    return workspace.model(version.key).model_file(version)


def load_selector(workspace: Workspace, version: Version) -> Selector:
    return workspace.model(version.key).selector(version)


def training_problems(workspace: Workspace, version: Version) -> Any:
    return workspace.model(version.key).out_of_fold(version).problems.index.to_numpy()


def read_out_of_fold(workspace: Workspace, version: Version) -> "OutOfFold":
    return workspace.model(version.key).out_of_fold(version)


def write_validation(workspace: Workspace, validation: Validation) -> Path:
    return workspace.model(validation.key).validations(validation.version).add(validation)


def read_validations(workspace: Workspace, key: str, version: int) -> History:
    return workspace.model(key).validations(version).history()


def standing_validation(workspace: Workspace, key: str, version: int) -> Validation | None:
    return workspace.model(key).validations(version).standing()


def condemnation(workspace: Workspace, key: str, version: int) -> Validation | None:
    return workspace.model(key).validations(version).failure()


def evidence_since(workspace: Workspace, entry: ModelState, version: int) -> str | None:
    return workspace.model(entry.key).validations(version).evidence_since_pass(entry)


def feedback_rows(workspace: Workspace, key: ModelKey, without: Any = ()) -> list[FailedPair]:
    return read_feedback(workspace, key, without).pairs


def failed_on_device(
    workspace: Workspace, key: ModelKey, without: Any = ()
) -> set[tuple[int, str]]:
    return read_feedback(workspace, key, without).failed_ids()


def drop_index_path(workspace: Workspace) -> Path:
    return workspace.drops.ledger_path


def read_drop_index(workspace: Workspace) -> Ledger:
    return workspace.drops.ledger()


def mended_drop_index(workspace: Workspace) -> Ledger:
    return workspace.drops.repaired_ledger()


def changing_drop_index(workspace: Workspace) -> AbstractContextManager[Ledger]:
    return workspace.drops.changing_ledger()


def drop_folder(workspace: Workspace, drop: str) -> Path:
    return workspace.drops.folder(drop)


def normalized_path(workspace: Workspace, key: str, drop: str) -> Path:
    return workspace.drops.table_path(key, drop)


def read_summary(workspace: Workspace, drop: str) -> "Summary | None":
    return workspace.drops.stored_summary(drop)


def stated_space(workspace: Workspace, drop_ids: list[str]) -> int:
    return workspace.drops.stated_space(drop_ids)


def read_normalized(
    workspace: Workspace, key: str, drop: str, also: tuple[str, ...]
) -> "Normalized":
    return workspace.drops.read_table(key, drop, also)


def sound_table(workspace: Workspace, key: str, drop: str) -> Path:
    return workspace.drops.intact_table(key, drop)


def summary_of(workspace: Workspace, drop: str) -> "Summary | None":
    return workspace.drops.summary(drop)
