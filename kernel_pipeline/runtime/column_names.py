"""The column names that have a fixed meaning, or that say nothing of the problem."""

import re
from functools import lru_cache
from typing import Literal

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
    "device": (
        *("device", "device_name", "gpu", "devicename", "gpu_name", "gpuname", "gpu_model"),
        *("gpu_type", "product_name", "marketing_name"),
    ),
    "arch": (
        *("arch", "chip", "gfx", "gfx_arch", "gcnarchname", "gcn_arch_name", "gcn_arch"),
        *("gpu_arch", "device_arch", "gfx_target"),
    ),
    "num_cus": (
        *("num_cus", "numcu", "numcus", "cu_num", "hw_num_cus", "cus", "num_cu", "cu_count"),
        *("compute_units", "sm_count", "multi_processor_count", "multiprocessorcount"),
    ),
    "toolchain": ("toolchain", "rocm_version"),
    "op_type": ("op_type",),
    "variant": ("variant",),
    "dtype": ("dtype", "data_type", "datatype"),
    "layout": ("layout",),
    "family": ("family",),
}
HARDWARE = frozenset(form for part in ("device", "arch", "num_cus") for form in KNOWN[part])
_NOTE = re.compile(r"(.*_)?(notes?|comments?|remarks?|description|memo|todo)(_?[0-9]+)?")
_BOOKKEEPING = re.compile(
    r"(.*_)?(idx|index|id|timestamp)|unnamed_[0-9]+|row|no|date|datetime|time|host|hostname|user"
    r"|author|commit|label|tag|problem_name|run|rep|repeat|repeats|trial|iteration|iterations"
    r"|iters|warmup|seed|rank|best|is_best|metric|hw_.*"
)
_RESULT = re.compile(
    r"(.*_)?(ms|us|ns|[gt]?flops|tops|gb_s|gbps|bw|std|stdev|stddev|err|speedup|efficiency)"
    r"|(latency|bandwidth|throughput|power|temperature)(_.*)?|max_(abs|rel)(_.*)?|n_regs|n_spills"
    r"|(.*_)?(err(or)?_?ratio|abs_error|rel_error|norm_error)|workspace_bytes"
)
_TELEMETRY = re.compile(
    r"(.*_)?([smf]clk|[mg]hz|watts?|joules?|celsius|deg_?c|util|utili[sz]ation|throttl(e|ed|ing))"
    r"(_.*)?|(.*_)?(temp|temperature)(_c)?|(gpu|avg|mean|max|socket|package)_power(_.*)?"
    r"|((gpu|sm|mem|memory|core|gfx)_)?clocks?(_(current|sm|mem).*)?|(energy|voltage)(_.*)?"
    r"|fan(_(speed|rpm|pct|percent))?"
)
_IS = r"(is_|was_|results?_|outputs?_|test_|check_)?"
# What a yes in a column of this name says: the result is right, the run ended well, or not.
IS_RIGHT = re.compile(
    _IS + r"(correct|correctness|passed|validation|validated|verification|verdict|disposition"
    r"|allclose)"
)
IS_WRONG = re.compile(_IS + r"(wrong|incorrect|mismatch|mismatched)")
HAS_RUN = re.compile(_IS + r"(success|succeeded|successful)")
HAS_FAILED = re.compile(_IS + r"(failed|crashed|timed_out)")
ErrorMeasure = Literal["share", "count", "relative", "absolute", "unknown"]
_ERROR = re.compile(
    r"\b(err|errors?|mismatch(es|ed)?|rmse|mse|mae|ulps?)\b|^(max|mean|avg) (abs|rel)$"
    r"|\b(max|mean|avg|abs|absolute|rel|relative|norm|l2|cos|logits)\b.*\b(diff|difference)\b"
    r"|\bdiff (max|abs|rel)$|^rel l[12]$"
    r"|\b(wrong|incorrect|bad) (elem|values|pct|percent|ratio|frac|count)"
)
# The error of a timing or of a forecast, an error's code or text, or a setting.
_OTHER_ERROR = re.compile(
    r"\b(std|stdev|stddev|standard|sem|ci|bars?|margin|lat|latency|time|timing|runtime|duration|[mun]s"
    r"|[gt]?flops|bw|bandwidth|gb|throughput|perf|speed|speedup|pred|predicted|prediction|fit|model"
    r"|measurement|clock|power|temp|ecc|code|no|id|msg|message|text|str|string|log|type|kind|class"
    r"|name|status|reason|details?|info|exit|return|compile|build|launch|cuda|hip|is|has|tol"
    r"|tolerance|limit|threshold|allowed|bound|mode)\b"
)
_MEASURES: tuple[tuple[ErrorMeasure, str], ...] = (
    ("relative", r"\b(rel|relative|norm|normali[sz]ed|cos|cosine)\b"),
    ("share", r"\b(pct|percent|percentage|ratio|rate|frac|fraction|share)\b"),
    ("count", r"\b(errors|mismatch\w*|wrong|incorrect|bad|count|num)\b"),
    ("absolute", r"\b(abs|absolute|max|mean|avg|l[12]|linf|rms|rmse|mse|mae|ulps?|diff)\b"),
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Simplifies a name: `Latency (ms)` is latency_ms."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def letters(name: str) -> str:
    """Simplifies a name further: `Kernel Name` and `kernelName` are the same."""
    return plain(name).replace("_", "")


@lru_cache(maxsize=4096)
def error_measure(name: str) -> ErrorMeasure | None:
    """Tells what a column of this name measures, if it is the error of a kernel's output."""
    text = plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.replace("%", "_pct")))
    text = re.sub(r"(max|abs|rel|norm|err)(?=abs|rel|err|diff|ratio|[0-9])", r"\1_", text)
    words = text.replace("_", " ")
    if not _ERROR.search(words) or _OTHER_ERROR.search(words):
        return None
    return next((measure for measure, marks in _MEASURES if re.search(marks, words)), "unknown")


def is_reserved(name: str) -> bool:
    """Tells whether a drop or its normalized table has a column of its own under this name."""
    others = ("kernel", "measured_tflops", "is_retiming", "n_regs", "n_spills")
    return name in KNOWN or name in others or name.startswith(("hw_", "reported_"))


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(plain(name)))


def is_telemetry(name: str) -> bool:
    return bool(_TELEMETRY.fullmatch(plain(name)))


def is_not_problem(name: str) -> bool:
    """Tells whether a column holds a note, a counter, a result, a verdict or telemetry."""
    kinds = (_NOTE, _BOOKKEEPING, _RESULT, _TELEMETRY, IS_RIGHT, IS_WRONG, HAS_RUN, HAS_FAILED)
    return any(words.fullmatch(plain(name)) for words in kinds) or bool(error_measure(name))
