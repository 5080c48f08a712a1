"""Whole commands on large generated files; `convert` beside AMD's two converters."""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import CLI, Cost, cost_of, options

from kernel_pipeline.problems.synthetic import synthetic_problems
from kernel_pipeline.runtime.names.ck.tile import STOCK_TILES
from kernel_pipeline.runtime.ops import CONV

ROWS = 1_000_000


def conv_csv(path: Path, rows: int) -> Path:
    traits = product(
        STOCK_TILES,
        ("mem", "compv3", "compv5", "compv6", "basic_v1"),
        ("", "_dsb", "_si", "_dsb_si"),
    )
    names = [
        "grouped_conv_forward_bf16_2d_{}x{}x{}".format(*tile) + f"_{pipeline}_intrawave{end}"
        for tile, pipeline, end in traits
    ]
    problems = pd.DataFrame(
        [
            CONV.defaults | problem
            for problem in synthetic_problems(
                "grouped_conv", on_host=False, count=rows // len(names)
            )
        ]
    )
    table = pd.DataFrame({"kernel": names}).merge(
        problems.rename_axis("problem_idx").reset_index(), how="cross"
    )
    speed = np.random.default_rng(0).uniform(5, 500, len(table))
    table.assign(latency_ms=CONV.flops(table) / speed / 1e9, tflops=speed, non_zero=802816).to_csv(
        path, index=False
    )
    return path


def sweep_json(path: Path, rows: int) -> Path:
    problems = synthetic_problems("gemm_universal", on_host=False, count=rows // 1000)
    random = np.random.default_rng(0)
    results = []
    for m, n, k, pipeline in product(
        range(16, 176, 16), range(16, 176, 16), range(32, 192, 32), ("mem", "compv3")
    ):
        name = f"gemm_universal_fp16_rcr_{pipeline}_default_intrawave_False_False_False_False_{m}x{n}x{k}_2x2x1_32x32x16"
        config = {
            "name": name,
            "dtype": "fp16",
            "layout": "rcr",
            "pipeline": pipeline,
            "epilogue": "default",
            "scheduler": "intrawave",
        }
        config |= dict.fromkeys(("pad_m", "pad_n", "pad_k", "persistent"), False)
        config |= dict(
            zip(
                (f"{p}_{a}" for p in ("tile", "warp", "warp_tile") for a in "mnk"),
                (m, n, k, 2, 2, 1, 32, 32, 16),
                strict=True,
            )
        )
        runs = [
            {
                "kernel_name": name,
                **p,
                "avg_time_ms": round(2e-9 * p["m"] * p["n"] * p["k"] / speed, 2),
                "tflops": speed,
                "is_valid": True,
                "error": None,
            }
            for p, speed in zip(
                problems, random.uniform(5, 500, len(problems)).round(2).tolist(), strict=True
            )
        ]
        results.append({"kernel_config": config, "benchmarks": runs})
    path.write_text(
        json.dumps({"metadata": {"dtype": "fp16", "layout": "rcr"}, "results": results}, indent=2)
    )
    return path


def tuning_log(path: Path, rows: int, samples: str = "") -> Path:
    configs = [
        f"v2:{m},{n},{k},32,16,{pack},1,1,1"
        for m, n, k, pack in product(
            (32, 64, 96, 128, 256), (32, 64, 96, 128, 256), (2, 4, 8, 16), (4, 8)
        )
    ]
    speeds = iter(np.random.default_rng(0).uniform(5, 500, rows).tolist())
    with path.open("w") as file:
        file.write(
            "DataType\tOutDataType\tChip\tnumCU\tTransA\tTransB\tG\tM\tK\tN\tPerfConfig\tTFlops\tMeasurementsMs\n"
        )
        for p, config in product(
            synthetic_problems("gemm_universal", on_host=False, count=rows // len(configs)), configs
        ):
            file.write(
                f"f16\tf16\tgfx942\t304\tFalse\tTrue\t1\t{p['m']}\t{p['k']}\t{p['n']}\t{config}\t{next(speeds)}\t{samples}\n"
            )
    return path


def convert(path: Path) -> Cost:
    return cost_of(
        *CLI,
        "convert",
        "--input",
        path,
        "--output",
        path.with_name("ours.parquet"),
        "--device",
        "mi300x",
    )


def beside(title: str, script: Path, large: Path, small: Path) -> None:
    their_cost = cost_of(
        sys.executable, script, "--input", large, "--output", large.with_name("theirs.parquet")
    )
    our_cost, tenth = (
        sorted((convert(path) for _ in range(3)), key=lambda cost: cost.seconds)[1]
        for path in (large, small)
    )
    print(
        f"{title}, {large.stat().st_size / 1e6:.0f} MB: {our_cost} against {their_cost}:"
        f" {their_cost.seconds / our_cost.seconds:.1f} times faster, {our_cost.peak_gb / their_cost.peak_gb:.2f} of"
        f" the memory; {our_cost.seconds / tenth.seconds:.1f} times the time of a tenth of the rows",
        flush=True,
    )


def csv(shared: Path, folder: Path) -> None:
    beside(
        "conv CSV",
        shared / "baseline/convert_csv_to_parquet.py",
        conv_csv(folder / "large.csv", ROWS),
        conv_csv(folder / "small.csv", ROWS // 10),
    )


def sweep(shared: Path, folder: Path) -> None:
    beside(
        "sweep JSON",
        shared / "baseline/convert_json_to_parquet.py",
        sweep_json(folder / "large.json", ROWS),
        sweep_json(folder / "small.json", ROWS // 10),
    )


def streaming(shared: Path, folder: Path) -> None:
    path = tuning_log(folder / "huge.tsv.debug", 1200, str([0.0123456] * 380_000))
    print(
        f".tsv.debug of {path.stat().st_size / 1e9:.1f} GB with cells of 4 MB: {convert(path)}",
        flush=True,
    )


def analyze(shared: Path, folder: Path) -> None:
    path = tuning_log(folder / "tuning.tsv.debug", ROWS)
    print(
        "analyze, a million rows:"
        f" {cost_of(*CLI, 'analyze', path, '--t', 'mn', '--o', folder / 'out')}",
        flush=True,
    )


def sets(shared: Path, folder: Path) -> None:
    tiles = {f"tile_{axis}": {"min": 16, "max": 400, "step": 16} for axis in "mnk"}
    tiles |= {name: [1, 2, 4, 8] for name in ("warp_m", "warp_n")}
    (folder / "set.json").write_text(
        json.dumps(
            {
                "tile_config": tiles,
                "trait_config": {
                    "pipeline": ["mem", "compv4"],
                    "scheduler": ["intrawave", "interwave"],
                },
            }
        )
    )
    print(
        "kernels --validate, a million combinations:"
        f" {cost_of(*CLI, 'kernels', '--config', folder / 'set.json', '--validate', '--arch', 'gfx942')}"
    )
    print(f"--help: {cost_of(*CLI, '--help').seconds:.2f} s")


PARTS = {part.__name__: part for part in (csv, sweep, streaming, analyze, sets)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](arguments.shared, Path(scratch))
