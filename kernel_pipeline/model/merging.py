"""Merges the drops of one model key into its training set."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from kernel_pipeline.hardware.devices import Device
from kernel_pipeline.ingest.faults import SILENT, WRONG_RESULT, kinds
from kernel_pipeline.ingest.kernel_fields import typed_parameters
from kernel_pipeline.ingest.table import Normalized, stack
from kernel_pipeline.kernels.key import ModelKey
from kernel_pipeline.kernels.names import parse_name
from kernel_pipeline.model.training_set import About, Quality, TrainingSet
from kernel_pipeline.ops import shape_for
from kernel_pipeline.ops.problems import first_rows, group_codes, problem_ids

RESULT_COLUMNS = (
    "kernel_name",
    "latency_ms",
    "tflops",
    "is_valid",
    "error",
    "toolchain",
    "is_retiming",
)


def merge(key: ModelKey, device: Device, drops: Iterable[Normalized]) -> TrainingSet:
    """`drops` come oldest first, and only one of them is held in memory at a time."""
    problems, measurements, patterns = [], [], list[str]()
    kernels: dict[str, tuple[int, str, dict[str, object]]] = {}
    spelling: dict[str, str] = {}
    complete = True
    for order, drop in enumerate(drops):
        rows = drop.rows.assign(kind=kinds(drop.rows["error"]))
        rows = rows[~rows["kind"].isin(SILENT)]
        if rows.empty:
            continue
        codes = group_codes(rows, drop.problem_columns)
        fields = rows[drop.problem_columns].iloc[first_rows(codes)]
        if len({name.lower() for name in fields}) == fields.shape[1]:
            fields = fields.rename(columns=lambda name: spelling.setdefault(name.lower(), name))
        ids = problem_ids(fields, shape_for(key.op_type, list(fields)))
        problems.append((ids, fields.reset_index(drop=True)))
        measurements.append(
            _measurements(rows, ids[codes], _kernel_numbers(rows, drop, kernels), order)
        )
        patterns += filter(None, [drop.kernel_pattern])
        complete &= drop.lists_all_that_apply

    if not problems:
        return _empty(About(key=key, device=device))
    ids, first = np.unique(np.concatenate([ids for ids, _ in problems]), return_index=True)
    fields = (
        stack([fields for _, fields in problems])
        .iloc[first]
        .set_axis(pd.Index(ids, name="problem_id"))
    )
    fields = fields.fillna(shape_for(key.op_type, list(fields)).defaults)
    by_name = sorted(kernels.values(), key=lambda kernel: kernel[1])
    names = pd.Index([name for _, name, _ in by_name], name="kernel_name")
    parameters = typed_parameters(pd.DataFrame([p for _, _, p in by_name], names, dtype=object))

    rows = stack(measurements)
    del measurements
    rows["problem"] = np.searchsorted(ids, rows["problem"]).astype(np.int32)
    rows["kernel"] = np.argsort([number for number, _, _ in by_name]).astype(np.int32)[
        rows["kernel"]
    ]
    quality = Quality(rows=len(rows))
    pairs = _merge_repeats(_newest_toolchain(rows, quality), len(names), quality)
    about = About(
        key=key,
        device=device,
        kernel_patterns=list(dict.fromkeys(reversed(patterns))),
        lists_all_that_apply=complete,
        quality=quality,
    )
    return TrainingSet(about, fields, parameters, pairs)


def _empty(about: About) -> TrainingSet:
    pairs = pd.DataFrame(dict.fromkeys(("problem", "kernel", "latency_ms"), np.empty(0, int)))
    return TrainingSet(about, pd.DataFrame(), pd.DataFrame(), pairs)


def oldest_first(toolchains: Sequence[str]) -> list[str]:
    """Given in the order of their first drops. Versions of one tool go by their numbers instead."""
    tool = {name: re.sub(r"[^a-z]", "", re.split(r"[0-9]", name.lower())[0]) for name in toolchains}
    ordered = list(toolchains)
    for each in set(tool.values()):
        # A commit hash has no order, so it needs a dotted number, or a number alone.
        versions = {
            name: [int(part) for part in re.findall(r"[0-9]+", name)]
            for name in toolchains
            if tool[name] == each and re.search(r"[0-9]\.[0-9]|^[^0-9]*[0-9]+$", name)
        }
        places = [place for place, name in enumerate(toolchains) if name in versions]
        for place, name in zip(places, sorted(versions, key=versions.__getitem__), strict=True):
            ordered[place] = name
    return ordered


def _kernel_numbers(
    rows: pd.DataFrame, drop: Normalized, kernels: dict[str, tuple[int, str, dict[str, object]]]
) -> np.ndarray:
    """Number each row's kernel. A kernel goes by the spelling that was seen last."""
    codes = group_codes(rows, ["kernel_name"])
    distinct = rows[["kernel_name", *drop.kernel_columns]].iloc[first_rows(codes)]
    numbers = []
    for parameters in distinct.astype(object).to_dict("records"):
        name = parameters.pop("kernel_name")
        identity = parse_name(name).identity
        number, _, before = kernels.get(identity, (len(kernels), "", {}))
        known = {part: value for part, value in parameters.items() if pd.notna(value)}
        kernels[identity] = (number, name, before | known)
        numbers.append(number)
    return np.array(numbers, np.int32)[codes]


def _measurements(
    rows: pd.DataFrame, ids: np.ndarray, kernel: np.ndarray, order: int
) -> pd.DataFrame:
    latency, tflops = rows["latency_ms"].to_numpy(), rows["tflops"].to_numpy()
    with np.errstate(divide="ignore"):
        # With TFLOPS but no time and no FLOP count, any fixed amount of work ranks kernels alike.
        latency = np.where(np.isnan(latency), 1 / tflops, latency)
    valid = rows["is_valid"].to_numpy(bool)
    retiming = rows["is_retiming"].fillna(False).to_numpy(bool) if "is_retiming" in rows else False
    columns = {
        "latency_ms": np.where(valid, latency, np.inf),
        "gflop": np.where(valid, latency * tflops, np.nan),
        "wrong": (rows["kind"] == WRONG_RESULT).to_numpy(bool),
        "retiming": retiming,
        "toolchain": pd.Categorical(rows["toolchain"]),
        "drop": np.int32(order),
    }
    return pd.DataFrame({"problem": ids, "kernel": kernel, **columns})


def _newest_toolchain(rows: pd.DataFrame, quality: Quality) -> pd.DataFrame:
    """For each problem, the rows of its newest toolchain. An unknown toolchain is the oldest."""
    codes, names = pd.factorize(rows.pop("toolchain"))
    order = oldest_first(list(names))
    age = np.array([*(order.index(name) for name in names), -1], np.int32)[codes]
    newest = np.full(rows["problem"].max() + 1, -1, np.int32)
    np.maximum.at(newest, rows["problem"].to_numpy(), age)
    current = age == newest[rows["problem"]]
    quality.replaced_by_newer_toolchain = int((~current).sum())
    quality.replaced_drops = np.flatnonzero(np.bincount(rows["drop"], current) == 0).tolist()
    return rows if current.all() else rows[current]


def _merge_repeats(rows: pd.DataFrame, kernel_count: int, quality: Quality) -> pd.DataFrame:
    """The median of a pair's valid timings; of an even number, the faster middle one.

    Disturbances only ever slow a kernel, so of two timings the faster is the one to believe.
    """
    keys, pair = np.unique(
        rows["problem"].to_numpy(np.int64) * kernel_count + rows["kernel"].to_numpy(),
        return_inverse=True,
    )
    latency, position = rows["latency_ms"].to_numpy(), np.arange(len(rows))
    wrong, retiming = rows["wrong"].to_numpy(bool), rows["retiming"].to_numpy(bool)
    last_wrong = np.full(len(keys), -1)
    np.maximum.at(last_wrong, pair[wrong], position[wrong])
    # Re-timings are never checked, so they cannot clear a kernel that gave wrong numbers.
    void = np.isfinite(latency) & (
        (position < last_wrong[pair]) | (retiming & (last_wrong[pair] >= 0))
    )
    counts = np.isfinite(latency) & ~void
    quality.voided_by_wrong_result = int(void.sum())

    label, repeats, spread = _middles(pair, latency, counts & ~retiming, len(keys))
    retimed = _middles(pair, latency, counts & retiming, len(keys))[0]
    if (repeated := spread[repeats > 1]).size:
        quality.repeated_pairs = repeated.size
        quality.repeat_spread_median, quality.repeat_spread_p95 = np.quantile(
            repeated, [0.5, 0.95]
        ).tolist()
    gflop, newest_drop = np.full(len(keys), np.nan), np.zeros(len(keys), np.int32)
    gflop[pair[counts]] = rows["gflop"].to_numpy()[counts]
    np.maximum.at(newest_drop, pair, rows["drop"].to_numpy())
    return pd.DataFrame(
        {
            "problem": (keys // kernel_count).astype(np.int32),
            "kernel": (keys % kernel_count).astype(np.int32),
            "latency_ms": np.where(np.isfinite(retimed), retimed, label),
            "label_ms": np.where(np.isfinite(label), label, retimed),
            "gflop": gflop,
            "repeats": repeats.astype(np.int32),
            "spread": spread.astype(np.float32),
            "drop": newest_drop,
        },
        copy=False,
    )


def _middles(
    pair: np.ndarray, latency: np.ndarray, chosen: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair: the lower median of its chosen rows, their count, and range over median."""
    pair, latency = pair[chosen], latency[chosen]
    counts = np.bincount(pair, minlength=size)
    ordered = latency[np.lexsort((latency, pair))]
    has = counts > 0
    end = np.cumsum(counts)[has]
    start = end - counts[has]
    middle, spread = np.full(size, np.inf), np.zeros(size)
    middle[has] = ordered[(start + end - 1) // 2]
    spread[has] = (ordered[end - 1] - ordered[start]) / middle[has]
    return middle, counts, spread
