"""MIOpen's user find-db: for each problem, its solvers in the order to try them."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.common.archs import is_rdna
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.export.exporter import Exporter, Options
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.miopen.scratch import Scratch
from kernel_pipeline.libraries.miopen.timings import device_in_name, toolchain_in_name
from kernel_pipeline.libraries.miopen.workload import as_command
from kernel_pipeline.libraries.picks import Tally, Wanted, wanted_of
from kernel_pipeline.libraries.target_build import device_of, like_of
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import CONV, OPS
from kernel_pipeline.runtime.ops.conv import AXES, output_sizes
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.timings.companions import companion_names, companion_of
from kernel_pipeline.timings.predicted import predicted_size, predicted_text
from kernel_pipeline.workspace.copies import COMPANION
from kernel_pipeline.workspace.drop_index import drop_folder
from kernel_pipeline.workspace.training_sets import scratch_of_version

OWN_KERNELS = "MIOpen's own solvers, as a find-db lists them"
_SOLVER = re.compile(r"(Conv[A-Z]|Gemm(Fwd|Bwd|Wrw)|Transposed|fft|gemm$)[\w<>-]*")
# The key's letter, the algorithm's word, and the solver that runs anything with no workspace.
_DIRECTIONS = {
    "forward": ("F", "Fwd", "ConvDirectNaiveConvFwd"),
    "bwd_data": ("B", "BwdData", "ConvDirectNaiveConvBwd"),
    "bwd_weight": ("W", "BwdWeights", "ConvDirectNaiveConvWrw"),
}
_ALGORITHMS = {"wino": "Winograd", "implicitgemm": "ImplicitGEMM", "igemm": "ImplicitGEMM"}
_ALGORITHMS |= {"gemm": "GEMM", "fft": "FFT"}
_TOOLCHAIN = re.compile(r"MIOpen ([0-9]+)\.([0-9]+)\.([0-9]+)\+?([\w+-]*)")
_FALLBACK_SLOWDOWN = 10
SCRIPT = "tune.sh"
SCRIPT_OPENING = "#!/bin/sh\n# Written by kernel-pipeline."
_RECORD = re.compile(r"(?m)^((?:[0-9]+x){21}\w+)=(.*)")


@dataclass
class PerfDb:
    records: dict[str, str] = field(default_factory=dict)
    """By problem, each solver's parameters."""

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "PerfDb":
        found = cls()
        for path in paths:
            with errors_name(path):
                for chunk in streams.line_chunks(path):
                    found.add(_RECORD.findall(chunk.decode()))
        return found

    def add(self, records: Iterable[tuple[str, str]]) -> None:
        """Takes in records. A solver's later parameters count, and other solvers keep theirs."""
        for key, record in records:
            entries = filter(None, [*self.records.get(key, "").split(";"), *record.split(";")])
            self.records[key] = ";".join({e.partition(":")[0]: e for e in entries}.values())

    def solvers(self, key: str | None = None) -> set[str]:
        """Names the solvers that were tuned on one problem, or on any."""
        records = self.records.values() if key is None else [self.records.get(key, "")]
        return {entry.partition(":")[0] for own in records for entry in own.split(";") if entry}


def perf_db_of_timings(exporter: Exporter) -> PerfDb:
    """Reads the perf-dbs that lay beside a model's find-dbs."""
    paths = (
        drop_folder(exporter.workspace, drop.id) / COMPANION for drop in exporter.version.drops
    )
    return PerfDb.read(filter(Path.is_file, paths))


def perf_db_of_target(options: Options, name: str | None) -> PerfDb:
    """Reads the perf-dbs beside `--like`, and in the folder that the export goes to."""
    find_dbs = [*options.likes, *([options.folder / name] if options.folder and name else [])]
    return PerfDb.read(filter(None, map(companion_of, find_dbs)))


def perf_key(wanted: Wanted, find_key: str) -> str:
    """Spells a problem as the perf-db does. Like the find-db, it calls a backward input "in"."""
    p, is_3d = wanted.fields, "d" in wanted.kind.layout
    depth, *result = map(int, output_sizes(p))
    is_forward = wanted.kind.variant == "forward"
    image = [p["C"], p["Hi"], p["Wi"], p["Di"]] if is_forward else [p["K"], *result, depth]
    sizes = [2 + is_3d, *image, p["Y"], p["X"], p["Z"], p["K" if is_forward else "C"], p["N"]]
    for step in ("pad", "stride", "dilation"):
        sizes += [p[f"{step}_h"], p[f"{step}_w"], p[f"{step}_d"] if is_3d else 0]
    *_, types, tail = find_key.split("-")
    layout = wanted.kind.layout.upper().partition("-")[0]
    return "x".join(map(str, [*sizes, wanted.given("bias") or 0, p["G"], layout, types, tail[0]]))


def has_script(folder: Path | None) -> bool:
    """Tells whether an earlier export left its commands there."""
    path = folder and folder / SCRIPT
    return bool(path and path.is_file() and streams.head(path).startswith(SCRIPT_OPENING))


def tuning_script(untuned: Mapping[str, tuple[Wanted, str]]) -> str:
    """Gives the commands that tune one solver for each of these find-db keys."""
    lines = [
        f"{SCRIPT_OPENING} Each line tunes one solver on one problem. MIOpen adds",
        "# the results to the perf-db and the find-db in this folder.",
        'MIOPEN_USER_DB_PATH=$(cd "$(dirname "$0")" && pwd)',
        "export MIOPEN_USER_DB_PATH MIOPEN_FIND_MODE=NORMAL MIOPEN_FIND_ENFORCE=SEARCH",
    ]
    for key, (wanted, solver) in untuned.items():
        kind = wanted.kind
        command = as_command(wanted.fields, kind.variant, kind.dtype, kind.layout)
        only = f"MIOPEN_DEBUG_FIND_ONLY_SOLVER={shlex.quote(solver)}"
        if command and not wanted.given("options", "bias").strip("0"):
            lines.append(f"{only} {command} --search 1 --verify 0 --iter 1")
        else:
            lines.append(f"# MIOpenDriver cannot be given {key}: run your program with {only}")
    return "\n".join(lines) + "\n"


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return OPS.get(key.op_type) is CONV and bool(_SOLVER.fullmatch(_solver(kernel, parameters)))


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    name = _file_name(exporters, tally)
    scratches = {each.selector.key: _scratch(each) for each in exporters}
    timed_with = {each.selector.key: perf_db_of_timings(each) for each in exporters}
    tunable = {solver for own in timed_with.values() for solver in own.solvers()}
    target = perf_db_of_target(exporters[0].options, name)
    perf_db = PerfDb()
    for known in (*timed_with.values(), target):
        perf_db.add(known.records.items())
    lines: dict[str, str] = {}
    tuned = dict(target.records)
    untuned: dict[str, tuple[Wanted, str]] = {}
    for wanted in wanted_of(exporters, tally, is_own, top=None):
        kind = wanted.kind
        if not (kind.variant in _DIRECTIONS and kind.dtype and kind.layout):
            tally.leave_out(wanted.place, "its direction, type or layout is not known")
        elif (key := _key(wanted)) not in lines and key not in untuned:
            solver = _solver(wanted.ranked[0].kernel, wanted.ranked[0].parameters)
            own = perf_key(wanted, key)
            if solver in tunable and not wanted.is_measured and solver not in perf_db.solvers(own):
                untuned[key] = wanted, solver
                tally.leave_out(wanted.place, "its solver was timed tuned, and would run untuned")
                continue
            lines[key] = _entries(wanted, scratches[wanted.exporter.selector.key])
            tuned |= {own: perf_db.records[own]} if own in perf_db.records else {}
            tally.written.append(wanted)
    beside = {}
    if untuned or has_script(exporters[0].options.folder):
        beside[SCRIPT] = tuning_script(untuned)
    if untuned:
        tally.remarks.append(f"`sh {SCRIPT}` tunes just the picked solver of {len(untuned):,}")
    if tuned and name:  # a measured time holds only with the parameters that it was measured with
        beside[companion_names(name)[0]] = "".join(f"{k}={own}\n" for k, own in tuned.items())
    text = "".join(f"{key}={entries}\n" for key, entries in lines.items())
    return tally.export({name: text} if name else text, beside)


def _solver(kernel: str, parameters: Mapping[str, Value]) -> str:
    return str(parameters.get("solver", kernel))


def _scratch(exporter: Exporter) -> Scratch:
    key = exporter.selector.features.key
    if found := scratch_of_version(exporter.workspace, exporter.version, key):
        return found
    raise PipelineError(
        f"MIOpen allocates the workspace that a find-db names, and the timings of {key} record"
        " none: train on a find-db, or add a column workspace_bytes"
    )


def _file_name(exporters: Sequence[Exporter], tally: Tally) -> str | None:
    """Gives the name that the target's build reads. It is MIOpen's only check of the version."""
    device = device_of(exporters)
    count = device.num_cus // 2 if is_rdna(device.arch) else device.num_cus
    timed_on = {each.version.newest_toolchain or "" for each in exporters}
    if like := like_of(exporters):
        name = re.sub(r"\.u(f?)db\.txt.*", ".ufdb.txt", like.path.name)
        said, build = device_in_name(name), toolchain_in_name(name)
        if not (said and build and name.endswith(".ufdb.txt")):
            raise like.fault("a user find-db is named as in gfx942130.HIP.3_5_1_a668483b.ufdb.txt")
        like.check_arch(str(said["arch"]), device)
        if said.get("num_cus") not in (count, device.num_cus):
            raise like.fault(f"it is of a part with other CUs than {device.name}'s {count}")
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


def _key(wanted: Wanted) -> str:
    kind, p = wanted.kind, wanted.fields
    axes = AXES if "d" in kind.layout or p["Di"] > 1 or p["Z"] > 1 else AXES[1:]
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
    out = wanted.given("out_dtype") or p.get("out_dtype") or a
    types = (a if not b and out == a else f"{a}{b or a}{out}").upper()
    tail = [_DIRECTIONS[kind.variant][0], f"g{p['G']}" * (p["G"] > 1), wanted.given("options")]
    parts = [*first, taps, *second, p["N"], *steps, wanted.given("bias") or 0, layout, types]
    key = "-".join(map(str, [*parts, "_".join(filter(None, tail))]))
    if not re.fullmatch(r"[\w-]+", key, re.ASCII):
        raise PipelineError(f"{wanted.place}{key!r} is no key of a find-db")
    return key


def _entries(wanted: Wanted, scratch: Scratch) -> str:
    """Lists the solvers by rising time. MIOpen takes the first that applies and fits."""
    _, direction, fallback = _DIRECTIONS[wanted.kind.variant]
    solvers = [_solver(pick.kernel, pick.parameters) for pick in wanted.ranked]
    problem = take(wanted.exporter.options.problems, [wanted.row])
    sizes = scratch.sizes(problem, np.zeros(len(solvers), int), [p.kernel for p in wanted.ranked])
    entries: dict[str, tuple[float, int]] = {}
    ms = 0.0
    for solver, pick, size in zip(solvers, wanted.ranked, sizes.tolist(), strict=True):
        ms = max(pick.ms, ms * 1.001)  # it sorts by time, so rounding must leave no tie
        if not np.isnan(size):
            entries.setdefault(solver, (ms, int(size)))
    entries.setdefault(fallback, (ms * _FALLBACK_SLOWDOWN, 0))
    return ";".join(
        f"{solver}:{predicted_text(ms)},{predicted_size(size)}"
        f",miopenConvolution{direction}Algo{_algorithm(solver)}"
        for solver, (ms, size) in entries.items()
    )


def _algorithm(solver: str) -> str:
    return next((name for word, name in _ALGORITHMS.items() if word in solver.lower()), "Direct")
