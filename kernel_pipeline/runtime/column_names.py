"""The column names that have a fixed meaning, or that say nothing of the problem."""

import re
from collections.abc import Iterable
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
VerdictKind = Literal["right", "wrong", "ran", "failed"]
"""What a true cell means: for the kernel's output, or only for how its run ended."""
# The words of which the name of a verdict is made.
_RIGHT = {"correct", "correctness", "passed", "validation", "validated", "verification", "verdict"}
_RIGHT |= {"disposition", "allclose", "isclose", "close", "matched", "accurate"}
_RIGHT |= {"finite", "isfinite", "within"}
_WRONG = {"wrong", "incorrect", "inaccurate", "mismatch", "mismatched", "diverged", "differs"}
_WRONG |= {"nan", "nans", "isnan", "inf", "infs", "isinf", "nonfinite"}
_CHECK = {"check", "checks", "test", "verify", "sanity", "ref", "reference", "acc", "accuracy"}
_CHECK |= {"numerics", "numeric", "numerical"}
_RAN = {"success", "succeeded", "successful"}
_FINE = {"ok", "pass", "passes", "valid", "match", "matches", "equal", "equals"}
_FAILED = {"failed", "fail", "failure", "crashed", "timed"}
_NEGATION = {"no", "not", "non", "free"}
_OUTPUT = {"output", "outputs", "result", "results"}
_FILLER = {"is", "was", "has", "any", "all", "or", "to", "vs", "out", "found", "detected", "status"}
_FILLER |= {"contains", "tol", "tolerance", "unit"}
_VERDICT_WORDS = _RIGHT | _WRONG | _CHECK | _RAN | _FINE | _FAILED | _NEGATION | _OUTPUT | _FILLER
_SWITCH = {"use", "do", "enable", "disable", "allow", "skip", "ignore", "propagate", "assume"}
ErrorForm = Literal["error", "similarity", "decibels"]
"""A right output has an error near 0, a similarity near 1, or many decibels of signal to noise."""
ErrorMeasure = Literal["share", "count", "relative", "absolute", "unknown"]
_ERROR = re.compile(
    r"\b(err|errors?|mismatch(es|ed)?|n?rmse|n?mse|mae|mape|ulps?)\b|^(max|mean|avg) (abs|rel)$"
    r"|\b(max|mean|avg|abs|absolute|rel|relative|norm|l2|cos|logits)\b.*\b(diff|difference)\b"
    r"|\bdiff (max|abs|rel)$|^rel(ative)? l([12]|inf)\b|\bcos(ine)? dist|^nans?$"
    r"|\b(wrong|incorrect|bad|nan) (elem|values|pct|percent|ratio|frac|count)|\b(n|num) nans?$"
)
_SIMILARITY = re.compile(
    r"\bcos(ine)? ?sim|\b(pcc|ssim)\b"
    r"|\b(match\w*|pass|close|correct) (pct|percent|percentage|ratio|rate|frac|fraction)\b"
)
_DECIBELS = re.compile(r"\b(p?snr|sqnr)\b")
# A problem's field may have such a name too, as `residual` is of a fused norm.
_MAYBE_ERROR = re.compile(r"\b(diff|difference|delta|deviation|residual|linf|l[12] norm|[ar]tol)\b")
_MAYBE_SIMILARITY = re.compile(r"\b(cos|cosine|similarity|corr|correlation|accuracy|correctness)\b")
# The error of a timing or of a forecast, an error's code or text, or a setting.
_OTHER_ERROR = re.compile(
    r"\b(std|stdev|stddev|standard|sem|ci|bars?|margin|lat|latency|time|timing|runtime|duration|[mun]s"
    r"|[gt]?flops|bw|bandwidth|gb|throughput|perf|speed|speedup|pred|predicted|prediction|fit|model"
    r"|measurement|clock|power|temp|ecc|code|no|id|msg|message|text|str|string|log|type|kind|class"
    r"|name|status|reason|details?|info|exit|return|compile|build|launch|is|has|tol"
    r"|tolerance|limit|threshold|allowed|bound|mode)\b"
)
_MEASURES: tuple[tuple[ErrorMeasure, str], ...] = (
    ("relative", r"\b(rel|relative|norm|normali[sz]ed|cos|cosine|nrmse|nmse|mape|rtol)\b"),
    ("share", r"\b(pct|percent|percentage|ratio|rate|frac|fraction|share)\b"),
    ("count", r"\b(errors|mismatch\w*|wrong|incorrect|bad|count|num|nans?)\b"),
    ("absolute", r"\b(abs|absolute|max|mean|avg|l[12]|linf|rms|rmse|mse|mae|ulps?|diff)\b"),
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Simplifies a name: `Latency (ms)` is latency_ms."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def letters(name: str) -> str:
    """Simplifies a name further: `Kernel Name` and `kernelName` are the same."""
    return plain(name).replace("_", "")


def _spaced(name: str) -> str:
    """Splits a name into its words: `maxAbsErr` and `maxabserr` are `max abs err`."""
    text = plain(
        re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.replace("%", "_pct").replace("NaN", "Nan"))
    )
    text = re.sub(r"(max|abs|rel|norm|err)(?=abs|rel|err|diff|ratio|[0-9])", r"\1_", text)
    return text.replace("_", " ")


@lru_cache(maxsize=4096)
def error_measure(name: str, *, maybe: bool = False) -> ErrorMeasure | None:
    """Returns what a column of this name measures, if it is the error of a kernel's output.

    `maybe` includes the names that a problem's field could have as well.
    """
    words = _spaced(name)
    patterns = [_ERROR, _SIMILARITY, _DECIBELS, *[_MAYBE_ERROR, _MAYBE_SIMILARITY] * maybe]
    if not any(pattern.search(words) for pattern in patterns) or _OTHER_ERROR.search(words):
        return None
    measure: ErrorMeasure = next(
        (kind for kind, form in _MEASURES if re.search(form, words)), "unknown"
    )
    if error_form(name) != "error":
        return "share" if measure == "share" else "relative"
    # `hip_error` is a code. In `max_error_hip` and `err_vs_cuda` the platform is the reference.
    is_code = measure in ("count", "unknown") and re.search(r"(?<!vs )\b(cuda|hip)\b", words)
    return None if is_code else measure


def error_form(name: str) -> ErrorForm:
    words = _spaced(name)
    if _ERROR.search(words) or _MAYBE_ERROR.search(words):
        return "error"
    if _DECIBELS.search(words):
        return "decibels"
    return "similarity" if _SIMILARITY.search(words) or _MAYBE_SIMILARITY.search(words) else "error"


@lru_cache(maxsize=4096)
def verdict(name: str, *, maybe: bool = False) -> VerdictKind | None:
    """Returns what a true cell means in a column of this name, if the name is that of a verdict.

    All its words must speak of checking: `nan_check` does, and `bounds_check` does not. `maybe`
    includes the names that a field could have as well, such as `pass` or `matches_torch`.
    """
    words = set(_spaced(name).split())
    may_have_others = (
        maybe and words & {*_RIGHT, *_WRONG, "match", "matches"} and not words & _SWITCH
    )
    if not (words <= _VERDICT_WORDS or may_have_others):
        return None
    is_negated = bool(words & _NEGATION)
    if words & _FAILED and not words & (_CHECK | _RIGHT | _WRONG):
        return "ran" if is_negated else "failed"
    if words & _RAN and not words & (_CHECK | _RIGHT):
        return "failed" if is_negated else "ran"
    if words & _FAILED or (words & _WRONG and not words & {"ok", "pass", "passed", "check"}):
        return "right" if is_negated else "wrong"
    hints = len(words & (_CHECK | _FINE | _RAN | _WRONG))
    if words & _RIGHT or (hints and (maybe or hints + bool(words & _OUTPUT) > 1)):
        return "wrong" if is_negated and not words & _WRONG else "right"
    return None


def is_reserved(name: str) -> bool:
    """Returns whether this name has a fixed meaning in a drop or its normalized table."""
    others = ("kernel", "measured_tflops", "is_retiming", "n_regs", "n_spills")
    return name in KNOWN or name in others or name.startswith(("hw_", "reported_"))


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(plain(name)))


def holds_sizes(name: str, values: Iterable[float]) -> bool:
    """Returns whether a `rank` column holds matrix ranks, such as 16, and no counter."""
    ranks = {value for value in values if value == value} if plain(name) == "rank" else set()
    return max(ranks, default=0) >= 8 and all(r in (1, 2) or (r and r % 4 == 0) for r in ranks)


def is_not_problem(name: str) -> bool:
    """Returns whether a column holds a note, a counter, a result, a verdict or telemetry."""
    kinds = (_NOTE, _BOOKKEEPING, _RESULT, _TELEMETRY)
    is_check = bool(verdict(name) or error_measure(name))
    return is_check or any(words.fullmatch(plain(name)) for words in kinds)
