"""How long a Triton program's first call takes, under stock Triton and under `exec`.

It needs a GPU, PyTorch, fla-core and liger-kernel. Each case is a new process with no recorded
winner. A warm compile cache has every kernel, but none of Triton's tuning results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import product
from pathlib import Path
from random import Random

from kernel_pipeline.pipeline.stages import TRAIN, run_until
from kernel_pipeline.workspace.workspace import Workspace

PROGRAM = [sys.executable, str(Path(__file__).resolve().with_name("triton_programs.py"))]
OPS = ["chunk_gla", "chunk_delta_rule", "liger_mlp"]
SIZE = (4, 2048)
MOST_TOKENS = 2**16


def other_sizes() -> list[tuple[int, int]]:
    """Draws a size from each power of two of batch and length, but for those of `SIZE`."""
    random = Random(0)
    buckets = product((1, 2, 4, 8, 16, 32), (2**power for power in range(7, 15)))
    return [
        (batch, top - 16 * random.randrange(top // 32))
        for batch, top in buckets
        if (batch, top) != SIZE and batch * top <= MOST_TOKENS
    ]


def first_call(
    op: str,
    case: str,
    cache: str,
    flags: list[str] | None = None,
    sizes: list[tuple[int, int]] | None = None,
) -> str:
    """Runs one case: under `exec` if it has `flags`, by default with a workspace of its own."""
    for result in Path(cache).glob("*/*.autotune.json"):
        result.unlink()
    command = [*PROGRAM, "first", op, case, *(f"{b}x{n}" for b, n in sizes or [SIZE])]
    if flags is not None:
        command = [sys.executable, "-m", "kernel_pipeline", "exec", *flags, "--", *command]
    variables = {"TRITON_CACHE_DIR": str(Path(cache).resolve())}
    variables["KERNEL_PIPELINE_WORKSPACE"] = f"{case}.workspace"
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | variables, check=True)
    print(f"{op}, {case}: the process took {time.perf_counter() - start:.1f} s", flush=True)
    return case


def measure(op: str, parts: list[str]) -> None:
    cases = []
    if "stock" in parts:
        cases += [first_call(op, case, "stock") for case in ("stock-cold", "stock-warm")]
    cases += [first_call(op, case, "ours", []) for case in ("cold", "warm")]
    if "length" in parts:
        cases.append(first_call(op, "after-64-tokens", "ours", [], [(1, 64), SIZE]))
        cases.append(first_call(op, "after-64-by-size", "ours", ["--by-size"], [(1, 64), SIZE]))
    if "model" in parts:
        learning = ["--workspace", "learning"]
        first_call(op, "other-sizes", "ours", [*learning, "--by-size"], other_sizes())
        start = time.perf_counter()
        run_until(Workspace.open("learning"), TRAIN)
        print(f"{len(other_sizes())} sizes: training took {time.perf_counter() - start:.0f} s")
        Path("learning/autotune/winners.txt").unlink()
        cases.append(first_call(op, "model-cold", "model", learning))
    warm = {"TRITON_CACHE_DIR": str(Path("ours").resolve())}
    subprocess.run([*PROGRAM, "steps", op, *cases], env=os.environ | warm, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=OPS, default=OPS)
    everything = ["stock", "length", "model"]
    parser.add_argument("--parts", nargs="*", choices=everything, default=everything)
    parser.add_argument("--keep", type=Path, help="a new folder for the caches and workspaces")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            (folder := (options.keep or Path(scratch)) / name).mkdir(parents=True)
            with chdir(folder):
                measure(name, options.parts)
