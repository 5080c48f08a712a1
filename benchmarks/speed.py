"""How fast training and picks are, beside the release at commit a18de0d, in one run.

The two take turns, so that a slow spell of the machine falls on both. It needs git's history.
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
from functools import cache, partial
from pathlib import Path
from statistics import median

import yaml
from common import CLI, FILES, LARGE, POOLS, cost_of, options, training_sets
from header import MAIN

from kernel_pipeline import Selector
from kernel_pipeline.common.cores import CORES_VARIABLE, core_count
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.workspace.workspace import Workspace

RELEASE = "a18de0d"
TODAY = Path(__file__).resolve().parents[1]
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


def run_anew(shared: Path, name: str, start: list[str]) -> tuple[Path, float]:
    """Times `run` from a file to the report, in a new workspace."""
    path, source = (FILES | POOLS | LARGE)[name]
    path = shared / "data" / path
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (folder / path.name).write_bytes(path.read_bytes())
    sidecar = path.with_name(f"{path.name}.source.yaml")
    settings = yaml.safe_load(sidecar.read_text()) if sidecar.exists() else {}
    settings |= source.given()
    if name in POOLS:  # the release knows no MI50, and the name does not bear on the speed
        settings["device"] = "mi100"
    (folder / sidecar.name).write_text(json.dumps(settings))
    command = ["run", folder / path.name, "--workspace", folder / "workspace", "--no-validate"]
    return folder / "workspace", cost_of(*start, *CLI, *command).seconds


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
        side: lambda _, tree=tree: run_anew(shared, name, within(tree))[1]
        for side, tree in trees().items()
    }
    in_turns(f"run, {name}, {core_count()} cores", "s", rounds, sides)


def ck(shared: Path) -> None:
    time_full_run(shared, "CK conv", 9)


def miopen(shared: Path) -> None:
    time_full_run(shared, "MIOpen gfx90a", 1)


def demo(_: Path) -> None:
    def measure(tree: Path) -> float:
        workspace = tempfile.mkdtemp(dir=SCRATCH.name)
        return cost_of(*within(tree), *CLI, "demo", "--workspace", workspace).seconds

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


def best(shared: Path, names: Sequence[str] = ("h200 GEMM", "h200 conv")) -> None:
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
            folder, seconds = run_anew(shared, name, within(TODAY, **{CORES_VARIABLE: count}))
            digests.add(digest_of_models(folder))
            return seconds

        sides = {
            "one core": lambda _: measure(1),
            f"{core_count()} cores": lambda _: measure(core_count()),
        }
        in_turns(f"run, {name}", "s", 1, sides)
        print("the models are", "the same, byte for byte" if len(digests) == 1 else "NOT the same")


PARTS = {part.__name__: part for part in (ck, best, pool, header, demo, cores, miopen)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        PARTS[part](arguments.shared.resolve())
