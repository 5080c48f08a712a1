"""hipBLASLt's override file: the library's revision, and then a header before every row."""

import re
from collections.abc import Mapping, Sequence

from kernel_pipeline.data.predicted import predicted_text
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.export.picks.blas import BlasCall, calls_of, solution_index
from kernel_pipeline.export.picks.ranking import Ranked, Tally
from kernel_pipeline.export.picks.target import Like, check_build, device_of, like_of
from kernel_pipeline.ingest.formats.hipblaslt import BUILD, VERSION_LINE
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops.dtypes import blas_dtype
from kernel_pipeline.runtime.values import Value

OWN_KERNELS = "hipBLASLt's own solutions, by their index, with the family hipblaslt"
_KEY = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type"
# Older loaders take only rows of just these 37 columns. Newer ones go by the names.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c"
    ",ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD"
    ",activation_type,bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us"
    ",solution_index,gcnArchName,CUs"
)
_USUAL = {"alpha": "1", "activation_type": "none", "bias_type": "f32_r"}
_TYPES = {"fp64": "f64", "fp32": "f32", "fp16": "f16", "fp8": "f8", "int8": "i8", "int32": "i32"}
# A loader may hold these against the solution, and we cannot be sure of them.
_NAMES = ("kernel_name", "solution_name")


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return bool(solution_index(key, kernel, parameters))  # the loader skips index 0


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    device = device_of(exporters)
    like = like_of(exporters)
    revision = _revision(exporters, like)
    tally.refusal = check_build(exporters, revision, BUILD.strip())
    header, sample = _columns(like) if like else (_HEADER.split(","), {})
    if like and "gcnArchName" in sample:
        like.check_arch(sample["gcnArchName"], device)
    usual = _USUAL | {"gcnArchName": device.arch, "CUs": str(device.num_cus)}
    usual |= {name: sample[name] for name in ("gcnArchName", "CUs") if name in sample}
    type_words = list(dict.fromkeys(re.findall(r"\b\w+_r\b", like.text))) if like else []
    rows: dict[tuple[object, ...], str] = {}
    # The key has no bias, and a solution that takes one also runs without.
    for call in sorted(calls_of(exporters, tally, is_own), key=lambda call: not call.has_bias):
        if call.pick is None:
            tally.leave_out(
                call.wanted.place, "no solution was timed with its bias, scales or types"
            )
            continue
        row = usual | _row(call, call.pick, device.arch, type_words)
        if (key := tuple(row[name] for name in _KEY.split(","))) not in rows:
            rows[key] = ",".join(str(row.get(name, 0)) for name in header)
            tally.written.append(call.wanted)
    blocks = (f"    {','.join(header)}\n    {row}\n" for row in rows.values())
    return tally.export(f"Git Version: {revision}\n{''.join(blocks)}")


def _revision(exporters: Sequence[Exporter], like: Like | None) -> str:
    if like:
        if line := VERSION_LINE.search(like.text):
            return line[1]
        raise like.fault("it has no line `Git Version: …`, as hipblaslt-bench writes one")
    if match := re.fullmatch(rf"{BUILD}([\w.+-]+)", exporters[0].version.newest_toolchain or ""):
        return match[1]
    raise PipelineError(
        "hipBLASLt ignores a file that does not name its git revision, and the timings give none:"
        " pass a tuning file or a log of the target's hipblaslt-bench as --like"
    )


def _columns(like: Like) -> tuple[list[str], dict[str, str]]:
    """Gives the header of the target's tuning file with its first row, or else the usual header."""
    rows = like.rows
    for header, values in zip(rows, [*rows[1:], []], strict=True):
        if {*_KEY.split(",")} <= {*header} and {"solution_index", "soulution_index"} & {*header}:
            sample = dict(zip(header, values, strict=False))
            return [name for name in header if name not in _NAMES], sample
    arch = re.search(r"gfx[0-9a-f]+[\w:+-]*", like.text)
    return _HEADER.split(","), {"gcnArchName": arch[0]} if arch else {}


def _row(call: BlasCall, pick: Ranked, arch: str, type_words: list[str]) -> dict[str, object]:
    def spelt(name: str, dtype: str) -> str:
        """Prefers the call's own word for a type, then the target's."""
        if re.fullmatch(r"\w+_r", own := call.details.get(name, "")):
            return own
        fnuz = "_fnuz" * (dtype in ("fp8", "bf8") and arch == "gfx942")
        known = (word for word in type_words if blas_dtype(word) == dtype)
        return next(known, f"{_TYPES.get(dtype, dtype)}{fnuz}_r")

    a, b, out = call.types
    lda, ldb, ldc = call.leading
    usual = {"int8": "i32_r", "fp64": "f64_r"}.get(
        a, call.wanted.fields.get("compute_type", "f32_r")
    )
    compute = call.details.get("compute_type", "").removeprefix("c_")
    key = call.wanted.exporter.selector.features.key
    index = solution_index(key, pick.kernel, pick.parameters)
    return {
        **dict(zip(("transA", "transB"), call.transposes, strict=True)),
        **{"batch_count": call.batch, "m": call.m, "n": call.n, "k": call.k},
        **{"lda": lda, "ldb": ldb, "ldc": ldc, "ldd": ldc},
        "stride_a": lda * (call.k if call.transposes[0] == "N" else call.m),
        "stride_b": ldb * (call.n if call.transposes[1] == "N" else call.k),
        **dict.fromkeys(("stride_c", "stride_d"), ldc * call.n),
        **{
            f"{x}_type": spelt(f"{x}_type", t)
            for x, t in zip("abcd", (a, b, out, out), strict=True)
        },
        "compute_type": compute if re.fullmatch(r"\w+_r", compute) else usual,
        "bias_vector": int(call.has_bias),
        "hipblaslt-Gflops": f"{2 * call.batch * call.m * call.n * call.k / pick.ms / 1e6:.6g}",
        "us": predicted_text(pick.ms * 1e3),
        **dict.fromkeys(("solution_index", "soulution_index"), index),
    }
