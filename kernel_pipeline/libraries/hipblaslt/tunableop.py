"""The results file of PyTorch's TunableOp: the build's validators, and a kernel for each call."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.hipblaslt.calls import BlasCall, calls_of, solution_index
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    RankedKernel,
    Tally,
    has_only_lines,
)
from kernel_pipeline.libraries.target_build import check_build, device_of, like_of
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.problems.problem_set import count_in
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.base import as_count
from kernel_pipeline.runtime.names.hipblaslt import BINDING_FIELDS
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.values import Value

_NAME = re.compile(r"Default|Gemm_(?P<library>Hipblaslt|Rocblas|Cublaslt)_[\w-]+")
_LIBRARIES = {"Hipblaslt": "hipBLASLt", "Rocblas": "rocBLAS", "Cublaslt": "cuBLASLt"}
_TYPES = {"fp64": "double", "fp32": "float", "fp16": "Half", "bf16": "BFloat16"}
_TAKES_ACTIVATION = re.compile(r"_H?A_?[SHI]?_.*MT[0-9]")
_LINE = r"Validator,.*|\w+TunableOp_\w+,\w+,[\w-]+"
_WORKSPACE_BYTES = 32 * 2**20  # the least that PyTorch gives hipBLASLt by default


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    is_named = OPS.get(key.op_type) is GEMM and _NAME.fullmatch(kernel)
    return bool(is_named) or solution_index(key, kernel, parameters) is not None


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    if (like := like_of(request)) is None:
        raise PipelineError(
            "PyTorch drops a file whose validators are not those of its own build: pass a results"
            " file that the target wrote as --like"
        )
    validators = {
        row[1]: ",".join(row[2:]) for row in like.rows if row[0] == "Validator" and row[2:]
    }
    if "PT_VERSION" not in validators:
        raise like.error("it has no line `Validator,PT_VERSION,…`, as a results file opens with")
    device = device_of(request)
    if "GCN_ARCH_NAME" in validators:
        like.check_arch(validators["GCN_ARCH_NAME"], device)
    is_old = re.match(r"2\.[34]\.", validators["PT_VERSION"]) is not None
    users_file = UsersFile(map(_entry, like.lines) if request.into else ())
    rows: dict[str, str] = {}
    users: dict[str, dict[str, ModelProblems]] = {}
    for signature, calls in _by_signature(request, tally, is_old=is_old).items():
        if not (picks := _shared_pick(calls, has_bias="AndBias" in signature)):
            for call in calls:
                tally.leave_out(call.problem.place, "no kernel runs every call of its key")
            continue
        spell = partial(_kernel, calls[0], is_old=is_old)
        ranked = [picks[0], *(pick for pick in calls[0].problem.ranked if pick != picks[0])]
        if users_file.keeps(signature, replace(calls[0].problem, ranked=ranked), spell, tally):
            continue
        rows[signature] = _kernel(calls[0], picks[0], is_old=is_old)
        tally.written += map(BlasCall.served_by, calls, picks)
        if (named := _NAME.fullmatch(rows[signature])) and named["library"]:
            model = calls[0].problem.model
            users.setdefault(named["library"], {})[model.selector.key] = model
    for library, models in users.items():
        if not (build := validators.get(f"{library.upper()}_VERSION")):
            raise like.error(
                f"its PyTorch has no {_LIBRARIES[library]}, whose kernels the model picks"
            )
        if refusal := check_build(models.values(), build, _LIBRARIES[library]):
            tally.refusal = refusal
    opening = "".join(f"Validator,{name},{value}\n" for name, value in validators.items())
    text = users_file.with_rows({key: f"{key},{kernel}" for key, kernel in rows.items()}, tally)
    return tally.export(text if users_file else opening + text)


def _entry(line: str) -> Entry:
    """Reads a line of the user's file. PyTorch's rows end in a time, and an export's do not."""
    op, parameters, kernel, ms, *_ = [*line.split(","), "", "", ""]
    key = f"{op},{parameters}" if "TunableOp_" in op and kernel else None
    return Entry(line, key, kernel, count_in(ms) if ms else math.inf)


def is_replaceable(path: Path, _content: str) -> bool:
    """Goes by the file's form, which has no room for a marker. PyTorch's rows end in a time."""
    return has_only_lines(path, _LINE)


def _by_signature(
    request: PicksRequest, tally: Tally, *, is_old: bool
) -> dict[str, list[BlasCall]]:
    by_signature: dict[str, list[BlasCall]] = {}
    for call in calls_of(request, tally, can_name):
        problem = call.problem
        details = problem.model.problems.details
        signatures = [detail["signature"] for detail in (details[problem.row] if details else ())]
        if not signatures and (signature := _signature(call, is_old=is_old)):
            signatures = [signature]
        if not signatures:
            tally.leave_out(
                problem.place, "it is scaled, or no call that TunableOp is known to make"
            )
        for signature in signatures:
            by_signature.setdefault(signature, []).append(call)
    return by_signature


def _signature(call: BlasCall, *, is_old: bool) -> str | None:
    """Spells the op and its parameters, as PyTorch would. None if they would be another call's."""
    dtype, fields = call.types[0], call.fields
    has_bias = "bias" in fields and call.batch == 1 and fields.get("bias_type", dtype) == dtype
    expressible = {"bias", "bias_type", "activation"} if has_bias else set()
    if (
        len({*call.types}) > 1
        or dtype not in _TYPES
        or BINDING_FIELDS.intersection(fields) - expressible
    ):
        return None
    op = "GemmStridedBatched" if call.batch > 1 else "GemmAndBias" if has_bias else "Gemm"
    sizes = f"{call.transposes.lower()}_{call.m}_{call.n}_{call.k}"
    sizes += f"_B_{call.batch}" * (call.batch > 1)
    sizes += "" if is_old else "_ld_" + "_".join(map(str, call.leading))
    return f"{op}TunableOp_{_TYPES[dtype]}_{call.transposes},{sizes}"


def _shared_pick(calls: list[BlasCall], *, has_bias: bool) -> list[RankedKernel]:
    """Returns the best kernel that runs all the calls, as each ranks it. A key has one row."""
    rankings = [{pick.kernel: pick for pick in call.problem.ranked} for call in calls]
    shared = [
        name
        for name, pick in rankings[0].items()
        if all(name in ranking for ranking in rankings) and _fits_workspace(calls[0], pick)
    ]
    # The key is the same with an activation, which TunableOp's lists do not show.
    if has_bias and (with_activation := list(filter(_TAKES_ACTIVATION.search, shared))):
        shared = with_activation
    options = ([ranking[name] for ranking in rankings] for name in shared)
    return min(options, key=lambda picks: sum(map(BlasCall.cost_with, calls, picks)), default=[])


def _fits_workspace(call: BlasCall, pick: RankedKernel) -> bool:
    """A split solution keeps each part's sums there, and hipblaslt-bench gives it more room."""
    split = as_count(pick.parameters.get("gsu"))
    return split <= 1 or 4 * split * call.batch * call.m * call.n < _WORKSPACE_BYTES


def _kernel(call: BlasCall, pick: RankedKernel, *, is_old: bool) -> str:
    if _NAME.fullmatch(pick.kernel):
        return pick.kernel
    key = call.problem.model.selector.features.key
    index = solution_index(key, pick.kernel, pick.parameters)
    return f"Gemm_Hipblaslt_{f'{call.transposes}_' * is_old}{index}"
