"""Replays recorded H100 timings through `autotune`, from an empty workspace. It needs no GPU.

The decorator, its drops, the training and the gate are the product's own. Only the launch is
replaced: a timing is looked up in the table. Half of each table's shapes are tuned, in a seeded
order, with a `run` at each stage. The other half is then scored against exhaustive tuning.
"""

import argparse
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import triton
from common import UNKNOWN_OPS
from triton.backends.compiler import GPUTarget

import kernel_pipeline
from kernel_pipeline.pipeline.stages import TRAIN, run_until
from kernel_pipeline.workspace.workspace import Workspace

STAGES = (2, 5, 20, 150)
SCHEDULES = {"staged": STAGES, "at-once": STAGES[-1:]}
TARGET = 0.98
_LAUNCH_OPTIONS = ("num_warps", "num_stages")
H100 = SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0,
    get_device_interface=lambda: SimpleNamespace(get_device_name=lambda _: "NVIDIA H100"),
    utils=SimpleNamespace(get_device_properties=lambda _: {"multiprocessor_count": 132}),
)


def replayed() -> None:
    """Stands for the kernel's source."""
    return


class RecordedKernel:
    """Stands in for a jitted function. A launch returns the recorded time."""

    fn = staticmethod(replayed)

    def __init__(self, table: pd.DataFrame, parameters: Sequence[str]) -> None:
        others = {"kernel", "is_valid", "latency_ms", *parameters}
        self.key = [name for name in table if name not in others]
        self.arg_names = ["out", *self.key]
        self.parameters = list(parameters)
        table = table.assign(ms=table["latency_ms"].where(table["is_valid"], math.inf))
        self.ms = table.pivot(index=self.key, columns=self.parameters, values="ms").sort_index()
        self.configs = [_config(dict(zip(parameters, row, strict=True))) for row in self.ms]
        self._by_pair = self.ms.to_dict("index")
        self.last_ms = math.nan
        self.timed = 0

    def run(self, _: object, *shape: int, **config: Any) -> None:
        self.last_ms = self._by_pair[shape][tuple(config[name] for name in self.parameters)]
        if math.isinf(self.last_ms):
            raise triton.OutOfResources(0, 0, "what it lacked when it was recorded")

    def do_bench(self, launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        self.timed += 1
        launch()
        return [self.last_ms] * len(quantiles)


def _config(values: dict[str, int]) -> triton.Config:
    options = {name: values.pop(name) for name in _LAUNCH_OPTIONS}
    return triton.Config(values, **options)


@dataclass(frozen=True)
class Outcome:
    efficiency: np.ndarray
    timings: np.ndarray
    """Number of timings per shape, including those that failed to launch."""


def tune(kernel: RecordedKernel, root: Path, shapes: Sequence[tuple[int, ...]]) -> Outcome:
    """Calls the kernel on each shape, as a new process does."""
    decorate = kernel_pipeline.autotune(
        kernel.configs, kernel.key, workspace=root, do_bench=kernel.do_bench
    )
    tuned = decorate(kernel)
    rows = []
    for shape in shapes:
        kernel.timed = 0
        tuned.run(SimpleNamespace(dtype="torch.float16"), *shape)
        rows.append((kernel.ms.loc[shape].min() / kernel.last_ms, kernel.timed))
    return Outcome(*np.array(rows).T)


def replay(kernel: RecordedKernel, seed: int, stages: Sequence[int]) -> Iterator[dict[str, Any]]:
    shapes = kernel.ms.index[np.random.default_rng(seed).permutation(len(kernel.ms))].tolist()
    spent = 0
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.open(Path(folder, "workspace"))
        for start, end in zip((0, *stages), stages, strict=False):
            spent += int(tune(kernel, workspace.root, shapes[start:end]).timings.sum())
            decisions = [decision for batch in run_until(workspace, TRAIN) for decision in batch]
            figures = kernel_pipeline.Selector.load(workspace=workspace.root).record.figures
            # In a copy, so that what is timed on the held-back shapes teaches nothing.
            copy = shutil.copytree(workspace.root, Path(folder, f"after_{end}"))
            scored = tune(kernel, copy, shapes[max(STAGES) :])
            yield {
                "shapes": end,
                "seed": seed,
                "mean": round(float(scored.efficiency.mean()), 4),
                "worst": round(float(scored.efficiency.min()), 4),
                "timings": round(float(scored.timings.mean()), 2),
                "median": float(np.median(scored.timings)),
                "spent": spent,
                "scored": figures.problems if figures else 0,
                "gate": " ".join(decision.action for decision in decisions) or "no new data",
            }


def main() -> None:
    tables = {name.removeprefix("h100 "): entry for name, entry in UNKNOWN_OPS.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds data/")
    parser.add_argument("--only", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runs", nargs="+", choices=list(SCHEDULES), default=list(SCHEDULES))
    options = parser.parse_args()
    triton.runtime.driver.set_active(H100)
    warnings.filterwarnings("ignore", ".*has no model")
    rows = []
    for schedule, seed, name in product(options.runs, options.seeds, options.only):
        path, source = tables[name]
        table = pd.read_csv(options.shared / "data" / path)
        kernel = RecordedKernel(table, source.kernel_parameters)
        for row in replay(kernel, seed, SCHEDULES[schedule]):
            rows.append({"table": f"{name} ({len(kernel.configs)})", "run": schedule} | row)
            print(rows[-1], flush=True)
    summary = (
        pd.DataFrame(rows)
        .groupby(["table", "run", "shapes"], sort=False)
        .agg(
            mean=("mean", "mean"),
            lowest_seed=("mean", "min"),
            worst_shape=("worst", "min"),
            timings=("timings", "mean"),
            median=("median", "median"),
            spent_so_far=("spent", "mean"),
        )
    )
    print(summary.round(3).to_string())
    if summary["lowest_seed"].min() < TARGET:
        raise SystemExit(f"a mean is under {TARGET:.0%} of exhaustive tuning")


if __name__ == "__main__":
    main()
