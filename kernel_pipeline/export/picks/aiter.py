"""AITER's tuned GEMM tables. A row also serves the smaller M that are rounded up to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernel_pipeline.common.text import counted, csv_lines
from kernel_pipeline.data.predicted import predicted_text
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.export.picks.ranking import Ranked, Tally, Wanted, wanted_of
from kernel_pipeline.export.picks.target import Like, like_of
from kernel_pipeline.ingest.cells import TRUE
from kernel_pipeline.ingest.formats.aiter import SWITCHES, scaling_in
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.library import split_settings
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.values import Value, value_text

OWN_KERNELS = "AITER's own GEMM kernels, with their kernelId or solidx"
_KEY = ("gfx", "cu_num", "B", "M", "N", "K", "q_dtype_w", "dtype", "outdtype", *SWITCHES)
_QUANTISED = "kernelId,splitK,us,kernelName,tflops,bw,errRatio"
_PLAIN = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,kernelName"
    ",err_ratio,tflops,bw"
)
_TORCH = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
_RUNNERS_UP = 32
Row = dict[str, object]


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return OPS.get(key.op_type) is GEMM and bool({"kernelId", "solidx"} & parameters.keys())


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    like = like_of(exporters)
    header = _header(exporters, like)
    by_key: dict[tuple[str, ...], Wanted] = {}
    # One table holds kernels for several kinds of call, so the best of a kind may rank far down.
    is_mixed = "solidx" in header
    suited = {each.selector.key: _kernels_by_call(each) for each in exporters if is_mixed}
    for wanted in wanted_of(exporters, tally, is_own, None if is_mixed else _RUNNERS_UP):
        row = _problem(wanted)
        ranked = wanted.ranked
        if is_mixed:
            names = suited[wanted.exporter.selector.key].get(_call(row, wanted.kind.dtype), set())
            ranked = [pick for pick in ranked if pick.kernel in names][:_RUNNERS_UP]
        if ranked:
            by_key.setdefault(_key(row, header), replace(wanted, ranked=ranked))
        else:
            tally.leave_out(
                wanted.place, "no kernel was timed with its bias, scales, shuffle and output"
            )
    rows = []
    for wanted in by_key.values():
        if pick := _pick(wanted, _served(wanted, by_key, header)):
            rows.append(_problem(wanted) | _kernel(wanted, pick))
            tally.written.append(replace(wanted, ranked=[pick]))
        else:
            tally.leave_out(
                wanted.place, "no kernel also runs the smaller M that its row would serve"
            )
    if any(row["libtype"] == "hipblaslt" for row in rows):
        tally.warnings.append("its hipblaslt rows hold only for the hipBLASLt build that was timed")
    if like:
        _compare(rows, like, header, tally)
    cells = ([row.get(name, "") for name in header] for row in rows)
    return tally.export(csv_lines([header, *cells], guarded=False))


def _header(exporters: Sequence[Exporter], like: Like | None) -> list[str]:
    usual = {_usual_header(each) for each in exporters}
    if len(usual) > 1:
        raise PipelineError("these models are of different tables of AITER: name one with --model")
    header = usual.pop().split(",")
    if like is None:
        return header
    needed = {"splitK", "kernelName"} | {*_KEY[1:], "kernelId", "solidx"} & {*header}
    variant = exporters[0].selector.features.key.variant
    is_other = variant and "blockscale" in like.text and scaling_in(like.text) != variant
    if not is_other and (own := next((row for row in like.rows if needed <= {*row}), None)):
        return own
    raise like.fault(f"it is no tuned table of these kernels, which has {','.join(header)}")


def _usual_header(exporter: Exporter) -> str:
    key = exporter.selector.features.key
    parameters = exporter.selector.model.kernels.columns
    if "solidx" in parameters:
        return _PLAIN
    is_batched = key.op_type == "batched_gemm"
    has_libtype = "libtype" in parameters
    is_typed = key.variant == "bpreshuffle" or not (key.variant or has_libtype or is_batched)
    middle = "q_dtype_w," * (is_typed and key.dtype != "fp4") + "libtype," * has_libtype
    return f"gfx,cu_num,{'B,' * is_batched}M,N,K,{middle}{_QUANTISED}"


def _problem(wanted: Wanted) -> Row:
    device, fields = wanted.exporter.selector.features.device, wanted.fields

    def torch_type(dtype: str) -> str:
        name = _TORCH.get(dtype, dtype) + "uz" * (dtype == "fp8" and device.arch == "gfx942")
        return f"torch.{name}"

    def said(name: str) -> str:
        return wanted.given(name) or value_text(fields.get(name, ""))

    dtype = wanted.kind.dtype or "fp8"
    return {
        "gfx": device.arch,
        "cu_num": device.num_cus,
        "B": fields["batch_count"],
        **{name.upper(): fields[name] for name in "mnk"},
        **dict.fromkeys(("q_dtype_w", "dtype"), torch_type(dtype)),
        "outdtype": torch_type(canonical_dtype(said("outdtype")) or dtype),
        **{name: said(name).lower() in TRUE for name in SWITCHES},
    }


def _call(row: Mapping[str, object], dtype: str) -> tuple[object, ...]:
    """Gives what a kernel is built for. On weights that it does not expect, its result is wrong."""
    out = canonical_dtype(str(row.get("outdtype", dtype)))
    return out, *(value_text(row.get(name, "")).lower() in TRUE for name in SWITCHES)


def _kernels_by_call(exporter: Exporter) -> dict[tuple[object, ...], set[str]]:
    data = exporter.data
    dtype = data.about.key.dtype or "fp8"
    calls = [_call(plain_fields(row), dtype) for row in data.problems.to_dict("records")]
    found: dict[tuple[object, ...], set[str]] = {}
    names = data.kernels.index[data.kernel[data.works]]
    for problem, name in zip(data.problem[data.works].tolist(), names, strict=True):
        found.setdefault(calls[problem], set()).add(name)
    return found


def _key(row: Mapping[str, object], header: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(row.get(name)) for name in _KEY if name in header)


def _lookups(m: int, n: int) -> tuple[int, int, int]:
    """Gives the M that AITER looks for, in order."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, -(-m // step) * step, 8192 if m > 8192 and n > 4096 else 1 << (m - 1).bit_length()


def _served(wanted: Wanted, keys: Mapping[tuple[str, ...], object], header: list[str]) -> list[int]:
    """Lists other M that this row answers: the two ends, and all that the model has measured."""
    row = _problem(wanted)
    m, n, k = (wanted.fields[name] for name in "mnk")
    data = wanted.exporter.data.problems
    measured = data["m"][(data["n"] == n) & (data["k"] == k)].astype(int).tolist()
    ends = [1, m // 2 + 1, *(m - step + 1 for step in (16, 32, 64, 128)), m - 1]

    def found(asked: int) -> int | None:
        hits = (each for each in _lookups(asked, n) if _key(row | {"M": each}, header) in keys)
        return next(hits, None)

    return [each for each in {*ends, *measured} - {m} if each > 0 and found(each) == m]


def _pick(wanted: Wanted, served: list[int]) -> Ranked | None:
    if not served:
        return wanted.ranked[0]
    exporter = wanted.exporter
    fields = take(exporter.options.problems, [wanted.row] * len(served))
    candidates = exporter.candidates.only(sorted(pick.kernel for pick in wanted.ranked))
    log_ms = exporter.selector.grid(fields | {"m": np.array(served, float)}, candidates).log_ms
    runs = dict(zip(candidates.names, np.isfinite(log_ms).all(axis=0), strict=True))
    return next((pick for pick in wanted.ranked if runs[pick.kernel]), None)


def _kernel(wanted: Wanted, pick: Ranked) -> Row:
    given = pick.parameters
    index = given.get("kernelId", given.get("solidx"))
    # A kernel with no name of its own goes by its index here.
    name = split_settings(pick.kernel)[0].removeprefix(f"{index}|")
    return {
        "libtype": given.get("libtype", given.get("backend", "ck")),
        **dict.fromkeys(("kernelId", "solidx"), index),
        "splitK": given.get("splitK", 0),
        "kernelName": "" if name == str(index) else name,
        "us": predicted_text(pick.ms * 1e3),
        "tflops": round(GEMM.flops(wanted.fields) / pick.ms / 1e9, 2),
    }


def _compare(rows: list[Row], like: Like, header: list[str], tally: Tally) -> None:
    """Holds the rows against the target's own table: its kernels' numbers, and its keys."""
    theirs = [dict(zip(header, cells, strict=False)) for cells in like.rows if cells != header]
    # Only CK's kernels are compiled in by their number.
    ids = {r.get("kernelName"): r.get("kernelId") for r in theirs if r.get("libtype", "ck") == "ck"}
    names = {index: name for name, index in ids.items() if name and index}
    for row in (row for row in rows if row["libtype"] == "ck" and row["kernelName"]):
        name, index = str(row["kernelName"]), str(row["kernelId"])
        if (ids.get(name) or index) != index or names.get(index, name) != name:
            raise like.fault(
                f"it is of another build: there, kernelId {index} is not {name}. Time the kernels"
                " again on the target's build"
            )
    if both := len({_key(row, header) for row in rows} & {_key(row, header) for row in theirs}):
        tally.warnings.append(
            f"{like.path} also has {counted(both, 'key')} of this file: never list both in one"
            " AITER_CONFIG variable, since AITER would rewrite them and stop"
        )
