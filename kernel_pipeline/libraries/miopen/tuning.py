"""Which of MIOpen's times were tuned ones. On any other problem, a solver runs untuned."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.export.exporter import Exporter, Options
from kernel_pipeline.export.ranking import Wanted
from kernel_pipeline.libraries.miopen.workload import as_command
from kernel_pipeline.runtime.ops.conv import output_sizes
from kernel_pipeline.timings.companions import companion_of
from kernel_pipeline.workspace.copies import COMPANION
from kernel_pipeline.workspace.drop_index import drop_folder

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
