"""rocMLIR's tuning database, in the three fields that every release of its runner reads."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.picks import (
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    has_only_lines,
    ranked_problems,
)
from kernel_pipeline.libraries.rocmlir.timings import (
    ATTENTION_FIELDS,
    CONV_DIRECTIONS,
    CONV_FLAGS,
    USUAL_LAYOUTS,
)
from kernel_pipeline.libraries.target_build import TargetFile, device_of, like_of
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.runtime.column_names import letters
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.rocmlir import parse_perf_config
from kernel_pipeline.runtime.values import Value, value_text

_TYPES = {"fp32": "f32", "fp16": "f16", "int8": "i8", "int32": "i32"}
_CONVOLUTIONS = {"fp32": "conv", "bf16": "convbfp16"}
_GEMM = "-t f16 -out_datatype f16 -transA false -transB false -g 1 -m 1 -n 1 -k 1"
_IN_FULL = {short: full for full, short in USUAL_LAYOUTS.items()}
# The flag that tells an op's test vector; the first match wins.
_OP_FLAGS = {
    "-transQ": "attention",
    "-F": "grouped_conv",
    "-f": "conv_gemm",
    "-transC": "gemm_gemm",
    "-transA": "gemm_universal",
}
# What a release that has no such flag computes. Any other is off.
_IMPLIED = {"splitkv": 1, "numheadsq": 1, "numheadskv": 1}
_OPTIONAL = re.compile(rf"trans\w+|withattn\w+|causal|returnlse|sliding\w+|{'|'.join(_IMPLIED)}")
_MARKER = "# Written by kernel-pipeline"
_ROW = r"[^\t]+\t[^\t]+\t(\w+:)?(v[0-9]+:)?[0-9,-]+"
_FLAG = re.compile(r"(-[\w-]+) ([^\s-]\S*)")


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return parse_perf_config(_perf_config(kernel, parameters)) is not None


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    device = device_of(request)
    arch = device.arch
    samples: dict[str, str] = {}
    if like := like_of(request):
        arch, samples = _read(like)
        like.check_arch(arch, device)
    else:
        tally.warnings.append(
            f"the runner looks picks up by the whole target, such as {arch}:sramecc+:xnack-, and"
            f" this file says {arch}: pass a tuning database that the target wrote as --like"
        )
    users_file = _users_file(like, arch) if like and request.into else UsersFile()
    rows: dict[str, str] = {}
    add = partial(_add, rows, users_file, tally)
    for problem in ranked_problems(request, tally, can_name, None if users_file else 1):
        kind = problem.kind
        is_gemm = "m" in problem.fields and len(kind.layout) == 3
        sample = samples.get(kind.op_type, _GEMM if is_gemm else "")
        if not (kind.dtype and kind.layout):
            tally.leave_out(problem.place, "its type or layout is not known")
        elif kind.op_type == "grouped_conv":
            add(_convolution(problem, samples.get(kind.op_type, "")), problem)
        elif not sample or kind.op_type == "conv_gemm":
            tally.leave_out(problem.place, f"--like has no test vector of {kind.op_type} to follow")
        elif lacked := _lacked_flag(sample, known := _flag_values(problem)):
            # Its row would have the key of another problem.
            tally.leave_out(problem.place, f"the target's test vectors have no flag for {lacked}")
        else:
            add(_in_the_form_of(sample, known, tally), problem)
    text = users_file.with_rows({v: f"{arch}\t{v}\t{pick}" for v, pick in rows.items()}, tally)
    return tally.export(text if users_file else f"{_MARKER}\n{text}")


def is_replaceable(path: Path, _content: str) -> bool:
    """Also looks at the rows, since a tuner may have appended some that end in their TFLOPS."""
    return streams.head(path).startswith(_MARKER) and has_only_lines(path, f"{_MARKER}|{_ROW}")


def _perf_config(kernel: str, parameters: Mapping[str, Value]) -> str:
    return str(parameters.get("perf_config", kernel))


def _add(
    rows: dict[str, str], users_file: UsersFile, tally: Tally, vector: str, problem: RankedProblem
) -> None:
    if not vector.isprintable():
        raise PipelineError(f"{problem.place}{vector!r} is no test vector")
    if vector not in rows and not users_file.keeps(vector, problem, _spelt, tally):
        rows[vector] = _spelt(problem.ranked[0])
        tally.written.append(problem)


def _spelt(pick: RankedKernel) -> str:
    return "".join(_perf_config(pick.kernel, pick.parameters).split())


def _users_file(file: TargetFile, arch: str) -> UsersFile:
    """Only in an export is a row with no TFLOPS known to be ours."""
    entries = []
    for line in file.lines:
        cells = line.strip().split("\t")
        at = next((place for place, cell in enumerate(cells[:-1]) if " -" in cell), 0)
        key = cells[at] if at and cells[0] == arch else None
        ms = math.inf if file.text.startswith(_MARKER) and len(cells) == 3 else math.nan
        entries.append(Entry(line, key, cells[at + 1] if at else "", ms))
    return UsersFile(entries, last_counts=True)


def _read(like: TargetFile) -> tuple[str, dict[str, str]]:
    """Returns the target's full arch string, and a test vector for each op."""
    rows = [line.strip().split("\t") for line in like.text.split("\n")]
    rows = [row for row in rows if len(row) >= 3 and re.search(r"^[^#]*gfx[0-9]", row[0])]
    if not rows:
        raise like.error("it has no line of an arch, a test vector and a PerfConfig, between tabs")
    samples: dict[str, str] = {}
    for vector in (cell for row in rows for cell in row if " -" in cell):
        op_type = next((op for flag, op in _OP_FLAGS.items() if flag in vector.split()), "")
        if "-scaledGemm" not in vector:
            samples.setdefault(op_type, vector)
    return rows[0][0], samples


def _flag_values(problem: RankedProblem) -> dict[str, Value | None]:
    """Returns the problem by the `letters` of rocMLIR's flags."""
    kind, fields = problem.kind, problem.fields
    known = {letters(name): value for name, value in fields.items()}
    known |= {
        letters(flag): fields[name] for flag, name in ATTENTION_FIELDS.items() if name in fields
    }
    known.setdefault("g", fields.get("batch_count", 1))
    known["gemmo"] = known.get("o", known.get("gemmo"))
    out = str(fields.get("out_dtype", kind.dtype))
    known |= {"t": _TYPES.get(kind.dtype, kind.dtype), "outdatatype": _TYPES.get(out, out)}
    operands = {"attention": "qkvo", "gemm_gemm": "abco"}.get(kind.op_type, "abo")
    known |= {f"trans{x}": order == "c" for x, order in zip(operands, kind.layout, strict=False)}
    return known


def _lacked_flag(sample: str, known: Mapping[str, Value | None]) -> str:
    flags = {letters(flag) for flag, _ in _FLAG.findall(sample)}
    optional = (name for name in known if _OPTIONAL.fullmatch(name) and name not in flags)
    return next((name for name in optional if known[name] != _IMPLIED.get(name, 0)), "")


def _in_the_form_of(sample: str, known: Mapping[str, Value | None], tally: Tally) -> str:
    """Fills in the flags of a sample. They differ between releases, and must match as text."""

    def fill(flag: re.Match[str]) -> str:
        name = letters(flag[1])
        implied = _IMPLIED.get(name, 0) if _OPTIONAL.fullmatch(name) else None
        if (value := known.get(name, implied)) is None:
            tally.warnings.append(f"the model does not know {flag[1]}, so it is copied from --like")
            return flag[0]
        text = str(bool(value)).lower() if flag[2] in ("true", "false") else value_text(value)
        return f"{flag[1]} {text}"

    return _FLAG.sub(fill, sample) + " -scaledGemm" * bool(known.get("scaledgemm"))


def _convolution(problem: RankedProblem, sample: str) -> str:
    kind, fields = problem.kind, problem.fields
    layouts = _IN_FULL.get(kind.layout, kind.layout).upper().split("-")
    if len(layouts) != 3 or kind.variant not in CONV_DIRECTIONS:
        raise PipelineError(f"{problem.place}rocMLIR has no test vector for {kind}")
    # Older releases write NCHW, and newer ones NGC01.
    if not re.search(r"-I [NCHW]{4}\b", sample):
        with_groups = (
            t if "G" in t else t.replace(x, f"G{x}") for t, x in zip(layouts, "CKK", strict=True)
        )
        layouts = [text.translate(str.maketrans("HW", "01")) for text in with_groups]
    image, weights, out = layouts
    sizes = " ".join(f"-{flag} {fields[name]}" for flag, name in CONV_FLAGS.items())
    return (
        f"{_CONVOLUTIONS.get(kind.dtype, f'conv{kind.dtype}')}"
        f" -F {CONV_DIRECTIONS[kind.variant]}"
        f" -f {weights.replace('K', 'N')} -I {image} -O {out.replace('K', 'C')} {sizes}"
        f" -m conv -g {fields['G']} -t 1"
    )
