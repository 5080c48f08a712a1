"""How fast training and picks are, beside the last release, in one run.

The two take turns, so that a slow spell of the machine falls on both. It needs git's history.
A command is measured by its CPU time, with that of its workers.
"""

import compileall
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import yaml
from common import CLI, FILES, LARGE, POOLS, Cost, cost_of, options, training_sets
from header import MAIN

from kernel_pipeline import Selector
from kernel_pipeline.common.cores import CORES_VARIABLE, core_count
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, timings

RELEASE = "27247cc"
TODAY = Path(__file__).resolve().parents[1]
SMALL = {"24 kernels": (TODAY / "examples/timings.csv", Sidecar(device="h200"))}
SCRATCH = tempfile.TemporaryDirectory()
ASKER = """
import json, statistics, sys, time
from kernel_pipeline import Selector
selector = Selector.load(workspace=sys.argv[1])
for line in sys.stdin:
    taken = []
    for problem in json.loads(line):
        start = time.perf_counter()
        selector.best(problem)
        taken.append(time.perf_counter() - start)
    print(statistics.median(taken), flush=True)
"""


@cache
def trees() -> dict[str, Path]:
    old = Path(SCRATCH.name) / RELEASE
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=TODAY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(old, filter="data")
    for tree in (old, TODAY):
        compileall.compile_dir(tree / "kernel_pipeline", quiet=1)
    return {RELEASE: old, "today": TODAY}


def within(tree: Path, **variables: object) -> list[str]:
    """Returns the start of a command that imports the product from this tree."""
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    environment = {"PYTHONPATH": path, "PYTHONSAFEPATH": 1, **variables}
    return ["env", *(f"{name}={value}" for name, value in environment.items())]


def run_anew(shared: Path, name: str, start: list[str]) -> tuple[Path, Cost]:
    """Times `run` from a file to the report, in a new workspace."""
    path, source = (FILES | POOLS | LARGE | SMALL)[name]
    path = shared / "data" / path
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (folder / path.name).write_bytes(path.read_bytes())
    sidecar = path.with_name(f"{path.name}.source.yaml")
    settings = yaml.safe_load(sidecar.read_text()) if sidecar.exists() else {}
    settings |= source.given()
    (folder / sidecar.name).write_text(json.dumps(settings))
    command = ["run", folder / path.name, "--workspace", folder / "workspace", "--no-validate"]
    return folder / "workspace", cost_of(*start, *CLI, *command)


@cache
def workspaces(shared: Path, name: str) -> dict[str, Path]:
    return {side: run_anew(shared, name, within(tree))[0] for side, tree in trees().items()}


def in_turns(
    title: str, unit: str, rounds: int, sides: Mapping[str, Callable[[int], float]]
) -> None:
    """Prints each side's median, and the median of the rounds' ratios."""
    results = [[measure(number) for measure in sides.values()] for number in range(rounds)]
    medians = ", ".join(
        f"{side} {median(values):.3g} {unit}"
        for side, values in zip(sides, zip(*results, strict=True), strict=True)
    )
    ratio = median(old / new for old, new in results)
    print(f"{title}: {medians}; {ratio:.2f} times as fast", flush=True)


def time_full_run(shared: Path, name: str, rounds: int) -> None:
    sides = {
        side: lambda _, tree=tree: run_anew(shared, name, within(tree))[1].cpu_seconds
        for side, tree in trees().items()
    }
    in_turns(f"run, {name}, {core_count()} cores", "s", rounds, sides)


def ck(shared: Path) -> None:
    time_full_run(shared, "CK conv", 5)


def time_command(title: str, rounds: int, command: Callable[[str, int], Sequence[object]]) -> None:
    """`command` gives the arguments for a side and a round."""

    def measure(side: str, number: int) -> float:
        return cost_of(*within(trees()[side]), *CLI, *command(side, number)).cpu_seconds

    in_turns(title, "s", rounds, {side: partial(measure, side) for side in trees()})


def tiny(_: Path) -> None:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    timings(2).groupby(list("mnk")).head(4).to_csv(folder / "a.csv", index=False)
    run = ["run", folder / "a.csv", "--device", "mi300x", "--workspace"]
    time_command("run on 8 rows", 5, lambda side, number: [*run, folder / f"{side}{number}"])


def write_drops(workspace: Path, table: pd.DataFrame, first: int = 0) -> None:
    """Writes a file and a sidecar for each problem."""
    (inbox := workspace / "inbox").mkdir(parents=True, exist_ok=True)
    for number, (_, rows) in enumerate(table.groupby(list("mnk"), sort=False), first):
        rows.to_csv(inbox / f"{number}.csv", index=False)
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
        sidecar = {"device": "mi300x", "toolchain": "triton 3.6.0", "measured_at": time.isoformat()}
        (inbox / f"{number}.csv.source.yaml").write_text(yaml.safe_dump(sidecar))


def drops(_: Path) -> None:
    """Times made-up drops of 16 rows, and then what should not depend on how many there are."""
    table = timings(1700, kernels=KERNELS[:16]).sample(frac=1, random_state=0)
    numbers = table.groupby(list("mnk"), sort=False).ngroup()
    for count in (160, 1600):
        folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))

        def run(side: str, first: int, end: int) -> list[object]:
            write_drops(folder / side, table[numbers.between(first, end - 1)], first)
            return ["run", "--workspace", folder / side]

        time_command(f"run on {count:,} drops", 1, lambda side, _: run(side, 0, count))
        time_command("  one more", 1, lambda side, _: run(side, count, count + 1))
        export = ["export", "--format", "kernel-set", "--output", "-", "--workspace"]
        time_command("  export --format kernel-set", 1, lambda side, _: [*export, folder / side])


def commands(shared: Path) -> None:
    folders = workspaces(shared, "bundled GEMM")
    many = Path(SCRATCH.name) / "many.csv"
    sizes = np.exp(np.random.default_rng(0).uniform(np.log(16), np.log(8192), (100_000, 3)))
    pd.DataFrame(sizes.astype(int), columns=list("mnk")).to_csv(many, index=False)
    for title, rounds, words in (
        ("run with nothing due", 5, ["run", "--no-validate"]),
        ("select", 9, ["select", "--problem", "m=500,n=4096,k=4096"]),
        ("export --format model", 5, ["export", "--format", "model", "--output", "OUT"]),
        ("select, 100,000 problems, 142 kernels", 1, ["select", "--problems", many]),
    ):

        def command(side: str, _: int) -> list[object]:
            output = folders[side].with_name("out")
            return [*(output if w == "OUT" else w for w in words), "--workspace", folders[side]]

        time_command(title, rounds, command)
    folders = workspaces(shared, "24 kernels")
    select = ["select", "--problems", many, "--workspace"]
    time_command("The same, 24 kernels", 1, lambda side, _: [*select, folders[side]])


def miopen(shared: Path) -> None:
    time_full_run(shared, "MIOpen gfx90a", 1)


def demo(_: Path) -> None:
    def measure(tree: Path) -> float:
        workspace = tempfile.mkdtemp(dir=SCRATCH.name)
        return cost_of(*within(tree), *CLI, "demo", "--workspace", workspace).cpu_seconds

    sides = {side: lambda _, tree=tree: measure(tree) for side, tree in trees().items()}
    in_turns("demo", "s", 3, sides)


def new_problems(shared: Path, name: str, count: int) -> list[dict[str, float]]:
    """Varies the measured problems, so that no answer is a cached or a measured one."""
    (data,) = training_sets(shared, name)
    field = "k" if "k" in data.problems else "N"
    # The release knows a Tensile table's batch only under the file's name for it.
    spelling = {"batch_count": "batch"} if name in POOLS else {}
    rows = data.problems.rename(columns=spelling).to_dict("records")
    return [
        row | {field: row[field] + 16 * step}
        for step in range(1, count // len(rows) + 2)
        for row in rows
    ][:count]


def best(shared: Path, names: Sequence[str] = ("bundled GEMM", "h200 conv")) -> None:
    for name in names:
        problems = new_problems(shared, name, 600)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        askers = {
            side: subprocess.Popen(
                [*within(trees()[side]), sys.executable, "-c", ASKER, folder], **pipes
            )
            for side, folder in workspaces(shared, name).items()
        }

        def ask(asker: subprocess.Popen, number: int) -> float:
            print(json.dumps(problems[number::30]), file=asker.stdin, flush=True)
            return 1e3 * float(asker.stdout.readline())

        kernels = len(Selector.load(workspace=workspaces(shared, name)["today"]).kernels)
        sides = {side: partial(ask, asker) for side, asker in askers.items()}
        in_turns(f"a new best among {kernels:,}, {name}", "ms", 30, sides)
        for asker in askers.values():
            asker.communicate()


def pool(shared: Path) -> None:
    best(shared, ["Tensile gfx906 fp16 tn"])


def header(shared: Path) -> None:
    problems = new_problems(shared, "h200 GEMM", 200)
    lines = "".join("{m} {n} {k}\n".format(**problem) for problem in problems)
    programs = {}
    for side, workspace in workspaces(shared, "h200 GEMM").items():
        folder = workspace.parent
        export = ["export", "--format", "cpp", "--namespace", "ns", "--workspace", workspace]
        cost_of(*within(trees()[side]), *CLI, *export, "--output", folder / "selector.hpp")
        (folder / "main.cpp").write_text(MAIN.replace("FIELDS", "p.m >> p.n >> p.k"))
        subprocess.run(["c++", "-std=c++17", "-O2", "main.cpp"], cwd=folder, check=True)
        programs[side] = folder / "a.out"
    sides = {
        side: lambda _, program=program: float(
            subprocess.check_output([program], input=lines, text=True).split()[0]
        )
        for side, program in programs.items()
    }
    in_turns("the header's pick, h200 GEMM", "µs", 15, sides)


def digest_of_models(folder: Path) -> str:
    digest = hashlib.sha256()
    for key in Workspace.at(folder).model_states():
        model = Selector.load(key, workspace=folder).model
        digest.update(ModelFile(model, VersionInfo(key, 0, 0, None, {})).to_bytes())
    return digest.hexdigest()


def cores(shared: Path) -> None:
    """Sets today's code on one core beside itself on all."""
    for name in ("bundled GEMM", "MIOpen"):
        digests = set()

        def measure(count: int) -> float:
            folder, cost = run_anew(shared, name, within(TODAY, **{CORES_VARIABLE: count}))
            digests.add(digest_of_models(folder))
            return cost.seconds

        sides = {
            "one core": lambda _: measure(1),
            f"{core_count()} cores": lambda _: measure(core_count()),
        }
        in_turns(f"run, {name}", "s", 1, sides)
        print("the models are", "the same, byte for byte" if len(digests) == 1 else "NOT the same")


PARTS = {
    part.__name__: part
    for part in (ck, tiny, drops, commands, best, pool, header, demo, cores, miopen)
}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        PARTS[part](arguments.shared.resolve())
