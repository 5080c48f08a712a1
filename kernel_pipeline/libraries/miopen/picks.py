"""MIOpen's user find-db: for each problem, its solvers in the order to try them.

A perf-db shows which times were tuned ones. On a problem that it lacks, a solver runs untuned.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.hardware import is_rdna
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.file_names import companion_names, companion_of
from kernel_pipeline.libraries.miopen.files import device_in_name, toolchain_in_name
from kernel_pipeline.libraries.miopen.scratch import Scratch
from kernel_pipeline.libraries.miopen.timings import ENTRY, KEY
from kernel_pipeline.libraries.miopen.workload import as_command
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    holds_only_predictions,
    loses_only_predictions,
    ranked_problems,
)
from kernel_pipeline.libraries.scripts import SCRIPT_MARKER, is_script
from kernel_pipeline.libraries.target_build import device_of, like_of, read_target
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.problems.problem_set import count_in
from kernel_pipeline.runtime.columns import take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import CONV, CONV_AXES, OPS, output_sizes
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.timings.predicted_time_marker import (
    is_guess,
    predicted_size,
    predicted_text,
)

_SOLVER = re.compile(r"(Conv[A-Z]|Gemm(Fwd|Bwd|Wrw)|Transposed|fft|gemm$)[\w<>-]*")
_ALGORITHMS = {"wino": "Winograd", "implicitgemm": "ImplicitGEMM", "igemm": "ImplicitGEMM"}
_ALGORITHMS |= {"gemm": "GEMM", "fft": "FFT"}
_TOOLCHAIN = re.compile(r"MIOpen ([0-9]+)\.([0-9]+)\.([0-9]+)\+?([\w+-]*)")
_FALLBACK_SLOWDOWN = 10
_SCRIPT = "tune.sh"
_PERF_RECORD = re.compile(r"(?m)^((?:[0-9]+x){21}\w+)=(.*)")


class _Direction(NamedTuple):
    key_letter: str
    algorithm_word: str
    naive_solver: str
    """The solver that runs anything, with no workspace."""


_DIRECTIONS = {
    "forward": _Direction("F", "Fwd", "ConvDirectNaiveConvFwd"),
    "bwd_data": _Direction("B", "BwdData", "ConvDirectNaiveConvBwd"),
    "bwd_weight": _Direction("W", "BwdWeights", "ConvDirectNaiveConvWrw"),
}


@dataclass
class PerfDb:
    records: dict[str, str] = field(default_factory=dict)
    """Each solver's parameters, by problem."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> "PerfDb":
        """Merges files' texts in order. A repeated one is read once, in its last place."""
        perf_db = cls()
        for text in reversed(dict.fromkeys(reversed(texts))):
            perf_db.add(_PERF_RECORD.findall(text))
        return perf_db

    def add(self, records: Iterable[tuple[str, str]]) -> None:
        """Takes in records. A solver's later parameters count, and other solvers' stay."""
        for key, record in records:
            entries = filter(None, [*self.records.get(key, "").split(";"), *record.split(";")])
            self.records[key] = ";".join({e.partition(":")[0]: e for e in entries}.values())

    def solvers(self, key: str | None = None) -> set[str]:
        """Names the solvers that were tuned on one problem, or on any."""
        records = self.records.values() if key is None else [self.records.get(key, "")]
        entries = (entry for record in records for entry in record.split(";"))
        return {entry.partition(":")[0] for entry in entries if entry}


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return OPS.get(key.op_type) is CONV and bool(_SOLVER.fullmatch(_solver(kernel, parameters)))


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    request = _with_find_db_of_folder(request)
    name = _file_name(request, tally)
    users_file = _users_file(request)
    scratches = {model.selector.key: _scratch(model) for model in request.models}
    perf_db = PerfDb.of([text for model in request.models for text in model.load_companions()])
    tunable = perf_db.solvers()
    tuned = _target_perf_db(request, name).records
    perf_db.add(tuned.items())
    lines: dict[str, str] = {}
    untuned: dict[str, RankedProblem] = {}
    for problem in ranked_problems(request, tally, can_name, top=None):
        kind = problem.kind
        if not (kind.variant in _DIRECTIONS and kind.dtype and kind.layout):
            tally.leave_out(problem.place, "its direction, type or layout is not known")
        elif (key := _find_key(problem)) not in lines and key not in untuned:
            if users_file.keeps(key, problem, solver_of, tally):
                continue
            solver, perf_key = solver_of(problem.ranked[0]), _perf_key(problem, key)
            is_tuned = problem.is_measured or solver in perf_db.solvers(perf_key)
            if solver in tunable and not is_tuned:
                untuned[key] = problem
                tally.leave_out(problem.place, "its solver was timed tuned, and would run untuned")
                continue
            lines[key] = _entries(problem, scratches[problem.model.selector.key])
            if perf_key in perf_db.records:
                tuned[perf_key] = perf_db.records[perf_key]
            tally.written.append(problem)
    beside = {}
    if untuned or (request.folder and is_script(request.folder / _SCRIPT)):
        beside[_SCRIPT] = _tuning_script(untuned)
    if untuned:
        tally.remarks.append(f"`sh {_SCRIPT}` tunes just the picked solver of {len(untuned):,}")
    # A measured time holds only with the parameters that it was measured with.
    for companion in companion_names(name)[:1] if tuned and name else ():
        beside[companion] = "".join(f"{key}={record}\n" for key, record in tuned.items())
    text = users_file.with_rows({key: f"{key}={record}" for key, record in lines.items()}, tally)
    return tally.export({name: text} if name else text, beside)


def is_replaceable(path: Path, content: str) -> bool:
    return (
        is_script(path)
        or loses_only_predictions(path, content)
        or holds_only_predictions(path, "miopen")
    )


def solver_of(pick: RankedKernel) -> str:
    return _solver(pick.kernel, pick.parameters)


def driver_words(problem: RankedProblem) -> list[str]:
    """Returns the MIOpenDriver command of a problem. Empty if the driver cannot be given it."""
    kind = problem.kind
    is_plain = not problem.cell("options", "bias", "out_dtype").strip("0")
    command = (
        as_command(problem.fields, kind.variant, kind.dtype, kind.layout)
        if kind.variant in _DIRECTIONS
        else None
    )
    return command.split() if command and is_plain else []


def _with_find_db_of_folder(request: PicksRequest) -> PicksRequest:
    """Finds the device's user find-db, where `--into` names the folder."""
    if not (request.into and request.into.is_dir()):
        return request
    arch = device_of(request).arch
    paths = [
        p
        for p in sorted(request.into.glob("*.ufdb.txt"))
        if device_in_name(p.name).get("arch") == arch
    ]
    if len(paths) != 1:
        raise PipelineError(
            f"--into {request.into}: it has {len(paths)} find-dbs of {arch}, so name the file"
        )
    return replace(request, into=paths[0], likes=paths)


def _users_file(request: PicksRequest) -> UsersFile:
    if not (request.into and (file := like_of(request))):
        return UsersFile()
    # Our timings under another build say nothing against the target's own.
    build = toolchain_in_name(file.path.name)
    is_same_build = all(
        model.toolchain in ("", build or model.toolchain) for model in request.models
    )
    entries = []
    for line in file.lines:
        key, _, record = (part.strip() for part in line.partition("="))
        solvers = list(filter(None, (re.match(ENTRY, entry) for entry in record.split(";"))))
        if not (solvers and re.fullmatch(KEY, key)):
            entries.append(Entry(line))
            continue
        # A negative time is MIOpen's own estimate, which counts as no time here.
        timed = [s for s in solvers if count_in(s["ms"]) > 0 and not is_guess(s["ms"])]
        best = min(timed, key=lambda solver: float(solver["ms"]), default=solvers[0])
        ms = count_in(best["ms"])
        known = (best["solver"].strip(), ms) if is_same_build else ("", np.nan)
        entries.append(Entry(line, key, *known, not timed))
    if file.text.strip() and not any(entry.key for entry in entries):
        raise file.error("it is no find-db")
    return UsersFile(entries)


def _solver(kernel: str, parameters: Mapping[str, Value]) -> str:
    return str(parameters.get("solver", kernel))


def _scratch(model: ModelProblems) -> Scratch:
    key = model.selector.features.key
    if scratch := model.load_scratch():
        return scratch
    raise PipelineError(
        f"MIOpen allocates the workspace that a find-db names, and the timings of {key} record"
        " none: train on a find-db, or add a column workspace_bytes"
    )


def _file_name(request: PicksRequest, tally: Tally) -> str | None:
    """Returns the name that the target's build reads. It is MIOpen's only check of the version."""
    device = device_of(request)
    count = device.num_cus // 2 if is_rdna(device.arch) else device.num_cus
    timed_on = {model.toolchain for model in request.models}
    if (into := request.into) and not into.name.endswith(".ufdb.txt"):
        tally.warnings.append("MIOpen reads a user find-db only under the name of its own build")
        return into.name
    if like := like_of(request):
        name = re.sub(r"\.u(f?)db\.txt.*", ".ufdb.txt", like.path.name)
        named, build = device_in_name(name), toolchain_in_name(name)
        if not (named and build and name.endswith(".ufdb.txt")):
            raise like.error("a user find-db is named as in gfx942130.HIP.3_5_1_a668483b.ufdb.txt")
        like.check_arch(str(named["arch"]), device)
        if named.get("num_cus") not in (count, device.num_cus):
            raise like.error(f"it is of a part with other CUs than {device.name}'s {count}")
        if timed_on - {build}:
            tally.warnings.append(f"not all solvers were timed on {build}, and may differ there")
        return name
    if len(timed_on) == 1 and (version := _TOOLCHAIN.fullmatch(timed_on.pop())):
        part = f"{device.arch}_{count}" if count <= 64 else f"{device.arch}{count:x}"
        return f"{part}.HIP.{'_'.join(version.groups())}.ufdb.txt"
    tally.warnings.append(
        "MIOpen reads only a file that is named after its own build, and the timings name no one"
        " build: pass a .ufdb.txt of the target's as --like, or give this file that name"
    )
    return None


def _find_key(problem: RankedProblem) -> str:
    kind, p = problem.kind, problem.fields
    axes = CONV_AXES if "d" in kind.layout or p["Di"] > 1 or p["Z"] > 1 else CONV_AXES[1:]
    image = [p["C"], *(p[size] for size, _, _ in axes)]
    result = [p["K"], *map(int, output_sizes(p)[-len(axes) :])]
    # Backward keys call the forward pass's output "in".
    first, second = (image, result) if kind.variant == "forward" else (result, image)
    taps = "x".join(str(p[name]) for _, name, _ in axes)
    steps = (
        "x".join(str(p[f"{s}_{a}"]) for _, _, a in axes) for s in ("pad", "stride", "dilation")
    )
    layout = kind.layout.upper()
    if "-" not in layout and layout not in ("NCHW", "NCDHW"):
        layout = "-".join([layout] * 3)
    a, _, b = kind.dtype.partition("_")
    out = problem.cell("out_dtype") or p.get("out_dtype") or a
    types = (a if not b and out == a else f"{a}{b or a}{out}").upper()
    groups = f"g{p['G']}" if p["G"] > 1 else ""
    tail = [_DIRECTIONS[kind.variant].key_letter, groups, problem.cell("options")]
    parts = [*first, taps, *second, p["N"], *steps, problem.cell("bias") or 0, layout, types]
    key = "-".join(map(str, [*parts, "_".join(filter(None, tail))]))
    if not re.fullmatch(r"[\w-]+", key, re.ASCII):
        raise PipelineError(f"{problem.place}{key!r} is no key of a find-db")
    return key


def _entries(problem: RankedProblem, scratch: Scratch) -> str:
    """Lists the solvers by rising time. MIOpen takes the first that applies and fits."""
    direction = _DIRECTIONS[problem.kind.variant]
    solvers = [_solver(pick.kernel, pick.parameters) for pick in problem.ranked]
    fields = take(problem.model.problems.fields, [problem.row])
    sizes = scratch.sizes(fields, np.zeros(len(solvers), int), [p.kernel for p in problem.ranked])
    entries: dict[str, tuple[str, int]] = {}
    ms = 0.0
    for solver, pick, size in zip(solvers, problem.ranked, sizes.tolist(), strict=True):
        ms = max(pick.ms, ms * 1.001)  # it sorts by time, so rounding must leave no tie
        if not np.isnan(size):
            time = predicted_text(ms, was_timed=problem.was_timed(pick.kernel))
            entries.setdefault(solver, (time, int(size)))
    entries.setdefault(direction.naive_solver, (predicted_text(ms * _FALLBACK_SLOWDOWN), 0))
    return ";".join(
        f"{solver}:{time},{predicted_size(size)}"
        f",miopenConvolution{direction.algorithm_word}Algo{_algorithm(solver)}"
        for solver, (time, size) in entries.items()
    )


def _algorithm(solver: str) -> str:
    return next((name for word, name in _ALGORITHMS.items() if word in solver.lower()), "Direct")


def _target_perf_db(request: PicksRequest, name: str | None) -> PerfDb:
    """Reads the perf-dbs beside `--like`, and in the folder that the export goes to."""
    find_dbs = [*request.likes, *([request.folder / name] if request.folder and name else [])]
    return PerfDb.of(
        [read_target(path, request).text for path in filter(None, map(companion_of, find_dbs))]
    )


def _perf_key(problem: RankedProblem, find_key: str) -> str:
    """Spells a problem as the perf-db does, which also calls a backward input "in"."""
    p, is_3d = problem.fields, "d" in problem.kind.layout
    depth, *result = map(int, output_sizes(p))
    is_forward = problem.kind.variant == "forward"
    image = [p["C"], p["Hi"], p["Wi"], p["Di"]] if is_forward else [p["K"], *result, depth]
    sizes = [2 + is_3d, *image, p["Y"], p["X"], p["Z"], p["K" if is_forward else "C"], p["N"]]
    for step in ("pad", "stride", "dilation"):
        sizes += [p[f"{step}_h"], p[f"{step}_w"], p[f"{step}_d"] if is_3d else 0]
    *_, types, tail = find_key.split("-")
    layout = problem.kind.layout.upper().partition("-")[0]
    return "x".join(map(str, [*sizes, problem.cell("bias") or 0, p["G"], layout, types, tail[0]]))


def _tuning_script(untuned: Mapping[str, RankedProblem]) -> str:
    """Returns the commands that tune one solver for each of these find-db keys."""
    lines = [
        f"{SCRIPT_MARKER} Each line tunes one solver on one problem. MIOpen adds",
        "# the results to the perf-db and the find-db in this folder.",
        'MIOPEN_USER_DB_PATH=$(cd "$(dirname "$0")" && pwd)',
        "export MIOPEN_USER_DB_PATH MIOPEN_FIND_MODE=NORMAL MIOPEN_FIND_ENFORCE=SEARCH",
    ]
    for key, problem in untuned.items():
        only = f"MIOPEN_DEBUG_FIND_ONLY_SOLVER={shlex.quote(solver_of(problem.ranked[0]))}"
        if words := driver_words(problem):
            lines.append(f"{only} {shlex.join(words)} --search 1 --verify 0 --iter 1")
        else:
            lines.append(f"# MIOpenDriver cannot be given {key}: run your program with {only}")
    return "\n".join(lines) + "\n"
