"""What a selector costs the program that it ships in: its start, a new question, a repeated one.

Each way is a fresh process, and the ways take turns. Costs are beyond numpy's own import.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import CLI, options, trained

from kernel_pipeline.problems.synthetic import synthetic_problems
from kernel_pipeline.workspace.workspace import Workspace

TABLES = {"bundled GEMM": "gemm_universal", "bundled conv": "grouped_conv"}
ROUNDS = 9
WAYS = {
    "the Python export": "from picker import selector",
    "from_file": "from kernel_pipeline import Selector; selector = Selector.from_file('m.kpmodel')",
    "load": "from kernel_pipeline import Selector; selector = Selector.load(workspace='workspace')",
}
PROGRAM = """
import json, sys, time

def megabytes():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) * 1024 / 1e6

start = time.perf_counter()
import numpy
with_numpy, before = time.perf_counter(), megabytes()
LOAD
loaded = time.perf_counter()
problems = json.loads(sys.argv[1])
selector.best(problems.pop())
memory = megabytes() - before
first = time.perf_counter()
for problem in problems:
    selector.best(problem)
picked = time.perf_counter()
for problem in problems * 100:
    selector.best(problem)
repeated = (time.perf_counter() - picked) / 100 / len(problems)
print(json.dumps([with_numpy - start, loaded - with_numpy, memory, (picked - first) / len(problems), repeated]))
"""


def measure(shared: Path, name: str, folder: Path) -> None:
    workspace = Workspace.open(folder / "workspace")
    selector = trained(workspace, shared, name)
    selector.save(folder / "m.kpmodel")
    export = ["export", "--format", "python", "--output", "picker", "--workspace", "workspace"]
    subprocess.run([*CLI, *export], cwd=folder, check=True)
    problems = json.dumps(synthetic_problems(TABLES[name], on_host=False, count=100))
    costs: dict[str, list[list[float]]] = {way: [] for way in WAYS}
    for _ in range(ROUNDS):
        for way, load in WAYS.items():
            command = [sys.executable, "-c", PROGRAM.replace("LOAD", load), problems]
            costs[way].append(json.loads(subprocess.check_output(command, cwd=folder)))
    size = (folder / "m.kpmodel").stat().st_size
    print(f"{name}: {len(selector.kernels)} kernels, a file of {size / 1e6:.2f} MB")
    for way, runs in costs.items():
        numpy, load, memory, new, repeated = map(median, zip(*runs, strict=True))
        print(
            f"  {way}: import and load {load:.3f} s ({load / numpy:.2f} of numpy's import),"
            f" {memory:.1f} MB with the first pick; a new `best` {new * 1e3:.2f} ms, a repeated"
            f" one {repeated * 1e6:.1f} µs ({new / repeated:.0f} times as fast)",
            flush=True,
        )


if __name__ == "__main__":
    arguments = options(__doc__, list(TABLES))
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            measure(arguments.shared, name, Path(scratch))
