"""Full runs on many drops, many files and many rows. The timings are made up."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from itertools import product

import numpy as np
import pandas as pd
from common import CLI, cost_of, options

from kernel_pipeline.pipeline.stages import INGEST, STAGES, run_until
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.problems.synthetic import synthetic_problems
from kernel_pipeline.runtime.ops import LAYOUTS
from kernel_pipeline.workspace.workspace import Workspace


def table(
    problems: list[dict[str, int]], tiles: list[tuple[int, ...]], layout: str = "rcr"
) -> pd.DataFrame:
    """Makes up times by a simple law of tiles and rounds."""
    kernels = pd.DataFrame(tiles, columns=["tm", "tn", "tk"])
    kernels["kernel"] = pd.Categorical(
        f"triton_gemm_fp16_{layout}_{m}x{n}x{k}_w4_s2" for m, n, k in tiles
    )
    t = pd.DataFrame(problems).merge(kernels, how="cross")
    rounds = np.ceil(np.ceil(t.m / t.tm) * np.ceil(t.n / t.tn) / 100)
    step = t.tm * t.tn * t.tk / 4e8 + (t.tm + t.tn) * t.tk / 5e7 + 2e-5
    return t[["kernel", "m", "n", "k"]].assign(
        latency_ms=rounds * np.ceil(t.k / t.tk) * step + 0.003
    )


def drops(workspace: Workspace) -> None:
    problems = synthetic_problems("gemm_universal", on_host=False, count=100)
    tiles = list(product((32, 64, 128), (32, 64, 128), (32, 64)))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen(
        [*CLI, "ui", "--port", str(port), "--workspace", workspace.root], stderr=subprocess.DEVNULL
    ) as ui:
        for device, layout, part in product(
            ("mi210", "mi250x", "mi300a", "mi300x", "mi355x"), LAYOUTS, range(25)
        ):
            (workspace.inbox / device).mkdir(exist_ok=True)
            table(problems[part::25], tiles, layout).to_csv(
                workspace.inbox / device / f"{layout}{part}.csv", index=False
            )
        start = time.perf_counter()
        try:
            while len(read_snapshot(workspace).models) < 20 or any(
                stage.due(workspace) for stage in STAGES.values()
            ):
                time.sleep(10)
        finally:
            ui.send_signal(signal.SIGTERM)
        seconds = time.perf_counter() - start
    trained = {model.state.latest for model in read_snapshot(workspace).models}
    print(
        f"500 drops for 20 keys, by the daemon, to exports and report: {seconds:.0f} s; trainings a key: {trained}",
        flush=True,
    )


def tick(workspace: Workspace) -> None:
    """Times the inbox sensor on links to ten drops, since an unchanged file is never opened."""
    tiles = list(product((32, 64), (32, 64), (32, 64)))
    for night, problem in enumerate(synthetic_problems("gemm_universal", on_host=False, count=10)):
        first = workspace.inbox / "mi300x" / f"night{night}" / "0.csv"
        first.parent.mkdir(parents=True)
        table([problem], tiles).to_csv(first, index=False)
        for number in range(1, 1000):
            os.link(first, first.with_name(f"{number}.csv"))
    run_until(workspace, INGEST)
    start = time.perf_counter()
    waiting = INGEST.due(workspace)
    print(
        f"the inbox sensor's look at 10,000 unchanged files: {time.perf_counter() - start:.2f} s, {len(waiting)} waiting",
        flush=True,
    )


def rows(workspace: Workspace) -> None:
    tiles = list(product(range(16, 176, 16), range(16, 176, 16), (16, 32, 48, 64, 96)))
    path = workspace.inbox / "mi300x" / "all.parquet"
    path.parent.mkdir()
    table(synthetic_problems("gemm_universal", on_host=False, count=20_000), tiles).to_parquet(path)
    print(
        f"ten million rows under one key: {cost_of(*CLI, 'run', '--workspace', workspace.root)}",
        flush=True,
    )


PARTS = {part.__name__: part for part in (tick, drops, rows)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Workspace.open(scratch))
