"""Merges the drops of one model key into its training set.

The rules apply in this order. Rules 3 to 6 are in `superseded`, and 9 and 11 in `speed_changes`.

1. Rows that say nothing of their kernel, such as unreadable ones, are left out.
2. Names with one identity are one kernel. A bare index is a kernel only within its toolchain.
3. Timings of edited source code, and bare indexes of an older toolchain, are dropped.
4. Each problem keeps the rows of its newest toolchain, and older wrong results that no check has
   cleared. What that toolchain slowed is taken to be slower on the other problems too.
5. An autotuned kernel keeps the problems with named keys or those without, whichever are more.
6. A kernel that failed throughout its newest sweep, or that a validation barred, fails everywhere.
7. A wrong result voids its pair's timings, until a later drop has checked that pair.
8. A failure voids its pair's timings in older drops.
9. After a lasting change in a pair's speed, its earlier timings no longer count.
10. The remaining repeats merge to their lower median. In `latency_ms`, the newest drop's re-timings
    outrank them.
11. Where a later drop shows a kernel slower on similar problems, its earlier times are raised.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import is_bare_index, parse_name
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.timings.faults import NOT_MEASURED, SILENT, WRONG_RESULT, kinds
from kernel_pipeline.timings.frames import first_rows, group_codes, problem_ids, typed_parameters
from kernel_pipeline.timings.measurements import DROP, Normalized, stack
from kernel_pipeline.timings.sidecar import Absent
from kernel_pipeline.timings.speed_changes import find_changes, passes_in, with_shifts
from kernel_pipeline.timings.superseded import current_rows, in_one_naming, void_broken_kernels
from kernel_pipeline.timings.training_set import NEARLY_ALL, DatasetInfo, Quality, TrainingSet

BARS_KERNEL = "is_barred_from_all"
"""An optional column: this failure voids all of its kernel's earlier timings."""
RESULT_COLUMNS = (
    "kernel_name",
    "latency_ms",
    "tflops",
    "is_valid",
    "error",
    "toolchain",
    "is_retiming",
    "verified",
)


class _MergedKernel(NamedTuple):
    number: int
    name: str
    parameters: dict[str, object]


class _Medians(NamedTuple):
    median: np.ndarray
    repeats: np.ndarray
    spread: np.ndarray
    deviation: np.ndarray


_KernelsByIdentity = dict[tuple[str, str], _MergedKernel]
"""The key is a kernel's identity and, for a bare index, its toolchain."""


def merge(
    key: ModelKey, device: Device, drops: Iterable[Normalized], *, estimates: bool = True
) -> TrainingSet:
    """Merges drops, which come oldest first. Only one is held in memory at a time.

    Without `estimates`, every time is one that was measured: none is raised for a slowdown.
    """
    problems = []
    measurements = []
    patterns = list[str]()
    kernels: _KernelsByIdentity = {}
    meanings: dict[int, Absent] = {}
    shortlists: list[int] = []
    spelling: dict[str, str] = {}
    as_gemm = None
    complete = only_winners = has_times = True
    declared_kernels = 0
    for position, drop in enumerate(drops):
        kind = kinds(drop.rows["error"])
        counts = ~kind.isin(SILENT)
        rows = drop.rows[counts]
        if rows.empty:
            continue
        codes = group_codes(rows, drop.problem_columns)
        fields = rows[drop.problem_columns].iloc[first_rows(codes)]
        if len({name.lower() for name in fields}) == fields.shape[1]:
            fields = fields.rename(columns=lambda name: spelling.setdefault(name.lower(), name))
        ids = problem_ids(fields, op_by_columns(key.op_type, list(fields)))
        problems.append((ids, fields.reset_index(drop=True)))
        numbers = _kernel_numbers(rows, drop, kernels)
        order = np.asarray(rows.get(DROP, np.full(len(rows), position)), np.int32)
        measured = _measurements(rows, kind[counts], ids[codes], numbers, order)
        measurements.append(measured.assign(unfinished=_is_unfinished(drop, kind)[counts]))
        has_times &= not (rows["is_valid"] & rows["latency_ms"].isna()).any()
        patterns += filter(None, [drop.kernel_pattern])
        if drop.as_gemm:
            as_gemm = drop.as_gemm
        if drop.absent == "unlikely":
            shortlists += np.unique(order).tolist()
        # A list of failures says nothing of what else applies.
        elif len(timed := np.unique(order[rows["is_valid"].to_numpy(bool)])):
            complete &= drop.lists_all_that_apply
            only_winners = only_winners and all(
                _lists_winners(codes[order == place], numbers[order == place]) for place in timed
            )
            meaning = drop.absent or ("unsupported" if drop.lists_all_that_apply else "untried")
            if meaning != "untried":
                meanings |= dict.fromkeys(timed.tolist(), meaning)
                declared_kernels = len(kernels)

    if not problems:
        return _empty(DatasetInfo(key=key, device=device))
    ids, first = np.unique(np.concatenate([ids for ids, _ in problems]), return_index=True)
    fields = stack([fields for _, fields in problems]).iloc[first]
    fields = fields.set_axis(pd.Index(ids, name="problem_id"))

    rows = stack(measurements)
    del measurements
    rows["problem"] = np.searchsorted(ids, rows["problem"]).astype(np.int32)
    quality = Quality(rows=len(rows))
    is_index = np.array([is_bare_index(kernel.name) for kernel in kernels.values()])
    rows, toolchains = current_rows(rows, len(ids), is_index, quality)
    if key.family == AUTOTUNE_FAMILY:
        rows = in_one_naming(rows, fields, quality)
    if quality.of_renumbered_kernels or quality.of_edited_sources or quality.of_other_fields:
        remaining, rows["problem"] = np.unique(rows["problem"], return_inverse=True)
        fields = fields.iloc[remaining].dropna(axis=1, how="all")
        toolchains = toolchains[remaining]
    fields = fields.fillna(op_by_columns(key.op_type, list(fields)).defaults)

    # A kernel that only an older toolchain has timed may no longer exist.
    has_rows = np.bincount(rows["kernel"], minlength=len(kernels)) > 0
    all_kernels = sorted(kernels.values(), key=lambda kernel: kernel.name)
    by_name = [kernel for kernel in all_kernels if has_rows[kernel.number]]
    quality.kernels_left_behind = [
        name for number, name, _ in all_kernels if not (has_rows[number] or is_index[number])
    ]
    names = pd.Index([kernel.name for kernel in by_name], name="kernel_name")
    records = [kernel.parameters for kernel in by_name]
    parameters = typed_parameters(pd.DataFrame(records, names, dtype=object))
    positions = np.zeros(len(kernels), np.int32)
    positions[[kernel.number for kernel in by_name]] = np.arange(len(names))
    rows["kernel"] = positions[rows["kernel"]]

    quality.broken_kernels = list(names[void_broken_kernels(rows, fields)])
    absent = _absent(rows, len(fields), meanings, shortlists)
    origins = pd.DataFrame({"toolchain": toolchains, "absent": absent})
    pairs = _merge_repeats(rows, len(names), quality, estimates=estimates)
    about = DatasetInfo(
        key=key,
        device=device,
        kernel_patterns=list(dict.fromkeys(reversed(patterns))),
        has_times=has_times,
        as_gemm=as_gemm,
        lists_all_that_apply=complete and bool(meanings),
        later_kernels=[
            name for number, name, _ in by_name if meanings and number >= declared_kernels
        ],
        has_only_winner_lists=only_winners,
        quality=quality,
    )
    data = TrainingSet(about, fields, parameters, pairs, origins)
    return with_shifts(data) if estimates else data


def _empty(about: DatasetInfo) -> TrainingSet:
    pairs = pd.DataFrame(dict.fromkeys(("problem", "kernel", "latency_ms"), np.empty(0, int)))
    origins = pd.DataFrame(columns=["toolchain", "absent"])
    return TrainingSet(about, pd.DataFrame(), pd.DataFrame(), pairs, origins)


def _lists_winners(problem: np.ndarray, kernel: np.ndarray) -> bool:
    counts = np.unique(problem, return_counts=True)[1]
    return bool((counts == 1).mean() >= NEARLY_ALL and np.ptp(kernel) > 0)


def _is_unfinished(drop: Normalized, kind: pd.Series) -> np.ndarray:
    """Masks the rows of each problem on which a kernel is listed, but was never measured."""
    is_open = (kind == NOT_MEASURED).to_numpy(bool)
    if not is_open.any():
        return is_open
    fields = [*drop.problem_columns, *({DROP} & {*drop.rows})]
    problem = group_codes(drop.rows, fields)
    pair = group_codes(drop.rows, [*fields, "kernel_name"])
    return np.isin(problem, problem[is_open & ~np.isin(pair, pair[~is_open])])


def _absent(
    rows: pd.DataFrame,
    count: int,
    meanings: dict[int, Absent],
    shortlists: list[int],
) -> np.ndarray:
    """Returns what a missing pair means on each problem, by the newest drop that declares it.

    The meaning is `unlikely` only where nothing but shortlists was timed.
    """
    absent = np.full(count, "untried", object)
    if shortlists:
        timed = rows[np.isfinite(rows["latency_ms"])]
        is_listed = timed["drop"].isin(shortlists)
        absent[np.setdiff1d(timed["problem"][is_listed], timed["problem"][~is_listed])] = "unlikely"
    declared = rows.loc[rows["drop"].isin(list(meanings)), ["problem", "drop", "unfinished"]]
    newest = declared.loc[declared.groupby("problem")["drop"].idxmax()]
    absent[newest["problem"]] = newest["drop"].map(meanings).mask(newest["unfinished"], "untried")
    return absent


def _kernel_numbers(
    rows: pd.DataFrame, drop: Normalized, kernels: _KernelsByIdentity
) -> np.ndarray:
    """Numbers each row's kernel. A kernel goes by the spelling that was seen last."""
    is_joined = DROP in rows and bool(rows[DROP].iloc[0] != rows[DROP].iloc[-1])
    codes = group_codes(rows, ["kernel_name", "toolchain", *drop.kernel_columns * is_joined])
    distinct = rows[["kernel_name", "toolchain", *drop.kernel_columns]].iloc[first_rows(codes)]
    records = distinct.astype(object).to_dict("records")
    visits = list(range(len(records)))
    if is_joined:  # once more, as each comes in the last drop that has it
        last_drop = rows[DROP].groupby(codes).transform("max")
        visits += pd.unique(codes[(rows[DROP] == last_drop).to_numpy()]).tolist()
    numbers = np.empty(len(records), np.int32)
    for code in visits:
        parameters = dict(records[code])
        name = parameters.pop("kernel_name")
        toolchain = parameters.pop("toolchain")
        build = toolchain if is_bare_index(name) and pd.notna(toolchain) else ""
        identity = (parse_name(name).identity, build)
        number, _, before = kernels.get(identity, _MergedKernel(len(kernels), "", {}))
        known = {part: value for part, value in parameters.items() if pd.notna(value)}
        kernels[identity] = _MergedKernel(number, name, before | known)
        numbers[code] = number
    return numbers[codes]


def _measurements(
    rows: pd.DataFrame, kind: pd.Series, ids: np.ndarray, kernel: np.ndarray, order: np.ndarray
) -> pd.DataFrame:
    latency = rows["latency_ms"].to_numpy()
    tflops = rows["tflops"].to_numpy()
    with np.errstate(divide="ignore"):
        # With TFLOPS but no time and no FLOP count, any fixed amount of work ranks kernels alike.
        latency = np.where(np.isnan(latency), 1 / tflops, latency)
    valid = rows["is_valid"].to_numpy(bool)
    retiming, checked = (
        rows[name].eq(True).fillna(False).to_numpy(bool) if name in rows else False
        for name in ("is_retiming", "verified")
    )
    columns = {
        "latency_ms": np.where(valid, latency, np.inf),
        "gflop": np.where(valid, latency * tflops, np.nan),
        "wrong": (kind == WRONG_RESULT).to_numpy(bool),
        "bars_kernel": rows[BARS_KERNEL].to_numpy(bool) if BARS_KERNEL in rows else False,
        "retiming": retiming,
        "checked": valid & checked,
        "toolchain": pd.Categorical(rows["toolchain"]),
        "drop": order,
    }
    return pd.DataFrame({"problem": ids, "kernel": kernel, **columns})


def _merge_repeats(
    rows: pd.DataFrame, kernel_count: int, quality: Quality, *, estimates: bool
) -> pd.DataFrame:
    """Returns the pairs, each with the median of its valid timings since its speed last changed.

    Disturbances only ever slow a kernel, so of two middle timings the faster is the one to believe.
    """
    keys, pair = np.unique(
        rows["problem"].to_numpy(np.int64) * kernel_count + rows["kernel"].to_numpy(),
        return_inverse=True,
    )
    latency = rows["latency_ms"].to_numpy()
    drop, wrong, retiming, checked = (
        rows[name].to_numpy() for name in ("drop", "wrong", "retiming", "checked")
    )
    last_wrong, last_checked = np.full((2, len(keys)), -1, np.int32)
    np.maximum.at(last_wrong, pair[wrong], drop[wrong])
    clears = checked & ~retiming & np.isfinite(latency)
    np.maximum.at(last_checked, pair[clears], drop[clears])
    # Only a check in a later drop clears a wrong result. Within one drop, the fault comes and goes.
    is_wrong = (last_wrong >= 0) & (last_checked <= last_wrong)
    void = np.isfinite(latency) & (is_wrong[pair] | (drop <= last_wrong[pair]))
    counts = np.isfinite(latency) & ~void
    quality.voided_by_wrong_result = int(void.sum())
    # Within one drop a timing outranks a failed try. Between drops the newer one does, and a
    # re-timing is newer than the rest of its drop.
    failed = ~np.isfinite(latency)
    last_failure = np.full(len(keys), -1, np.int32)
    np.maximum.at(last_failure, pair[failed], (drop + retiming)[failed])
    outdated = counts & (drop < last_failure[pair])
    counts &= ~outdated
    if outdated.any():
        quality.voided_by_failure = len(np.setdiff1d(pair[outdated], pair[counts]))

    problem, kernel = (part.astype(np.int32) for part in np.divmod(keys, kernel_count))
    fastest = np.full(len(keys), np.inf, np.float32)
    np.minimum.at(fastest, pair[counts], latency[counts].astype(np.float32))
    slowdown: np.ndarray | float = 1.0
    if len(keys) < len(rows) and (night := passes_in(drop, pair, problem[pair])).any():
        visits = _visits(pair, night, latency, counts & ~retiming)
        since, slowdown = find_changes(visits, problem, kernel)
        outdated = counts & (night < since[pair])
        counts &= ~outdated
        quality.changed_pairs = len(np.unique(pair[outdated]))
    if "slowdown" in rows:
        by_toolchain = np.ones(len(keys))
        by_toolchain[pair[counts]] = rows["slowdown"].to_numpy()[counts]
        slowdown = np.maximum(slowdown, by_toolchain)
    slowdown = slowdown if estimates else 1.0
    quality.estimated_pairs = int(np.count_nonzero(np.greater(slowdown, 1)))

    label, repeats, spread, deviation = _lower_medians(pair, latency, counts & ~retiming, len(keys))
    last_retiming = np.full(len(keys), -1, np.int32)
    np.maximum.at(last_retiming, pair[retiming], drop[retiming])
    is_newest = retiming & (drop == last_retiming[pair])
    retimed = _lower_medians(pair, latency, counts & is_newest, len(keys)).median
    if (repeated := spread[repeats > 1]).size:
        quality.repeated_pairs = repeated.size
        quantiles = np.quantile(repeated, [0.5, 0.95]).tolist()
        quality.repeat_spread_median, quality.repeat_spread_p95 = quantiles
    gflop = np.full(len(keys), np.nan)
    newest_drop = np.zeros(len(keys), np.int32)
    gflop[pair[counts]] = rows["gflop"].to_numpy()[counts]
    np.maximum.at(newest_drop, pair, drop)
    return pd.DataFrame(
        {
            "problem": problem,
            "kernel": kernel,
            "latency_ms": np.where(np.isfinite(retimed), retimed, label) * slowdown,
            "label_ms": np.where(np.isfinite(label), label, retimed) * slowdown,
            "retimed": np.isfinite(retimed),
            "fastest_ms": fastest,
            "estimated": np.greater(slowdown, 1),
            "gflop": gflop,
            "repeats": repeats.astype(np.int32),
            "spread": spread.astype(np.float32),
            "deviation": deviation.astype(np.float32),
            "drop": newest_drop,
            "wrong": is_wrong,
            "checked": np.bincount(pair[counts & checked], minlength=len(keys)) > 0,
        },
        copy=False,
    )


def _visits(
    pair: np.ndarray, night: np.ndarray, latency: np.ndarray, chosen: np.ndarray
) -> pd.DataFrame:
    """Merges the chosen rows within each pass."""
    width = np.int64(night.max() + 1)
    keys, visit = np.unique(pair[chosen] * width + night[chosen], return_inverse=True)
    middle, repeats, *_ = _lower_medians(
        visit, latency[chosen], np.ones(len(visit), bool), len(keys)
    )
    columns = {"pair": keys // width, "night": keys % width, "repeats": repeats}
    return pd.DataFrame(columns | {"log_ms": np.log(middle)})


def _lower_medians(
    pair: np.ndarray, latency: np.ndarray, chosen: np.ndarray, size: int
) -> _Medians:
    """Returns each pair's lower median of its chosen rows, their count and their scatter."""
    from scipy.special import ndtri

    pair = pair[chosen]
    latency = latency[chosen]
    counts = np.bincount(pair, minlength=size)
    ordered = latency[np.lexsort((latency, pair))]
    has = counts > 0
    end = np.cumsum(counts)[has]
    start = end - counts[has]
    middle = np.full(size, np.inf)
    spread, deviation = np.zeros((2, size))
    middle[has] = ordered[(start + end - 1) // 2]
    spread[has] = (ordered[end - 1] - ordered[start]) / middle[has]
    if (is_repeated := counts > 1).any():
        # From the quartiles, by Blom's positions of a normal sample, so that a spike has no say.
        count, end = counts[is_repeated], np.cumsum(counts)[is_repeated]
        outside = (count - 1) // 4
        width = ordered[end - 1 - outside] - ordered[end - count + outside]
        normal_width = 2 * ndtri((count - outside - 0.375) / (count + 0.25))
        deviation[is_repeated] = width / middle[is_repeated] / normal_width
    return _Medians(middle, counts, spread, deviation)
