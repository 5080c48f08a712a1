"""The results file of PyTorch's TunableOp: the build's validators, and a kernel for each call."""

import re
from collections.abc import Mapping, Sequence

from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.export.picks.blas import BlasCall, calls_of, solution_index
from kernel_pipeline.export.picks.ranking import Tally
from kernel_pipeline.export.picks.target import check_build, device_of, like_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.values import Value

OWN_KERNELS = "hipBLASLt's own solutions, or on kernels under TunableOp's names"
_NAME = re.compile(r"Default|Gemm_(?P<library>Hipblaslt|Rocblas|Cublaslt)_[\w-]+")
_LIBRARIES = {"Hipblaslt": "hipBLASLt", "Rocblas": "rocBLAS", "Cublaslt": "cuBLASLt"}
_TYPES = {"fp64": "double", "fp32": "float", "fp16": "Half", "bf16": "BFloat16"}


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
    for call in calls_of(exporters, tally, is_own):
        if not (signature := call.details.get("signature") or _signature(call, is_old=is_old)):
            tally.leave_out(
                call.wanted.place, "only TunableOp's own list gives a scaled GEMM's key"
            )
        elif signature not in rows:
            rows[signature] = _kernel(call, tally, is_old=is_old)
            tally.written.append(call.wanted)
            if (named := _NAME.fullmatch(rows[signature])) and named["library"]:
                exporter = call.wanted.exporter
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


def _signature(call: BlasCall, *, is_old: bool) -> str | None:
    """Spells the op and its parameters, as PyTorch would for this call."""
    if len({*call.types}) > 1 or call.types[0] not in _TYPES:
        return None
    op = "GemmStridedBatched" if call.batch > 1 else "GemmAndBias" if call.has_bias else "Gemm"
    sizes = f"{call.transposes.lower()}_{call.m}_{call.n}_{call.k}"
    sizes += f"_B_{call.batch}" * (call.batch > 1)
    sizes += "" if is_old else "_ld_" + "_".join(map(str, call.leading))
    return f"{op}TunableOp_{_TYPES[call.types[0]]}_{call.transposes},{sizes}"


def _kernel(call: BlasCall, tally: Tally, *, is_old: bool) -> str:
    # Without a row PyTorch would tune on the spot, and on an unknown kernel it may raise.
    if call.pick is None:
        tally.warnings.append(
            "a call gets Default where no kernel was timed with its bias, scales or types"
        )
        return "Default"
    if _NAME.fullmatch(call.pick.kernel):
        return call.pick.kernel
    key = call.wanted.exporter.selector.features.key
    index = solution_index(key, call.pick.kernel, call.pick.parameters)
    return f"Gemm_Hipblaslt_{f'{call.transposes}_' * is_old}{index}"
