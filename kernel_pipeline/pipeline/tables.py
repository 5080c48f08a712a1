"""Reads a benchmark file into a DataFrame, and trains on one, with no workspace's files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import files_of, normalize_file, normalize_frame
from kernel_pipeline.libraries.file_names import companion_of
from kernel_pipeline.measure.families.user.space import family_size
from kernel_pipeline.pipeline.family_hints import with_family_hints
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_file import ModelFile, Source
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.column_roles import with_settled_roles
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.device_resolution import DeviceUnknown
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.figures import TOO_LITTLE_DATA
from kernel_pipeline.timings.measurements import ROLES_ATTRIBUTE, Normalized
from kernel_pipeline.timings.merge import merge
from kernel_pipeline.timings.normalize import combine
from kernel_pipeline.timings.scoring import OutOfFold
from kernel_pipeline.timings.sidecar import Sidecar, sidecar_for
from kernel_pipeline.timings.suspects import (
    find_suspects,
    leads_in_words,
    note_anomalies,
    without_suspects,
)
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.evidence import held_out_files, timing_files


def read_file(
    path: Path,
    sidecar: Sidecar,
    settings: Settings,
    warn: Warn,
    catalog: Catalog | None = None,
    **options: Any,
) -> Normalized:
    """Normalizes a file as the inbox would, with the sidecars that lie beside it."""
    catalog = catalog or Catalog.load(settings)
    tables = []
    companions: list[Path] = []
    for file, _, flags in files_of(path, sidecar, catalog, warn):
        with errors_naming(file):
            file_sidecar = sidecar_for(file, flags, catalog)
            tables.append(normalize_file(file, file_sidecar, settings, catalog=catalog, **options))
        companions += filter(None, [companion_of(file)])
    for warning in dict.fromkeys(warning for table in tables for warning in table.warnings):
        warn(f"{path}: {warning}")
    table = tables[0] if len(tables) == 1 else combine(with_settled_roles(tables))
    return replace(table, companions=[str(path.absolute()) for path in companions])


def read_frame(
    frame: pd.DataFrame,
    sidecar: Sidecar,
    settings: Settings,
    warn: Warn,
    carried: str = "",
    catalog: Catalog | None = None,
) -> Normalized:
    """Normalizes a DataFrame. One from `read` may have been changed, so it is checked again."""
    roles = dict(frame.attrs.get(ROLES_ATTRIBUTE, {}))
    if levels := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(levels)
    stored_settings = {name: roles.get(name) for name in ("absent", "kernel_pattern", "as_gemm")}
    sidecar = sidecar.over(Sidecar.model_validate(stored_settings))
    known, companions = roles.pop("columns", ()), roles.pop("companions", [])
    has_roles = bool(roles) and {"latency_ms", "measured_tflops"} <= set(frame)
    if has_roles:
        # The arguments add to what `read` found.
        roles["problem_columns"] = _joined(roles["problem_columns"], sidecar.problem_columns)
        roles["kernel_columns"] = _joined(roles["kernel_columns"], sidecar.kernel_parameters)
        sidecar = sidecar.model_copy(update={"problem_columns": None, "kernel_parameters": None})
        used = {*known, *roles["problem_columns"], *roles["kernel_columns"]}
        if missing := used - {*known, *frame}:
            raise PipelineError(f"the table has no column {some_of(sorted(missing))}")
        if added := [name for name in frame if name not in used and name != carried]:
            warn(
                f"the model does not use {some_of(added)}: name it in problem_columns= if it should"
            )
    stored_roles = Normalized(frame, **roles).stored_roles() if has_roles else {}
    try:
        table = normalize_frame(frame, stored_roles, sidecar, settings, carried, catalog)
    except DeviceUnknown:
        raise DeviceUnknown("the table's device is not known: pass device=") from None
    except (PipelineError, pa.ArrowException, ValueError) as error:
        raise PipelineError(f"the table cannot be read: {error}") from None
    if not has_roles and "measured_tflops" in frame and not sidecar.problem_columns:
        warn(
            "the table has lost what `read` knew of it, as in a merge. Its problem's fields are"
            f" taken to be {some_of(table.problem_columns, 40)}; say problem_columns=, and any"
            " kernel_pattern= or absent=, again"
        )
    for warning in table.warnings:
        warn(warning)
    return replace(table, companions=companions)


def read_table(
    table: Path | pd.DataFrame,
    sidecar: Sidecar,
    settings: Settings,
    devices: Sequence[str],
    warn: Warn,
    weight: str = "",
) -> Normalized:
    """Normalizes a table. If it names no device and `devices` agree, it is taken for theirs."""

    def read(sidecar: Sidecar) -> Normalized:
        if isinstance(table, Path):
            return read_file(table, sidecar, settings, warn, carried=weight)
        return read_frame(table, sidecar, settings, warn, carried=weight)

    try:
        normalized = read(sidecar)
    except DeviceUnknown:
        if len(set(devices)) != 1:
            raise
        normalized = read(sidecar.over(Sidecar(device=devices[0])))
    warn_of_unreadable_rows(normalized, warn)
    if weight and not locate(weight, list(normalized.rows)):
        raise WrongCall(f"the table has no column {weight!r} to weight by")
    return normalized


def warn_of_unreadable_rows(table: Normalized, warn: Warn) -> None:
    errors = table.rows["error"]
    if len(unreadable := errors[kinds(errors) == UNREADABLE]):
        warn(f"{counted(len(unreadable), 'row', 'is')} left out: {some_of(unreadable, 3)}")


def _joined(names: list[str], more: Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys([*names, *(more or ())]))


def timed_by_key(table: Normalized, subject: str) -> dict[ModelKey, Normalized]:
    """Returns the rows of each model key with a valid timing. An error opens with `subject`."""
    tables = {key: part for key, part in table.by_key() if part.rows["is_valid"].any()}
    if not tables:
        raise PipelineError(f"{subject} has no valid timing")
    return tables


def merged(key: ModelKey, table: Normalized, settings: Settings, subject: str) -> TrainingSet:
    """Merges one model key's rows. An error opens with `subject`."""
    data = merge(key, Catalog.load(settings).named(key.device), [table])
    if not data.works.any():
        raise PipelineError(f"{subject} has no valid timing: a later wrong result voids each")
    return data


def train_table(table: Normalized, part: str | None, settings: Settings, warn: Warn) -> ModelFile:
    """Trains the table's one model key, or the one that has all the words of `part`."""
    # Reading a table needs no XGBoost.
    from kernel_pipeline.pipeline.train import version_record
    from kernel_pipeline.training.train import train

    tables = timed_by_key(table, "the table")
    words = set(part.lower().split(".")) if part else set()
    keys = [key for key in tables if str(key) == part]
    if not keys:
        keys = [key for key in tables if words <= set(str(key).lower().split("."))]
    if len(keys) != 1:
        raise WrongCall(
            f"name one of the table's models with model=: {some_of(keys or tables, 20)}"
        )
    (key,) = keys
    data = merged(key, tables[key], settings, "the table")
    data = without_suspects(data, find_suspects(data, settings.promotion.lone_jump))
    if not data.works.any():
        raise PipelineError("every kernel of the table has given wrong results")
    if data.about.suspects.unchecked_leads:
        warn(leads_in_words(data.about.suspects, "say so in a column `correct`"))
    note_anomalies(data)
    trained = train(with_family_hints(data, settings), settings.training)
    version = version_record(trained, data, settings.training, [])
    version.space = family_size(settings, key)
    for warning in filter(None, [version.caveat(), *version.notes_of(TOO_LITTLE_DATA)]):
        warn(warning)
    held_out = OutOfFold(
        trained.held_out, data.problems, data.problems.index[:0], trained.shortlisted
    )
    companions = filter(Path.is_file, map(Path, table.companions))
    evidence = held_out_files(held_out) | timing_files(data, [tables[key]], companions)
    return ModelFile(trained.model, version.info(), source=Source(evidence))
