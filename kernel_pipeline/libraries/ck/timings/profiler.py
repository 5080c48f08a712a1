"""ckProfiler's console output, for GEMMs, batched GEMMs and grouped convolutions."""

import re
from collections import Counter
from collections.abc import Iterator
from math import isclose, prod

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import BenchmarkReader, ColumnRoles
from kernel_pipeline.libraries.ck.timings.profiler_runs import (
    INCORRECT,
    PERF,
    LoggedTensor,
    ProfilerRun,
    ProfilerTrial,
    complaint_lines,
    runs_in,
)
from kernel_pipeline.runtime.dtypes import canonical_dtype, element_bytes
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import CONV, CONV_AXES, GEMM
from kernel_pipeline.timings.faults import UNREADABLE, refuse_loose_complaints
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_REFUSAL = re.compile(r"> does not support this problem$|\[Not supported\] GroupedConv")
_USUAL_SPLITS = (1, 2, 4, 8, 16, 19, 32, 38)
_FIELDS = (*GEMM.fields, *CONV.fields, "stride_a", "stride_b", "stride_c", "right_pads")
Records = dict[int, dict[str, str]]
"""Each row's cells, by line number."""
Fields = dict[str, int | str]
# What the command's first two numbers stand for.
_USUAL_TYPES = ("fp32", "fp16", "bf16", "int8")
_MIXED_TYPES = (*_USUAL_TYPES, "fp8_fp16", "fp16_fp8", "fp16_as_fp8", "fp8")
_GEMM_TYPES = {
    **dict.fromkeys(("gemm_universal", "gemm_universal_streamk", "gemm_splitk"), _MIXED_TYPES),
    "gemm_universal_reduce": (*_USUAL_TYPES, "fp8_fp16", "bf16_int8", "fp16_as_fp8"),
}
_PLAIN_GEMM = re.compile(r"(batched_)?gemm(_universal)?(_(splitk|streamk|reduce|batched))?")
# The last has its weights' channels first too.
_LAYOUTS = ("gnhwc", "nhwgc", "ngchw", "ngchw_gkcyx")
_CONVOLUTIONS = {
    "grouped_conv_fwd": (
        "forward",
        (*_USUAL_TYPES, "fp8", "bf8", "fp8_bf8", "bf8_fp8", "tf32"),
        _LAYOUTS,
    ),
    "grouped_conv_bwd_data": ("bwd_data", (*_USUAL_TYPES[:3], "tf32"), _LAYOUTS),
    "grouped_conv_bwd_weight": (
        "bwd_weight",
        ("fp32", "fp16", "bf16_fp32", "fp16_as_fp8", "int8", "bf16", "tf32"),
        ("gnchw", *_LAYOUTS),
    ),
}
_CONVOLUTIONS |= {f"{op}_tile": codes for op, codes in _CONVOLUTIONS.items()}
_SIX_DIGITS = 1e-4  # what two rounded figures can be off by, with room


def recognises(head: str, sidecar: Sidecar) -> bool:
    lines = (
        line.strip()
        for line in head.replace("\u00a0", " ").split("\n")
        if "Perf" in line or "support" in line
    )
    marks = (PERF.search(line) or _REFUSAL.search(line) for line in lines)
    return benchmark_formats.leaves_roles_to_reader(sidecar) and any(marks)


def read(request: ReadRequest) -> list[RawTable]:
    text = streams.read_text(request.path)
    runs = runs_in(text)
    loose = set(complaint_lines(text))
    splits = sorted({trial.split for run in runs for trial in run.trials})
    by_op: dict[str, Records] = {}
    lost: Records = {}
    unchecked: list[int] = []
    dtype = ""
    for run in runs:
        try:
            problem = {name: str(value) for name, value in _problem_of(run, dtype).items()}
        except ValueError as cause:
            lost |= {trial.line: _unreadable(trial.line, f": {cause}") for trial in run.trials}
            continue
        dtype = problem["dtype"]
        strays = _strays(run)
        loose -= {line for line, trial_line in run.blamed.items() if trial_line not in strays}
        if not _was_checked(run):
            unchecked += [trial.line for trial in run.tried]
        if not dtype and not request.sidecar.dtype:
            request.warn("the log does not give the type of every problem: pass --dtype")
        records = by_op.setdefault(problem["op_type"], {})
        records |= {line: problem | record for line, record in _records(run, splits)}
    if not by_op and lost:
        raise PipelineError(next(iter(lost.values()))["error"].removeprefix(f"{UNREADABLE}: "))
    refuse_loose_complaints(
        loose,
        "log both streams together, with 2>&1, one run at a time, and keep every line. If you know"
        " the runs that they are of, take those runs and these lines out",
    )
    # A wrong kernel can win too, and the complaint would be among the missing lines.
    if winners := [run.lone_winner.line for run in runs if run.lone_winner]:
        unchecked += winners
        request.warn(
            f"the log is incomplete: the winner on line {some_of(winners)} stands only in its"
            " summary. It is kept, but its rivals may be missing too"
        )
    tables: list[RawTable] = []
    for records in by_op.values():
        ordered = dict(sorted((records | ({} if tables else lost)).items()))
        block = benchmark_formats.block_of(list(ordered.values()), list(ordered), {})
        if "ms" in block.cells:
            roles = ColumnRoles("ckprofiler", "ms", "ms", _FIELDS)
            tables.append(benchmark_formats.interpret_by_roles(block, request, roles))
            tables[-1].has_check |= np.isin(block.lines, unchecked)
    return tables


def _records(run: ProfilerRun, splits_in_file: list[int]) -> Iterator[tuple[int, dict[str, str]]]:
    wrong, strays = set(run.blamed.values()), _strays(run)
    for trial in (*run.trials, *_refusals(run, splits_in_file)):
        error = INCORRECT if trial.line in wrong else trial.error
        if trial.line in strays:
            error = (
                f"{UNREADABLE}: line {trial.line} is of another problem than the next `Best Perf`"
            )
        yield trial.line, {"kernel_name": _name(trial), "ms": trial.ms, "error": error}
    for line in run.damaged:
        yield line, _unreadable(line, " is cut off, or other output runs through it")


def _strays(run: ProfilerRun) -> set[int]:
    """Finds the lines of a run that crashed, which in a filtered log open the next run."""
    sizes = [run.summary.get(name, "") for name in "MNK"]
    if run.tensors or not all(size.isdigit() for size in sizes):
        return set()
    gflop = 2 * prod(map(int, sizes)) / 1e9
    others = {t.line for t in run.tried if not isclose(t.total(t.tflops), gflop, rel_tol=1e-3)}
    return others if len(others) < len(run.trials) else set()


def _refusals(run: ProfilerRun, splits_in_file: list[int]) -> Iterator[ProfilerTrial]:
    """Yields each refusal with a split that has no timing, since its line names none."""
    tries = Counter(trial.name for trial in (*run.trials, *run.refused))
    in_run = sorted({trial.split for trial in run.trials})
    guesses = (in_run, splits_in_file, _USUAL_SPLITS if run.checks_first else (1,))
    tried = next(
        (splits for splits in guesses if len(splits) >= max(tries.values(), default=0)), in_run
    )
    seen = {(trial.name, trial.split) for trial in run.trials}
    for trial in run.refused:
        if untimed := [split for split in tried if (trial.name, split) not in seen]:
            seen.add((trial.name, untimed[0]))
            yield trial._replace(split=untimed[0])


def _name(trial: ProfilerTrial) -> str:
    return trial.name if trial.split == 1 else f"{trial.name}|KBatch={trial.split}"


def _unreadable(line: int, cause: str) -> dict[str, str]:
    return {"error": f"{UNREADABLE}: line {line}{cause}"}


def _problem_of(run: ProfilerRun, dtype_before: str) -> Fields:
    """Returns a run's fields and key, which no single line of the log has in full.

    Raises ValueError with what the log lacks.
    """
    is_convolution = "weight" in run.tensors or run.op in _CONVOLUTIONS
    return _convolution(run) if is_convolution else _gemm(run, dtype_before)


def _was_checked(run: ProfilerRun) -> bool:
    """Whether outputs may have been checked. An echoed command can rule that out."""
    if run.op in _CONVOLUTIONS:
        # Four switches come before the sizes, and the first is `verify`.
        switches = run.arguments[: _start_of_sizes(run)]
        return switches[-4:-3] != [0]
    return not (_PLAIN_GEMM.fullmatch(run.op) and run.arguments[2:3] == [0])


def _gemm(run: ProfilerRun, dtype_before: str) -> Fields:
    a, b, c, e = (run.tensors.get(name) for name in "abce")
    c = c or e
    summary = run.summary
    if a and b and c and len({len(part) for tensor in (a, b, c) for part in tensor}) == 1:
        *batch, m, k = [1, *a.lengths]
        n = b.lengths[-1]
        layout = "".join(
            _order(*tensor) for tensor in zip((a, b, c), "ABC", [summary] * 3, strict=True)
        )
        strides = [max(tensor.strides[-2:]) for tensor in (a, b, c)]
    elif all(summary.get(name, "").isdigit() for name in "MNK") and "BLayout" in summary:
        batch = [1]
        m, n, k = (int(summary[name]) for name in "MNK")
        layout = "".join(summary.get(f"{name}Layout", "r")[0].lower() for name in "ABC")
        strides = [int(s) if (s := summary.get(f"Stride{x}", "")).isdigit() else 0 for x in "ABC"]
    else:
        raise ValueError("no line before or after it gives the problem")
    fields: Fields = {"m": m, "n": n, "k": k, "layout": layout, "op_type": "gemm_universal"}
    # A fused op does other work on the same sizes.
    if run.op and not _PLAIN_GEMM.fullmatch(run.op):
        fields["variant"] = run.op
    elif any(name.startswith("d") for name in run.tensors):
        fields["variant"] = "fused"
    if len(batch) > 1:
        fields |= {"batch_count": batch[-1], "op_type": "batched_gemm"}
    shapes = ((m, k), (k, n), (m, n))
    for name, order, shape, stride in zip("abc", layout, shapes, strides, strict=True):
        if stride > shape[order == "r"]:
            fields[f"stride_{name}"] = stride
    elements = [batch[-1] * rows * columns for rows, columns in shapes]
    return fields | {"dtype": _gemm_type(run, elements, dtype_before)}


def _order(tensor: LoggedTensor, name: str, summary: dict[str, str]) -> str:
    if word := summary.get(f"{name}Layout"):
        return word[0].lower()
    outer, inner = tensor.strides[-2:]
    is_row_major = inner == 1 and (outer > 1 or tensor.lengths[-1] == 1)
    return "r" if is_row_major else "c"


def _gemm_type(run: ProfilerRun, elements: list[int], before: str) -> str:
    """Returns the inputs' type. The log names only C's, but its GB/s imply the inputs' sizes."""
    codes = _GEMM_TYPES.get(run.op, _USUAL_TYPES if _PLAIN_GEMM.fullmatch(run.op) else ())
    if run.arguments and 0 <= run.arguments[0] < len(codes):
        return codes[run.arguments[0]]
    out = canonical_dtype(run.summary.get("datatype", ""))
    if size := element_bytes(out):
        sizes = {out: (size, size, size), "fp8": (1, 1, size), f"fp8_{out}": (1, size, size)}
        sizes |= {f"{out}_fp8": (size, 1, size), f"{out}_int4": (size, 0.5, size)}
    else:  # a run that was cut off, or a profiler that names no type
        sizes = {"fp32": (4, 4, 4)}
        if size := element_bytes(before):
            sizes = {before: (size, size, size)} | sizes
    moved = sum(trial.total(trial.gb_s) * 1e6 for trial in run.trials[-1:])
    fitting = [
        dtype
        for dtype, operand_sizes in sizes.items()
        if abs(sum(x * y for x, y in zip(operand_sizes, elements, strict=True)) - moved)
        < _SIX_DIGITS * moved
    ]
    return before if before in fitting else [*fitting, out][0]


def _start_of_sizes(run: ProfilerRun) -> int:
    """Finds a convolution's sizes among its arguments. Releases differ in what comes before."""
    arguments = run.arguments
    if not {"input", "weight"} <= run.tensors.keys():
        # Newer forward ops take an index type too. The sizes are five numbers, and six an axis.
        return 7 if "_fwd" in run.op and len(arguments) % 6 == 0 else 6
    groups, k, c, *taps = run.tensors["weight"].lengths
    _, batch, _, *image = run.tensors["input"].lengths
    sizes = [len(taps), groups, batch, k, c, *taps, *image]
    starts = (at for at in range(2, len(arguments)) if arguments[at : at + len(sizes)] == sizes)
    return next(starts, len(arguments))


def _convolution(run: ProfilerRun) -> Fields:
    if run.op not in _CONVOLUTIONS:
        raise ValueError(
            "ckProfiler prints no convolution's strides and pads, so the log needs each command"
            " (grouped_conv_fwd, _bwd_data, _bwd_weight or their _tile forms) before its output,"
            " as `set -x` writes it"
        )
    variant, dtypes, layouts = _CONVOLUTIONS[run.op]
    arguments = run.arguments
    count, *sizes = arguments[_start_of_sizes(run) :] or [0]
    if not 0 < count <= 3 or len(sizes) < 4 + 6 * count:
        raise ValueError("the command before it does not give the sizes of its tensors")
    groups, batch, k, c, *rest = sizes
    by_axis = (rest[i * count : (i + 1) * count] for i in range(6))
    taps, image, strides, dilations, left, right = by_axis
    fields: Fields = {"N": batch, "G": groups, "C": groups * c, "K": groups * k}
    fields |= {"Hi": 1, "Y": 1, "op_type": "grouped_conv", "variant": variant}
    for place, (size, tap, axis) in enumerate(CONV_AXES[-count:]):
        fields |= {size: image[place], tap: taps[place], f"stride_{axis}": strides[place]}
        fields |= {f"dilation_{axis}": dilations[place], f"pad_{axis}": left[place]}
    if left != right:
        fields["right_pads"] = "x".join(map(str, right))
    for part, words, code in (("dtype", dtypes, arguments[0]), ("layout", layouts, arguments[1])):
        if not 0 <= code < len(words):
            raise ValueError(f"its command has {part} code {code}, which is not known")
        fields[part] = words[code]
    return fields


OUTPUT = BenchmarkReader("ckProfiler output", recognises, read)
