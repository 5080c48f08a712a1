"""Files that correct earlier ones of the same name: by their rows, or by `run --replace`.

Timings never repeat to the last digit. So a file of the same name and device that repeats most of
an earlier one's rows is no further measurement, but another version of it. The earlier drop stays
in the inbox, and no longer counts.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from kernel_pipeline.common.files import file_hash
from kernel_pipeline.pipeline.promotion import withdraw_relabelled
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Replacement:
    path: Path
    """Where the new file lies now."""
    removed: dict[str, Path] = field(default_factory=dict)
    """By path in the inbox, the folder that keeps a copy."""
    linked: list[str] = field(default_factory=list)
    """Those that count no more, but stay where they are."""
    kept: dict[str, str] = field(default_factory=dict)
    """By path in the inbox, the reason."""


def namesakes(workspace: Workspace, added: Collection[Path]) -> dict[Path, list[Path]]:
    """Finds, for each file just ingested, the inbox's earlier files that it may be correcting."""
    if not added:
        return {}
    new = set(added)
    ledger = workspace.drops.ledger()
    earlier: dict[str, list[Path]] = {path.name: [] for path in added}
    for name, file in inbox.scan(workspace).items():
        path = Path(file.path)
        is_replaced = name in ledger.files and ledger.files[name].is_replaced
        if path.name in earlier and path not in new and not file.fault and not is_replaced:
            earlier[path.name].append(path)
    by_path = {
        path: [old for old in earlier[path.name] if _may_correct(workspace, ledger, path, old)]
        for path in added
    }
    return {path: paths for path, paths in by_path.items() if paths}


def _may_correct(workspace: Workspace, ledger: Ledger, new: Path, old: Path) -> bool:
    """Whether `new` may correct `old`, which is otherwise a namesake with other timings."""
    drop, earlier = (_ingested_drop(workspace, ledger, path) for path in (new, old))
    if not drop or not earlier:  # one of them feeds no model
        return True
    keys, earlier_keys = (ledger.drops[drop_id].valid_rows.keys() for drop_id in (drop, earlier))
    devices, earlier_devices = (
        {ledger.keys[k].device for k in model_keys} for model_keys in (keys, earlier_keys)
    )
    if keys & earlier_keys and earlier_devices <= devices:
        return True
    times, earlier_times = (timings_of(workspace, ledger, drop_id) for drop_id in (drop, earlier))
    is_same_file = ledger.drops[drop].file_hash == ledger.drops[earlier].file_hash
    return is_same_file or 2 * np.isin(earlier_times, times).sum() >= len(earlier_times)


def replace_namesakes(
    workspace: Workspace, added: list[Path]
) -> tuple[list[Path], list[Replacement]]:
    """Replaces the earlier files with those added, once ingested. Returns where these lie now."""
    replacements: dict[Path, Replacement] = {}
    for path, earlier in namesakes(workspace, added).items():
        # Another file of this call may have moved into an earlier one's place.
        taken = {replacement.path for replacement in replacements.values()}
        replacements[path] = _replace(workspace, path, [old for old in earlier if old not in taken])
    paths = [replacements[path].path if path in replacements else path for path in added]
    return paths, list(replacements.values())


def _replace(workspace: Workspace, new: Path, earlier: list[Path]) -> Replacement:
    """Takes out the earlier files if `new` was ingested."""
    replacement = Replacement(new)
    with workspace.lock("inbox"), workspace.drops.changing_ledger() as ledger:
        drop = _ingested_drop(workspace, ledger, new)
        for path in filter(Path.exists, earlier):
            name = inbox.name_of(workspace, path)
            old = ledger.files.get(name)
            if drop is None:
                replacement.kept[name] = "its replacement was not ingested"
            elif old is None or name in ledger.unread:
                replacement.kept[name] = "it could not be read, so there is no copy of it"
            elif not workspace.drops.folder(old.drop).exists():
                replacement.kept[name] = "its settings are refused, so there is no copy of it"
            else:
                if inbox.take_out(workspace, ledger, path):
                    replacement.removed[name] = workspace.drops.folder(old.drop)
                else:
                    replacement.linked.append(name)
                if old.drop != drop:
                    ledger.drops[old.drop].replaced_by = drop
        if replacement.removed:
            replacement.path = _move_up(workspace, ledger, new)
    if drop and (replacement.removed or replacement.linked):
        _judge_afresh(workspace, drop)
    if replacement.linked:  # no file went, so no ingest follows
        withdraw_relabelled(workspace)
    return replacement


def _ingested_drop(workspace: Workspace, ledger: Ledger, path: Path) -> str | None:
    name = inbox.name_of(workspace, path)
    if name not in ledger.files or name in ledger.unread:
        return None
    drop = ledger.files[name].drop
    return drop if ledger.drops[drop].status == "ingested" else None


def _move_up(workspace: Workspace, ledger: Ledger, path: Path) -> Path:
    """Moves a file that was set apart from its namesake to the place that is now free."""
    folder = path.parent
    folder_name = inbox.folder_apart(file_hash(path))
    while folder.name == folder_name and folder != workspace.inbox:
        folder = folder.parent
    target = folder / path.name
    # An extra that is left there belongs to a neighbour, and would change what the file means.
    if any(os.path.lexists(folder / name) for name in (path.name, *inbox.extra_names(path.name))):
        return path
    for file in [*inbox.unshared_extras(path), path]:
        inbox.copy(file, folder / file.name)
    inbox.take_out(workspace, ledger, path)
    return target


def _judge_afresh(workspace: Workspace, drop: str) -> None:
    """Lifts a quarantine that the replaced files may have caused. The gate then looks again."""
    for key, before in workspace.model_states().items():
        if drop in before.quarantined:
            with workspace.model(key).changing_state() as state:
                state.quarantined.pop(drop, None)


def note_repeats(workspace: Workspace, ledger: Ledger, new: Collection[str]) -> None:
    """Records which of the `new` drops and their namesakes repeat most of another's rows."""
    import pandas as pd

    namesakes: dict[str, list[str]] = {}
    # The last that a file held before, to tell its correction from its next night.
    before = {result.name: drop for drop, result in ledger.overwritten().items()}
    for drop in [*before.values(), *ledger.active()]:
        if (result := ledger.drops[drop]).status == "ingested":
            namesakes.setdefault(PurePosixPath(result.name).name, []).append(drop)
    for drops in namesakes.values():
        fresh = [place for place, drop in enumerate(drops) if drop in new]
        if len(drops) < 2 or not fresh:
            continue
        from scipy import sparse  # a slow import, which most ingests do without

        hashes = [_row_hashes(workspace, ledger, drop) for drop in drops]
        sizes = np.array([len(rows) for rows in hashes])
        codes, distinct = pd.factorize(np.concatenate(hashes))
        starts = np.append(0, np.cumsum(sizes))
        incidence = sparse.csr_array(
            (np.ones(len(codes)), codes, starts), (len(drops), len(distinct))
        )
        shared = (incidence[fresh] @ incidence.T).tocoo()
        for first, second, count in zip(
            np.array(fresh)[shared.row], shared.col, shared.data, strict=True
        ):
            for later, earlier in ((first, second), (second, first)):
                result = ledger.drops[drops[later]]
                if later != earlier and 2 * count > sizes[earlier]:
                    result.repeats = sorted({*result.repeats, drops[earlier]})


def timings_of(workspace: Workspace, ledger: Ledger, drop: str) -> np.ndarray:
    """Returns a drop's valid timings alone, which stay the same under any label."""
    tables = _valid_rows(workspace, ledger, drop)
    return np.concatenate([np.empty(0, np.float32), *(rows["latency_ms"] for rows in tables)])


def _row_hashes(workspace: Workspace, ledger: Ledger, drop: str) -> np.ndarray:
    """Hashes each timing with its model key, kernel and problem."""
    import pandas as pd

    tables = _valid_rows(workspace, ledger, drop)
    hashes = (pd.util.hash_pandas_object(rows, index=False) for rows in tables)
    return np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))


def _valid_rows(workspace: Workspace, ledger: Ledger, drop: str) -> "Iterator[pd.DataFrame]":
    from kernel_pipeline.timings.measurements import Normalized

    for key in ledger.drops[drop].valid_rows:
        names = ("kernel_name", "is_valid", "latency_ms", "tflops")
        try:
            table = Normalized.read(workspace.drops.table_path(key, drop), names)
        except (OSError, ValueError):  # it is made again, and is then compared as a new one
            continue
        valid = table.rows[table.rows["is_valid"].to_numpy(bool)]
        rows = valid[["kernel_name", *sorted(table.problem_columns)]]
        # A spreadsheet may round away the last bits.
        speed = valid["latency_ms"].fillna(valid["tflops"]).astype(np.float32)
        yield rows.assign(latency_ms=speed, model_key=key)
