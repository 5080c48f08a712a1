"""The hipblaslt-bench commands that time each problem's shortlist."""

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.hipblaslt.calls import BlasCall, calls_of, solution_index
from kernel_pipeline.libraries.hipblaslt.picks import can_name, row_of, type_words
from kernel_pipeline.libraries.picks import PicksRequest, Tally
from kernel_pipeline.libraries.scripts import is_script as is_replaceable
from kernel_pipeline.libraries.scripts import script_of
from kernel_pipeline.libraries.target_build import device_of

__all__ = ["can_name", "is_replaceable", "write"]
_ALWAYS = (
    *("transA", "transB", "lda", "ldb", "ldc", "ldd", "batch_count"),
    *("a_type", "b_type", "c_type", "d_type", "compute_type"),
)
_IF_SET = ("beta", "scaleA", "scaleB", "scaleC", "scaleD", "activation_type")
_SWITCHES = {
    "bias": "--bias_vector",
    "amax_d": "--amaxD",
    "alpha_vector": "--scaleAlpha_vector",
    "gradient": "--gradient",
    "use_e": "--use_e",
    "swizzle_a": "--swizzleA",
    "swizzle_b": "--swizzleB",
}
_TYPED = {"bias_type": "--bias_type", "aux_type": "--aux_type"}
_TYPED |= {f"compute_input_{side}": f"--compute_input_type{side.upper()}" for side in "ab"}
_WITHOUT_FLAG = {"grouped_gemm", "batch_mode", "int4_encoding"}
_TIMING = ("--print_kernel_info", "--verify", "--iters", 50, "--cold_iters", 10)


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    arch = device_of(request).arch
    commands = []
    for call in sorted(calls_of(request, tally, can_name), key=lambda call: call.problem.position):
        problem = call.problem
        if unknown := _WITHOUT_FLAG & call.fields.keys():
            tally.leave_out(problem.place, f"no flag gives hipblaslt-bench its {min(unknown)}")
            continue
        words = ["hipblaslt-bench", *_flags(call, arch), "--algo_method", "index"]
        for pick in problem.ranked:
            index = solution_index(
                problem.model.selector.features.key, pick.kernel, pick.parameters
            )
            commands.append((*words, "--solution_index", index, *_TIMING))
        tally.written.append(problem)
    return tally.to_time(script_of("Each line times one solution on one problem.", commands))


def _flags(call: BlasCall, arch: str) -> list[object]:
    spelt = type_words(None, arch)
    row = row_of(call, spelt)
    flags: list[object] = ["-m", call.m, "-n", call.n, "-k", call.k]
    names = [*_ALWAYS, *(name for name in _IF_SET if str(row[name]) not in ("0", "none"))]
    for name in names + [f"stride_{tensor}" for tensor in "abcd" if call.batch > 1]:
        flags += [f"--{name}", row[name]]
    flags += [flag for name, flag in _SWITCHES.items() if name in call.fields]
    for name, flag in _TYPED.items():
        flags += [flag, spelt(call.fields[name])] if name in call.fields else []
    if "bias_source" in call.fields:
        flags += ["--bias_source", call.fields["bias_source"]]
    return flags
