"""The files that tuners and profilers write, and that hold no timings to learn from."""

import re
from typing import NamedTuple


class NoTimings(NamedTuple):
    marks: str
    """A pattern for the file's start."""
    what: str
    use: str
    has_problems: bool = True

    def describe(self, name: str) -> str:
        """Says what the file is, and which command takes it."""
        return f"it is {self.what}. {self.use.format(name=name)}"


_PROBLEMS = "Give it to `workload`, or as --problems to `select`, `sweep` or `export`"
_BASELINE = f"{_PROBLEMS}, or as --baseline to `evaluate`"
_PERF_DB = "Give `run` the find-db beside it, whose name ends in fdb.txt"
_ONE_PROBLEM = (
    "Put the timings of many problems in one CSV, with a column for each size and each parameter,"
    " and give that to `run`"
)
_CELL = r"[\"' ]*[,;\t][\"' ]*"
# The first match counts.
_KNOWN = (
    NoTimings(
        r'"made_by": "kernel-pipeline"',
        "a list of picks from `export`, whose times are predicted and not measured",
        "To measure them, give the same problems to `sweep --shortlist`",
    ),
    NoTimings(
        rf"(?i)\bkernel{_CELL}predicted_tflops{_CELL}in_range",
        "the output of `select`, whose times are predicted and not measured",
        "Give it as --baseline to `evaluate`, or measure the picks with `sweep --shortlist`",
    ),
    NoTimings(
        r"finding fastest for \w*TunableOp_",
        "TunableOp's verbose log, which times only the candidates near the best so far",
        "Give its results file as --problems to `select`, `sweep` or `export`",
    ),
    NoTimings(
        rf"(?m)^\W*Validator{_CELL}\w|TunableOp_\w+{_CELL}[nt]{{2}}_\w+{_CELL}\w",
        "a results file of PyTorch's TunableOp, with only the winner of each problem",
        f"{_BASELINE}, or as --like to `export --format tunableop`",
    ),
    NoTimings(r"TunableOp_\w+", "TunableOp's list of untuned problems, with no timings", _PROBLEMS),
    NoTimings(
        r"\ASQLite format 3\x00(?s:.*)(perf_db|kern_db)",
        "an MIOpen perf-db or kernel cache in SQLite, with no timings",
        _PERF_DB,
        has_problems=False,
    ),
    NoTimings(
        r"(?m)^\W*([0-9]+x){12,}\w+=\w",
        "an MIOpen perf-db, with each solver's best parameters and no timings",
        _PERF_DB,
        has_problems=False,
    ),
    NoTimings(
        r"MIOpenDriver(\.exe)?\s+\w+\s+-",
        "a list of MIOpenDriver commands, with no timings",
        _PROBLEMS,
    ),
    NoTimings(
        r'"[0-9]+"\s*:\s*\{[^{}]*"BLOCK_SIZE_M"',
        "a configuration of vLLM's fused MoE, with winners and no timings",
        "Give it as --like to `export --format vllm`",
        has_problems=False,
    ),
    NoTimings(
        r'"traceEvents"\s*:|"deviceProperties"\s*:',
        "a PyTorch profiler trace, which shows only the kernel that ran",
        _PROBLEMS,
    ),
    NoTimings(
        r"(?i)param: ?M\b.*param: ?N\b",
        "TraceLens' table of a trace's GEMMs, which shows only the kernel that ran",
        _PROBLEMS,
    ),
    NoTimings(
        r"(?im)^(?=.*Kernel_?Name)(?=.*(Start_Timestamp|BeginNs))",
        "a kernel trace of rocprof, which gives no problem's shape",
        "Log the shapes with HIPBLASLT_LOG_MASK=64 or PyTorch's profiler, and give that to"
        " `workload`",
        has_problems=False,
    ),
    NoTimings(
        r'"tune_params_keys"\s*:',
        "a Kernel Tuner cache, which holds one problem only",
        _ONE_PROBLEM,
        has_problems=False,
    ),
    NoTimings(
        r'(?s)"results"\s*:.*"invalidity"\s*:',
        "a tuner's results in the T4 format, which holds one problem only",
        _ONE_PROBLEM,
        has_problems=False,
    ),
    NoTimings(
        r"(?i)rocblas-Gflops",
        "the output of rocblas-bench, with one timing a problem and no kernel's name",
        _PROBLEMS,
    ),
    NoTimings(
        r"(?im)^(?=.*transA)(?=.*a_type)(?=.*sou?lution_index)[^:]*$",
        "a hipBLASLt override file, with winners and no timings",
        f"{_BASELINE}, or as --like to `export --format hipblaslt`",
    ),
    NoTimings(
        r"(hipblaslt|rocblas)-bench(\.exe)?\s+-|(?m:^\s*-\s.*\b(function|transA)[\"']?\s*:)",
        "a log of the calls to hipBLASLt or rocBLAS, with no timings",
        _PROBLEMS,
    ),
    NoTimings(
        r"testVector\t|\t(conv\w* -F |-t \w+ -)",
        "a rocMLIR tuning database, which holds only the winners",
        "Put {name}.debug beside it, and give that to `run`. This one serves as --problems, or as"
        " --like to `export --format rocmlir`",
    ),
)


def known_as(head: str) -> NoTimings | None:
    return next((each for each in _KNOWN if re.search(each.marks, head)), None)


def list_of_problems(is_aiter: bool) -> str:
    what = "one of AITER's untuned lists of problems" if is_aiter else "a list of problems"
    return f"it is {what}, with no timings. {_PROBLEMS}"
