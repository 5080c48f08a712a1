"""hipBLASLt's override file: the library's revision, and then a header before every row."""

import re
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.hipblaslt.calls import BlasCall, calls_of, solution_index
from kernel_pipeline.libraries.hipblaslt.timings import BUILD, VERSION_LINE
from kernel_pipeline.libraries.picks import (
    PicksRequest,
    RankedKernel,
    Tally,
    holds_only_predictions,
)
from kernel_pipeline.libraries.target_build import TargetFile, check_build, device_of, like_of
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.problems.problem_set import count_in
from kernel_pipeline.runtime.dtypes import blas_dtype
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.hipblaslt import default_values
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.timings.predicted_time_marker import is_guess, predicted_text

_KEY = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type"
# Older loaders take only rows of just these 37 columns. Newer ones go by the names.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c"
    ",ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD"
    ",activation_type,bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us"
    ",solution_index,gcnArchName,CUs"
)
_TYPES = {"fp64": "f64", "fp32": "f32", "fp16": "f16", "fp8": "f8", "fp4": "f4"}
_TYPES |= {"int8": "i8", "int32": "i32"}
_SCALE_MODES = {"scalar": "1", "vector": "2"}
# The loader's test takes scales in the plain order and pre-swizzled ones for the same.
_UNCHECKED_SCALES = re.compile("block|mode1001")
# A loader may hold these against the solution, and we cannot be sure of them.
_NAMES = ("kernel_name", "solution_name")


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return bool(solution_index(key, kernel, parameters))  # the loader skips index 0


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    device = device_of(request)
    like = like_of(request)
    revision = _revision(request, like)
    tally.refusal = check_build(request.models, revision, BUILD.strip())
    header, sample = _columns(like) if like else (_HEADER.split(","), {})
    if like and "gcnArchName" in sample:
        like.check_arch(sample["gcnArchName"], device)
    usual = {"alpha": "1", "gcnArchName": device.arch, "CUs": str(device.num_cus)}
    usual |= {name: sample[name] for name in ("gcnArchName", "CUs") if name in sample}
    words = type_words(like, device.arch)
    users_file = _users_file(like) if like and request.into else UsersFile()
    kernels: dict[tuple[object, ...], list[str]] = {}
    blocks: dict[Hashable, str] = {}
    calls = calls_of(request, tally, can_name)
    # Calls of several kinds may share a key. The loader takes its first row that supports the
    # call, and some releases try only the first, so the most costly call leads.
    for call in sorted(calls, key=lambda call: -call.cost_with(call.problem.ranked[0])):
        row = usual | row_of(call, words)
        if "grouped_gemm" in call.fields:
            tally.leave_out(call.problem.place, "a grouped GEMM does not use the file")
        elif _UNCHECKED_SCALES.search(call.fields.get("scales", "")):
            tally.leave_out(call.problem.place, "the loader cannot tell the order of block scales")
        elif not users_file.keeps(_identity(row), call.problem, partial(_index, call), tally):
            earlier = kernels.setdefault(tuple(row[name] for name in _KEY.split(",")), [])
            picks = {pick.kernel: pick for pick in call.problem.ranked}
            pick = next((picks[name] for name in earlier if name in picks), call.problem.ranked[0])
            row |= _pick_cells(call, pick)
            if pick.kernel not in earlier:
                earlier.append(pick.kernel)
                values = ",".join(str(row.get(name, 0)) for name in header)
                place = len(blocks) if _identity(row) in blocks else _identity(row)
                blocks[place] = f"    {','.join(header)}\n    {values}"
            tally.written.append(call.served_by(pick))
    opening = "" if users_file else f"Git Version: {revision}\n"
    return tally.export(opening + users_file.with_rows(blocks, tally))


def _identity(row: Mapping[str, object]) -> tuple[str, ...]:
    """Returns a row's key, with what tells the calls of one key apart."""
    plain: dict[str, object] = {"activation_type": "none", "d_type": row["c_type"]}
    plain |= dict.fromkeys(("bias_vector", "scaleA", "scaleB", "scaleC", "scaleD", "amaxD"), 0)
    cells, names = {**plain, **row}, (*_KEY.split(","), *plain)
    return tuple(
        blas_dtype(str(cells[name])) if name.endswith("_type") else str(cells[name]).lower()
        for name in names
    )


def _index(call: BlasCall, pick: RankedKernel) -> str:
    return str(
        solution_index(call.problem.model.selector.features.key, pick.kernel, pick.parameters)
    )


def _users_file(file: TargetFile) -> UsersFile:
    """Reads the file as the loader does: a line with `transA`, and then its values."""
    lines = file.lines
    if not lines[0].strip().startswith("Git Version"):
        raise file.error("it does not open with `Git Version: …`, and so is no override file")
    entries = []
    remaining = iter(lines)
    for line in remaining:
        if "transA" not in line or (values := next(remaining, None)) is None:
            entries.append(Entry(line))
            continue
        row = dict(
            zip(*([cell.strip() for cell in t.split(",")] for t in (line, values)), strict=False)
        )
        index = row.get("solution_index") or row.get("soulution_index")
        key = _identity(row) if index and row.keys() >= {*_KEY.split(",")} else None
        is_predicted = is_guess(row.get("us", ""))
        ms = count_in(row.get("us", "")) / 1e3
        entries.append(Entry(f"{line}\n{values}", key, index or "", ms, is_predicted))
    return UsersFile(entries)


def is_replaceable(path: Path, _content: str) -> bool:
    return holds_only_predictions(path, "hipblaslt")


def _revision(request: PicksRequest, like: TargetFile | None) -> str:
    if like:
        if line := VERSION_LINE.search(like.text):
            return line[1]
        raise like.error("it has no line `Git Version: …`, as hipblaslt-bench writes one")
    if match := re.fullmatch(rf"{BUILD}([\w.+-]+)", request.models[0].toolchain):
        return match[1]
    raise PipelineError(
        "hipBLASLt ignores a file that does not name its git revision, and the timings give none:"
        " pass a tuning file or a log of the target's hipblaslt-bench as --like"
    )


def _columns(like: TargetFile) -> tuple[list[str], dict[str, str]]:
    """Returns the header and first row of the target's tuning file, or else the usual header."""
    rows = like.rows
    for header, values in zip(rows, [*rows[1:], []], strict=True):
        if {*_KEY.split(",")} <= {*header} and {"solution_index", "soulution_index"} & {*header}:
            sample = dict(zip(header, values, strict=False))
            # A row of the tuning cache counts only with a name, but the cache reads usual rows too.
            is_cache = "schema_version" in header
            names = _HEADER.split(",") if is_cache else header
            return [name for name in names if name not in _NAMES], sample
    arch = re.search(r"gfx[0-9a-f]+[\w:+-]*", like.text)
    return _HEADER.split(","), {"gcnArchName": arch[0]} if arch else {}


def type_words(like: TargetFile | None, arch: str) -> Callable[[str], str]:
    """Returns how the target spells types. A call log will not show it: that calls FNUZ `f8_r`.

    So did the builds that had no other 8-bit float, whose tables then show it.
    """
    fnuz = {"fp8": "f8_fnuz_r", "bf8": "bf8_fnuz_r"} if arch.startswith("gfx94") else {}
    cells = {cell for row in (like.rows if like else ()) for cell in row}
    shown = sorted((cell for cell in cells if re.fullmatch(r"\w+_r", cell)), key=len)
    words = fnuz | {blas_dtype(word): word for word in shown}

    def spelt(dtype: str) -> str:
        suffix = "" if dtype.endswith("_c") else "_r"
        return words.get(dtype, _TYPES.get(dtype, dtype) + suffix)

    return spelt


def row_of(call: BlasCall, spelt: Callable[[str], str]) -> dict[str, object]:
    a, b, out = call.types
    fields = default_values(call.problem.kind.dtype) | call.fields
    lda, ldb, ldd = call.leading
    types = {"a": a, "b": b, "c": fields.get("c_dtype", out), "d": out}
    types |= {name: fields.get(f"{name}_type", "fp32") for name in ("bias", "aux")}
    switches = {"bias_vector": "bias", "amaxD": "amax_d", "beta": "reads_c"}
    switches |= {"scaleC": "scale_cd", "scaleD": "scale_cd"}
    switches |= {name: name for name in ("swizzle_a", "swizzle_b")}
    scales = fields["scales"]
    return {
        **dict(zip(("transA", "transB"), call.transposes, strict=True)),
        **{"batch_count": call.batch, "m": call.m, "n": call.n, "k": call.k},
        **{"lda": lda, "ldb": ldb, "ldc": ldd, "ldd": ldd},
        "stride_a": lda * (call.k if call.transposes[0] == "N" else call.m),
        "stride_b": ldb * (call.n if call.transposes[1] == "N" else call.k),
        **dict.fromkeys(("stride_c", "stride_d"), ldd * call.n),
        **{f"{name}_type": spelt(dtype) for name, dtype in types.items()},
        "compute_type": fields["compute_type"],
        **dict.fromkeys(("scaleA", "scaleB"), _SCALE_MODES.get(scales, "0")),
        **{
            f"scale{x}": mode
            for x, mode in zip("AB", re.findall("[0-9]+", scales) * 2, strict=False)
        },
        **{column: int(name in fields) for column, name in switches.items()},
        "activation_type": fields.get("activation", "none"),
    }


def _pick_cells(call: BlasCall, pick: RankedKernel) -> dict[str, object]:
    index = _index(call, pick)
    (pick,) = call.served_by(pick).with_measured_times().ranked
    return {
        "hipblaslt-Gflops": f"{2 * call.batch * call.m * call.n * call.k / pick.ms / 1e6:.6g}",
        "us": predicted_text(pick.ms * 1e3, was_timed=call.problem.was_timed(pick.kernel)),
        **dict.fromkeys(("solution_index", "soulution_index"), index),
    }
