"""Recovers a convolution's group count, which rocMLIR writes only to its tuning database."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.raw import RawTable, ReadRequest

CONV_FLAGS = {"n": "N", "c": "C", "H": "Hi", "W": "Wi", "k": "K", "y": "Y", "x": "X"}
CONV_FLAGS |= {"p": "pad_h", "q": "pad_w", "u": "stride_h", "v": "stride_w"}
CONV_FLAGS |= {"l": "dilation_h", "j": "dilation_w"}
CONV_DIRECTIONS = {"forward": "1", "bwd_data": "2", "bwd_weight": "4"}
_DIRECTION_OF = {number: direction for direction, number in CONV_DIRECTIONS.items()}
_ENTRY = re.compile(r"\t\s*conv(?P<dtype>\w*) (?P<flags>-[^\t]*)\t(?P<winner>[^\t]*)")
_REPEAT_SPREAD = np.log(1.3)

Signature = tuple[object, ...]


class _TunedEntry(NamedTuple):
    groups: int
    winner: str


def _recover_groups(table: RawTable, request: ReadRequest) -> tuple[np.ndarray, np.ndarray]:
    """Gives each row's G, and masks the rows whose G cannot be told."""
    rows = table.rows
    tuned = _read_database(request.companion) if request.companion else {}
    groups = np.ones(len(rows), np.int32)
    unclear = np.zeros(len(rows), bool)
    assumed = 0
    clashes = []
    for signature, runs in _runs(table).items():
        counts = _match(tuned.get(signature, []), [rows.iloc[run] for run in runs])
        for run, count in zip(runs, counts, strict=True):
            groups[run] = count or 1
        unknown = [run for run, count in zip(runs, counts, strict=True) if count is None]
        assumed += len(unknown)
        for same in _with_equal_columns(rows, unknown):
            if len(same) > 1 or signature in tuned:
                clashes.append(" and ".join(str(np.asarray(table.lines)[run[0]]) for run in same))
                if signature in tuned or not _agree([rows.iloc[run] for run in same]):
                    unclear[np.concatenate(same)] = True
    if assumed:
        advice = "put the tuner's .tsv beside this file to recover it"
        if request.companion:
            advice = re.sub(r"\.debug(\.\w+)?$", "", request.name) + " does not give it"
        request.warn(
            f"rocMLIR's conv rows have no group count, so 1 is assumed for"
            f" {counted(assumed, 'problem')}: {advice}"
        )
    if clashes:
        request.warn(
            f"group count clash: the same conv columns start again at lines {some_of(clashes)}."
            f" Where the timings agree they count as repeats;"
            f" {counted(int(unclear.sum()), 'other row', 'is')} not valid"
        )
    return groups, unclear


def _runs(table: RawTable) -> dict[Signature, list[np.ndarray]]:
    """Finds the rows of each tuning of a problem. They are contiguous, and try a config once."""
    rows = table.rows
    problem = group_codes(rows, [name for name in rows if name not in ("kernel_name", "tflops")])
    config = pd.factorize(rows["kernel_name"])[0]
    starts = []
    edges = np.flatnonzero(np.diff(problem, prepend=-1, append=-1)).tolist()
    for start, end in pairwise(edges):
        starts.append(start)
        if len(np.unique(config[start:end])) < end - start:
            seen: set[int] = set()
            for row in range(start, end):
                if config[row] in seen:
                    starts.append(row)
                    seen.clear()
                seen.add(config[row])
    firsts = rows.iloc[starts]
    sizes = [cells.numbers(firsts[name], table.decimal)[0].tolist() for name in CONV_FLAGS.values()]
    directions = map(canonical_direction, firsts["variant"].str.lower())
    runs: dict[Signature, list[np.ndarray]] = {}
    signatures = zip(directions, firsts["dtype"], *sizes, strict=True)
    for signature, (start, end) in zip(signatures, pairwise([*starts, len(rows)]), strict=True):
        runs.setdefault(signature, []).append(np.arange(start, end))
    return runs


def _match(entries: list[_TunedEntry], runs: list[pd.DataFrame]) -> list[int | None]:
    """Gives each run's group count: by the order of both files, or else by their winners."""
    if len({entry.groups for entry in entries}) == 1:
        return [entries[0].groups] * len(runs)
    if len(entries) == len(runs):
        return [entry.groups for entry in entries]
    winners = [run["kernel_name"].iloc[run["tflops"].fillna(-1).argmax()] for run in runs]
    # The database is appended to, where the old writer started its debug file afresh.
    if [entry.winner for entry in entries[-len(runs) :]] == winners:
        return [entry.groups for entry in entries[-len(runs) :]]
    options = [{entry.groups for entry in entries if entry.winner == winner} for winner in winners]
    return [min(each) if len(each) == 1 else None for each in options]


def _with_equal_columns(rows: pd.DataFrame, runs: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Groups runs by all their columns, as a signature leaves out the layout and the device."""
    found: dict[tuple[object, ...], list[np.ndarray]] = {}
    for run in runs:
        found.setdefault(tuple(rows.iloc[run[0]].drop(["kernel_name", "tflops"])), []).append(run)
    return list(found.values())


def _agree(runs: list[pd.DataFrame]) -> bool:
    speeds = pd.concat([run.set_index("kernel_name")["tflops"] for run in runs], axis=1)
    speeds = speeds.where(speeds > 0)
    spread = np.log(speeds.max(axis=1) / speeds.min(axis=1))[speeds.count(axis=1) > 1]
    return not spread.median() > _REPEAT_SPREAD


def _read_database(path: Path) -> dict[Signature, list[_TunedEntry]]:
    try:
        text = streams.read_text(path)
    except PipelineError as error:
        raise type(error)(f"the tuning database beside it {error}") from None
    tuned: dict[Signature, list[_TunedEntry]] = {}
    for line in text.split("\n"):
        if line.startswith("#") or not (entry := _ENTRY.search(line)):
            continue
        flags = {"g": "1", "F": "1"} | dict(re.findall(r"-(\w+) +(\w+)", entry["flags"]))
        if all(flags.get(flag, "").isdecimal() for flag in (*CONV_FLAGS, "g")):
            kind = (_DIRECTION_OF.get(flags["F"]), canonical_dtype(entry["dtype"] or "fp32"))
            signature = (*kind, *(float(flags[flag]) for flag in CONV_FLAGS))
            winner = entry["winner"].strip()
            tuned.setdefault(signature, []).append(_TunedEntry(int(flags["g"][:9]), winner))
    return tuned
