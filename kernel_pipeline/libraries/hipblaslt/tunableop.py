"""The results file of PyTorch's TunableOp: the build's validators, and a kernel for each call."""

import re
from collections.abc import Mapping, Sequence

from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.hipblaslt.calls import BlasCall, calls_of, solution_index
from kernel_pipeline.libraries.picks import Ranked, Tally
from kernel_pipeline.libraries.target_build import check_build, device_of, like_of
from kernel_pipeline.runtime.blas_calls import BINDING
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.library import whole
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.values import Value

OWN_KERNELS = "hipBLASLt's own solutions, or on kernels under TunableOp's names"
_NAME = re.compile(r"Default|Gemm_(?P<library>Hipblaslt|Rocblas|Cublaslt)_[\w-]+")
_LIBRARIES = {"Hipblaslt": "hipBLASLt", "Rocblas": "rocBLAS", "Cublaslt": "cuBLASLt"}
_TYPES = {"fp64": "double", "fp32": "float", "fp16": "Half", "bf16": "BFloat16"}
_TAKES_ACTIVATION = re.compile(r"_H?A_?[SHI]?_.*MT[0-9]")
_WORKSPACE_BYTES = 32 * 2**20  # the least that PyTorch gives hipBLASLt by default


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    is_named = OPS.get(key.op_type) is GEMM and _NAME.fullmatch(kernel)
    return bool(is_named) or solution_index(key, kernel, parameters) is not None


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    if (like := like_of(exporters)) is None:
        raise PipelineError(
            "PyTorch drops a file whose validators are not those of its own build: pass a results"
            " file that the target wrote as --like"
        )
    validators = {
        row[1]: ",".join(row[2:]) for row in like.rows if row[0] == "Validator" and row[2:]
    }
    if "PT_VERSION" not in validators:
        raise like.fault("it has no line `Validator,PT_VERSION,…`, as a results file opens with")
    device = device_of(exporters)
    if "GCN_ARCH_NAME" in validators:
        like.check_arch(validators["GCN_ARCH_NAME"], device)
    is_old = re.match(r"2\.[34]\.", validators["PT_VERSION"]) is not None
    rows: dict[str, str] = {}
    users: dict[str, dict[str, Exporter]] = {}
    for signature, calls in _by_signature(exporters, tally, is_old=is_old).items():
        if not (picks := _shared_pick(calls, has_bias="AndBias" in signature)):
            for call in calls:
                tally.leave_out(call.wanted.place, "no kernel runs every call of its key")
            continue
        rows[signature] = _kernel(calls[0], picks[0], is_old=is_old)
        tally.written += map(BlasCall.served_by, calls, picks)
        if (named := _NAME.fullmatch(rows[signature])) and named["library"]:
            exporter = calls[0].wanted.exporter
            users.setdefault(named["library"], {})[exporter.selector.key] = exporter
    for library, own in users.items():
        if not (build := validators.get(f"{library.upper()}_VERSION")):
            raise like.fault(
                f"its PyTorch has no {_LIBRARIES[library]}, whose kernels the model picks"
            )
        tally.refusal = check_build(list(own.values()), build, _LIBRARIES[library]) or tally.refusal
    lines = [f"Validator,{name},{value}" for name, value in validators.items()]
    lines += [f"{signature},{kernel}" for signature, kernel in rows.items()]
    return tally.export("\n".join(lines) + "\n")


def _by_signature(
    exporters: Sequence[Exporter], tally: Tally, *, is_old: bool
) -> dict[str, list[BlasCall]]:
    found: dict[str, list[BlasCall]] = {}
    for call in calls_of(exporters, tally, is_own):
        wanted = call.wanted
        details = wanted.exporter.options.listed.details
        signatures = [each["signature"] for each in (details[wanted.row] if details else ())]
        if not signatures and (signature := _signature(call, is_old=is_old)):
            signatures = [signature]
        if not signatures:
            tally.leave_out(
                wanted.place, "it is scaled, or no call that TunableOp is known to make"
            )
        for signature in signatures:
            found.setdefault(signature, []).append(call)
    return found


def _signature(call: BlasCall, *, is_old: bool) -> str | None:
    """Spells the op and its parameters, as PyTorch would. None if they would be another call's."""
    dtype, fields = call.types[0], call.fields
    has_bias = "bias" in fields and call.batch == 1 and fields.get("bias_type", dtype) == dtype
    made = {"bias", "bias_type", "activation"} if has_bias else set()
    if len({*call.types}) > 1 or dtype not in _TYPES or BINDING.intersection(fields) - made:
        return None
    op = "GemmStridedBatched" if call.batch > 1 else "GemmAndBias" if has_bias else "Gemm"
    sizes = f"{call.transposes.lower()}_{call.m}_{call.n}_{call.k}"
    sizes += f"_B_{call.batch}" * (call.batch > 1)
    sizes += "" if is_old else "_ld_" + "_".join(map(str, call.leading))
    return f"{op}TunableOp_{_TYPES[dtype]}_{call.transposes},{sizes}"


def _shared_pick(calls: list[BlasCall], *, has_bias: bool) -> list[Ranked]:
    """Gives, as each call ranks it, the best kernel that runs them all. A key has only one row."""
    rankings = [{pick.kernel: pick for pick in call.wanted.ranked} for call in calls]
    shared = [
        name
        for name, pick in rankings[0].items()
        if all(name in each for each in rankings) and _fits_workspace(calls[0], pick)
    ]
    if has_bias:  # the key is the same with an activation, which TunableOp's lists do not show
        shared = list(filter(_TAKES_ACTIVATION.search, shared)) or shared
    options = ([each[name] for each in rankings] for name in shared)
    return min(options, key=lambda picks: sum(map(BlasCall.time_with, calls, picks)), default=[])


def _fits_workspace(call: BlasCall, pick: Ranked) -> bool:
    """A split solution keeps each part's sums there, and hipblaslt-bench gives it more room."""
    split = whole(pick.parameters.get("gsu"))
    return split <= 1 or 4 * split * call.batch * call.m * call.n < _WORKSPACE_BYTES


def _kernel(call: BlasCall, pick: Ranked, *, is_old: bool) -> str:
    if _NAME.fullmatch(pick.kernel):
        return pick.kernel
    key = call.wanted.exporter.selector.features.key
    index = solution_index(key, pick.kernel, pick.parameters)
    return f"Gemm_Hipblaslt_{f'{call.transposes}_' * is_old}{index}"
