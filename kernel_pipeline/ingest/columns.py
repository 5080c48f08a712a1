"""What a column's name says about its role."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from kernel_pipeline.runtime.ops import ATTENTION, CONV, GEMM

# Our name for a column, and the plain forms that files use for it, best first.
KNOWN = {
    "kernel_name": ("kernel_name", "kernel", "kernelname"),
    "latency_ms": ("latency_ms", "avg_time_ms", "time_ms"),
    "tflops": ("measured_tflops", "tflops", "tflops_tflops"),
    "bandwidth_gb_s": ("bandwidth_gb_s",),
    "is_valid": ("is_valid", "valid", "ok"),
    "error": ("error", "error_msg", "error_message"),
    "status": ("status",),
    "verified": ("verified",),
    "non_zero": ("non_zero",),
    "max_rel": ("max_rel",),
    "problem_idx": ("problem_idx",),
    "run_id": ("run_id",),
    "device": ("device", "device_name", "gpu"),
    "arch": ("arch", "chip", "gfx", "gfx_arch"),
    "num_cus": ("num_cus", "numcu", "numcus", "cu_num", "hw_num_cus"),
    "toolchain": ("toolchain", "rocm_version"),
    "op_type": ("op_type",),
    "variant": ("variant",),
    "dtype": ("dtype", "data_type", "datatype"),
    "layout": ("layout",),
    "family": ("family",),
}
_NOTE = re.compile(r"(.*_)?(notes?|comments?|remarks?|description|memo|todo)(_?[0-9]+)?")
_BOOKKEEPING = re.compile(
    r"(.*_)?(idx|index|id|timestamp)|unnamed_[0-9]+|row|no|date|datetime|time|host|hostname|user"
    r"|author|commit|label|tag|problem_name|run|rep|repeat|repeats|trial|iteration|iterations"
    r"|iters|warmup|seed|rank|best|is_best|metric|hw_.*"
)
_RESULT = re.compile(
    r"(.*_)?(ms|us|ns|[gt]?flops|tops|gb_s|gbps|bw|std|stdev|stddev|err|speedup|efficiency)"
    r"|(latency|bandwidth|throughput|power|temperature)(_.*)?|max_(abs|rel)(_.*)?|n_regs|n_spills"
)
_KERNEL_PARAMETER = re.compile(
    r"(tile|warp|wave|warp_tile|block|block_size|pad|built_pad)_[mnk]|vec_[abc]|pipeline"
    r"|scheduler|epilogue|persistent|num_warps|num_stages|waves_per_eu|kpack"
    r"|matrix_instr_nonkdim"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Latency (ms)` is latency_ms."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(plain(name)))


def is_not_problem(name: str) -> bool:
    """Notes, counters and results: they say nothing of the work."""
    return any(words.fullmatch(plain(name)) for words in (_NOTE, _BOOKKEEPING, _RESULT))


def looks_like_kernel_parameter(name: str) -> bool:
    return bool(_KERNEL_PARAMETER.fullmatch(plain(name)))


def locate(wanted: str, names: Collection[str]) -> str | None:
    """The column that the user means, in whatever letter case the file has it."""
    if wanted in names:
        return wanted
    return next((name for name in names if plain(name) == plain(wanted)), None)


def known_names(names: Collection[str]) -> dict[str, str]:
    """Our names for the columns that have a fixed meaning."""
    by_plain = {plain(name): name for name in reversed(list(names))}
    renamed = {}
    for ours, forms in KNOWN.items():
        if theirs := next((by_plain[form] for form in forms if form in by_plain), None):
            renamed[theirs] = ours
    return renamed


def field_names(names: Iterable[str]) -> dict[str, str]:
    """An op's own spelling of its fields: M, N, K become m, n, k."""
    listed = list(names)
    for op in (CONV, ATTENTION, GEMM):
        if all(locate(field, listed) for field in op.required):
            return {theirs: field for field in op.fields if (theirs := locate(field, listed))}
    return {}
