"""Reads the GEMMs that `torch.compile` timed under max-autotune, from Inductor's reports."""

import re
from collections import defaultdict
from functools import lru_cache

from kernel_pipeline.common import streams
from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import ColumnRoles
from kernel_pipeline.libraries.pytorch.inductor_log import TITLE, Report, reports_in
from kernel_pipeline.libraries.pytorch.workload import paddings
from kernel_pipeline.problems.workload import layout_of_strides
from kernel_pipeline.runtime.dtypes import canonical_dtype, pair_type
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

# The place of A among an op's inputs. B follows it, and what is added comes before.
_GEMMS = {"mm": 0, "int_mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}
_FIELDS = ("m", "n", "k", "batch_count", "reads_c", "lda_pad", "ldb_pad")
_ATEN = ("mm", "_int_mm", "bmm", "addmm", "bias_addmm", "baddbmm")
_SETTING = re.compile(r"(\w+)='?([\w.]+)'?")
_SETTINGS = re.compile(rf"{_SETTING.pattern}(,? +{_SETTING.pattern})*")
# Inductor works these out from the problem and the device, so they tell no kernels apart.
_DERIVED = {"EVEN_K", "ACC_TYPE", "ALLOW_TF32", "A_ROW_MAJOR", "B_ROW_MAJOR", "NUM_SMS", "TMA_SIZE"}
# Only some releases print these.
_USUAL = {"USE_FAST_ACCUM": "False", "B_PROLOGUE_CAST_TYPE": "None"}
_USUAL |= {"num_consumer_groups": "0", "num_buffers_warp_spec": "0"}
_SYMBOLIC = -1  # a stride such as 64*s0, which is taken as dense


class _LeftOut(Exception):
    """A report cannot be read. The message follows "3 reports"."""


def recognises(head: str, sidecar: Sidecar) -> bool:
    return benchmark_formats.leaves_roles_to_reader(sidecar) and bool(TITLE.search(head))


def read(request: ReadRequest) -> list[RawTable]:
    records: dict[int, dict[str, str]] = {}
    left_out: dict[str, list[int]] = defaultdict(list)
    for report in reports_in(streams.numbered_lines(request.path)):
        try:
            records |= _records(report, request.sidecar)
        except _LeftOut as cause:
            left_out[str(cause)].append(report[0].number)
    benchmark_formats.report_left_out(request, "report", left_out, is_all=not records)
    if not request.sidecar.layout and not all("layout" in record for record in records.values()):
        request.warn(
            "this PyTorch prints no strides, so GEMMs of all layouts share one model. If they have"
            " one layout, give it with --layout; a linear layer's is rcr"
        )
    lines = sorted(records)
    block = benchmark_formats.block_of([records[line] for line in lines], lines, {})
    roles = ColumnRoles("inductor", "ms", "ms", _FIELDS)
    table = benchmark_formats.interpret_by_roles(block, request, roles)
    table.absent = "slow"  # a report lists only the fastest ten
    return [table]


def _records(report: Report, sidecar: Sidecar) -> dict[int, dict[str, str]]:
    """Returns a row for each choice, by its line."""
    if not report.is_clear:
        raise _LeftOut("cut off, or mixed with another process's lines: log each rank on its own")
    problem = _problem(report)
    for part, given in (("dtype", sidecar.dtype), ("layout", sidecar.layout)):
        if given and problem.get(part) not in (None, canonical_dtype(given)):
            raise _LeftOut(f"whose {part} is {problem[part]}, and not the {given} that was given")
    records = {
        number: {
            **problem,
            "kernel_name": _kernel_name(choice["name"], choice["description"]),
            "ms": choice["ms"],
        }
        for number, kind, choice in report
        if kind == "C"
    }
    if "dtype" not in problem and not sidecar.dtype:
        raise _LeftOut(
            "with no dtypes, as an older PyTorch prints them: give the type with --dtype"
        )
    return records


def _problem(report: Report) -> dict[str, str]:
    title = report.of_kind("T")[0]
    op = title["op"]
    if op not in _GEMMS:
        raise _LeftOut(f"of {op}, an op that is not read")
    a = _GEMMS[op]
    try:
        dims = [[*map(int, sizes.split("x"))] for sizes in title["sizes"].split(",")]
        (*batch, m, k), (*also_batch, also_k, n) = dims[a:]
        if (batch, k) != (also_batch, also_k) or len(batch) != op.endswith("bmm"):
            raise ValueError
        problem = {"variant": "" if op == "mm" else op, "m": str(m), "n": str(n), "k": str(k)}
        problem["batch_count"] = str(batch[0] if batch else 1)
        for strides in report.of_kind("S")[:1]:
            problem |= _storage(dims, _strides(strides["text"]), a)
        for dtypes in report.of_kind("D")[:1]:
            first, second = map(canonical_dtype, dtypes["text"].split(",")[a:])
            problem["dtype"] = pair_type(first, second)
    except ValueError:
        raise _LeftOut(f"whose operands are not those of {op}") from None
    allows_tf32 = any("ALLOW_TF32=True" in choice["description"] for choice in report.of_kind("C"))
    if allows_tf32 and problem.get("dtype") == "fp32":
        problem["dtype"] = "tf32"
    return problem


def _strides(text: str) -> list[list[int]]:
    while (flat := re.sub(r"\([^()]*\)", "s", text)) != text:  # Max(1, s0) has a comma of its own
        text = flat
    return [
        [int(stride) if stride.strip().isdecimal() else _SYMBOLIC for stride in tensor.split(",")]
        for tensor in re.findall(r"\[([^\[\]]*)\]", text)
    ]


def _storage(dims: list[list[int]], strides: list[list[int]], a: int) -> dict[str, str]:
    if [*map(len, dims)] != [*map(len, strides)]:
        raise ValueError
    for sizes, steps in zip(dims[a:], strides[a:], strict=True):
        if 1 not in (*sizes[-2:], *steps[-2:]):
            raise _LeftOut("with an operand that has no contiguous axis")
    fields = {"layout": layout_of_strides(*strides[a:]), **paddings(dims[a:], strides[a:])}
    # A bias is expanded to the output's size, with a stride of 0.
    if a and len(dims[0]) > 1 and dims[0][-2] > 1 and all(strides[0][-2:]):
        fields["reads_c"] = "on"
    return fields


def _kernel_name(choice: str, description: str) -> str:
    """Names a choice by its template and settings. The number in its own name is a counter."""
    if choice in _ATEN:
        return choice
    template = re.sub(r"(_[0-9]+_split)?_[0-9]+$", "", choice)
    if template.startswith("contiguous_"):
        return template
    if description.startswith("cutlass"):  # its own name is a hash of the code for this problem
        template, _, description = description.partition(" ")
    elif not template.startswith(("triton_", "decompose_k_")):
        raise _LeftOut(f"with a choice of no known kind, {template}")
    if not description:
        raise _LeftOut("whose kernels have only a number, as an older PyTorch prints them")
    if template.startswith("triton_") and "num_warps=" not in description:
        raise _LeftOut("with a kernel's settings cut off")
    return template + _settings(description)


@lru_cache(maxsize=4096)
def _settings(description: str) -> str:
    if not _SETTINGS.fullmatch(description):
        raise _LeftOut("with a kernel's settings in no known form")
    return "".join(
        f"|{name}={value}"
        for name, value in sorted(_SETTING.findall(description))
        if name not in _DERIVED and value != _USUAL.get(name)
    )
