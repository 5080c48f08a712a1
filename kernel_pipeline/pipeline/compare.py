"""The `compare` use case: reads two sides, and compares each model key that both have."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.workloads import read_problem_sets
from kernel_pipeline.pipeline.evaluate import all_calls
from kernel_pipeline.pipeline.tables import read_file, read_frame, warn_of_unreadable_rows
from kernel_pipeline.problems.problem_set import ProblemSet, concatenate
from kernel_pipeline.problems.routing import part_for_model
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model import reader_for
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import Domain
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.timings.column_roles import with_settled_roles
from kernel_pipeline.timings.comparing.compare import Calls, Compared
from kernel_pipeline.timings.comparing.record import Changes, ModelChanges, Total
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.merge import RESULT_COLUMNS, merge
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.ledger import drops_in_order
from kernel_pipeline.workspace.training_sets import without_profile
from kernel_pipeline.workspace.workspace import Workspace, locate

Side: TypeAlias = str | Path | pd.DataFrame
"""Text is a path if there is such a file, and otherwise a toolchain."""
_UNKNOWN = "unknown"


class _AnyDevice(Catalog):
    """Takes a file that names no device, since a ratio needs none."""

    needs_no_clue = True

    def assume(self, arch: str | None, cus: int | None, warn: Warn) -> Device:
        return super().assume(arch, cus, warn) if arch or cus else without_profile(_UNKNOWN)

    def find(self, name: str) -> Device | None:
        return without_profile(_UNKNOWN) if name == _UNKNOWN else super().find(name)


class _Tables(NamedTuple):
    name: str
    by_key: dict[ModelKey, list[Normalized]]
    """Oldest first."""


@dataclass(frozen=True)
class ComparedSides:
    changes: Changes
    models: dict[str, Compared]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each problem of each model, with both sides' fastest kernel and its time."""
        tables = [
            compared.table.rename(columns={"model": "model (field)"}).assign(model=key)
            for key, compared in self.models.items()
        ]
        last = ["calls", "old kernel", "old ms", "new kernel", "new ms", "ratio"]
        table = pd.concat([part.convert_dtypes() for part in tables], ignore_index=True)
        fields = [name for name in table if name not in ("model", *last)]
        numbers = dict.fromkeys(["old ms", "new ms", "ratio"], float)
        return table[["model", *fields, *(name for name in last if name in table)]].astype(numbers)


def compare(
    old: Side,
    new: Side,
    sidecar: Sidecar,
    warn: Warn,
    *,
    workspace: str | os.PathLike[str] | None = None,
    workloads: Sequence[Path | pd.DataFrame] = (),
    limit: float | None = None,
) -> ComparedSides:
    """Compares two sides. The workspace is opened only if one of them is a toolchain."""
    sides = [
        _read(side, f"the {which} table", sidecar, workspace, warn)
        for side, which in ((old, "old"), (new, "new"))
    ]
    before, after = _on_one_device(sides[0], sides[1]), _on_one_device(sides[1], sides[0])
    shared = sorted(before.by_key.keys() & after.by_key.keys(), key=str)
    merged = {key: _merged(key, before, after) for key in shared}
    merged = {key: pair for key, pair in merged.items() if all(len(data.pairs) for data in pair)}
    if not merged:
        raise PipelineError(
            f"the two sides have no model in common. {before.name} has {some_of(before.by_key)},"
            f" and {after.name} has {some_of(after.by_key)}"
        )
    workload = read_problem_sets(
        workloads, [_reader(data) for _, data in merged.values() if workloads]
    )
    models = {
        str(key): Compared(old_data, new_data, calls_to(new_data, workload, strict=True), limit)
        for key, (old_data, new_data) in merged.items()
    }
    results = [compared.changes for compared in models.values()]
    if not any(result.problems or result.now_failing for result in results):
        raise PipelineError(
            _why_nothing_matches(before.name, after.name, *merged[next(iter(merged))])
        )
    if workload and not any(result.best and result.best.calls for result in results):
        raise PipelineError(f"{workload[0].prefix}none of its problems has a time on both sides")
    changes = Changes(
        old=before.name,
        new=after.name,
        models=results,
        total=_total(list(merged), results),
        only_old=sorted(str(key) for key in before.by_key if key not in merged),
        only_new=sorted(str(key) for key in after.by_key if key not in merged),
        limit=limit,
        over_limit=[result.key for result in results if limit is not None and result.over(limit)],
    )
    return ComparedSides(changes, models)


def calls_to(data: TrainingSet, workload: Sequence[ProblemSet], *, strict: bool) -> Calls | None:
    """Counts a workload's calls to each of these problems. With `strict`, a bad row is refused."""
    if not workload or not len(data.problems):
        return None
    reader = _reader(data)
    parts = [
        part for problems in workload if (part := part_for_model(reader, problems)) is not None
    ]
    if strict and (errors := [f"{p.prefix}{error}" for p in workload for error in p.errors]):
        raise PipelineError(some_of(errors))
    if not parts:
        return Calls(data.timed_count * 0.0, 0)
    called = all_calls(concatenate(parts)) if strict else concatenate(parts).distinct()
    return Calls(called.counts_of(data.problems.index.to_numpy()), called.counts.sum())


def _reader(data: TrainingSet) -> ProblemReader:
    return reader_for(Domain.of(columns_of(data.problems), data.op), data.op, data.about.key)


def _read(
    side: Side, label: str, sidecar: Sidecar, workspace: str | os.PathLike[str] | None, warn: Warn
) -> _Tables:
    if isinstance(side, str) and not os.path.lexists(os.path.expanduser(side)):  # noqa: PTH111
        return _of_toolchain(Workspace.at(workspace), side, warn)
    settings = Settings(locate(workspace) / "assets_config")
    catalog = _AnyDevice.load(settings)
    if isinstance(side, pd.DataFrame):
        with errors_naming(label):
            table = read_frame(side, sidecar, settings, warn, catalog=catalog)
    else:
        label = str(side)
        table = read_file(Path(side).expanduser(), sidecar, settings, warn, catalog)
    warn_of_unreadable_rows(table, lambda text: warn(f"{label}: {text}"))
    return _Tables(label, {key: [part] for key, part in table.by_key()})


def _of_toolchain(workspace: Workspace, words: str, warn: Warn) -> _Tables:
    """Reads the rows of the one toolchain that has this name, or this in its name."""
    ledger = workspace.drops.ledger()
    states = workspace.model_states()
    distrusted = {drop for state in states.values() for drop in state.quarantined}
    corrected = ledger.corrections(distrusted)
    drops: dict[str, dict[str, list[str]]] = {}
    for key, results in ledger.feeding().items():
        for drop in drops_in_order(key, results):
            if drop.id not in corrected:
                for name in workspace.drops.toolchains_in(key, drop.id):
                    drops.setdefault(name, {}).setdefault(key, []).append(drop.id)
    names = [words] if words in drops else [n for n in drops if words.lower() in n.lower()]
    if len(names) > 1:
        raise PipelineError(f"{words!r} is part of several toolchains: {'; '.join(names[:20])}")
    if not names:
        known = f", nor a toolchain of the workspace: {'; '.join([*drops][:20])}" if drops else ""
        raise PipelineError(f"{words}: there is no such file or folder{known}")
    by_key = {}
    for key, ids in drops[names[0]].items():
        quarantined = states[key].quarantined if key in states else {}
        if not (trusted := [drop for drop in ids if drop not in quarantined]):
            warn(f"{key}: all that {names[0]} timed is in quarantine, and may not be true")
        tables = [workspace.drops.read_table(key, drop, RESULT_COLUMNS) for drop in trusted or ids]
        by_key[ledger.keys[key]] = [
            replace(table, rows=table.rows[table.rows["toolchain"] == names[0]]) for table in tables
        ]
    return _Tables(names[0], by_key)


def _on_one_device(side: _Tables, other: _Tables) -> _Tables:
    """Takes a side that names no device to be of the other's, if that has just one."""
    if len(devices := {key.device for key in other.by_key}) != 1:
        return side
    if {key.device for key in side.by_key} != {_UNKNOWN}:
        return side
    device = devices.pop()
    return side._replace(by_key={replace(k, device=device): v for k, v in side.by_key.items()})


def _merged(key: ModelKey, before: _Tables, after: _Tables) -> tuple[TrainingSet, TrainingSet]:
    count = len(before.by_key[key])
    tables = with_settled_roles([*before.by_key[key], *after.by_key[key]])
    old, new = (
        merge(key, without_profile(key.device), side, estimates=False)
        for side in (tables[:count], tables[count:])
    )
    if old.about.has_times != new.about.has_times and old.works.any() and new.works.any():
        raise PipelineError(
            f"{after.name if old.about.has_times else before.name} gives {key} a speed but no time,"
            " and its work is not known, so it cannot be set against the other side's times"
        )
    return old, new


def _why_nothing_matches(before: str, after: str, old: TrainingSet, new: TrainingSet) -> str:
    if old.problems.index.isin(new.problems.index).any():
        return f"no problem has a valid timing in both {before} and {after}"
    return (
        f"the two sides have no problem in common: {before} has {old.describe(0)}, and {after} has"
        f" {new.describe(0)}, among others. If a column is no part of the problem, list it under"
        " `ignore` in a sidecar"
    )


def _total(keys: list[ModelKey], results: list[ModelChanges]) -> Total | None:
    """Adds up the workload's time, unless two families or devices would serve the same calls."""
    weighted = {
        key: result.best
        for key, result in zip(keys, results, strict=True)
        if result.best and result.best.calls
    }
    kinds = {replace(key, family="", device="") for key in weighted}
    if not weighted or len(kinds) < len(weighted) or len({key.device for key in weighted}) > 1:
        return None
    old = sum(best.old_ms or 0 for best in weighted.values())
    new = sum(best.new_ms or 0 for best in weighted.values())
    return Total(ratio=new / old, old_ms=old, new_ms=new)
