"""The real data that the benchmarks share, and how they run a process."""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline import Selector
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.demo import EXAMPLES
from kernel_pipeline.pipeline.stages import TRAIN, run_until
from kernel_pipeline.pipeline.tables import read_file
from kernel_pipeline.timings.merge import merge
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.suspects import find_suspects, without_suspects
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import Workspace

CLI = [sys.executable, "-m", "kernel_pipeline"]
_REFERENCE_NAMES = (
    r"ref_[a-z]+_(?P<dtype>[a-z0-9]+)_(?P<tile_m>\d+)x(?P<tile_n>\d+)x(?P<tile_k>\d+)"
    r"_w(?P<num_warps>\d+)_s(?P<num_stages>\d+)"
)
_H200 = {"device": "h200", "kernel_pattern": _REFERENCE_NAMES}
_BACK_ENDS = ["ck_ua_ms", "ck_pagedkv_ms", "ck_splitkv_ms", "triton_2d_ms", "triton_3d_ms"]
FILES = {
    "h200 GEMM": ("h200/gemm.csv.gz", Sidecar(op_type="gemm_universal", **_H200)),
    "h200 conv": ("h200/conv.csv.gz", Sidecar(op_type="grouped_conv", variant="forward", **_H200)),
    "CK conv": ("ck/training_data_forward_bf16_20.csv", Sidecar(device="mi355x")),
    "MIOpen": ("miopen/gfx942130.HIP.fdb.txt.bz2", Sidecar()),
    "aiter attention": (
        "aiter/attention_backends.csv",
        Sidecar(
            device="mi355x",
            op_type="paged_attention",
            time_columns=_BACK_ENDS,
            ignore=("idx", "trace_count", "best"),
        ),
    ),
    "bundled GEMM": (EXAMPLES / "h200_triton_gemm.csv.gz", Sidecar(device="h200")),
    "bundled conv": (EXAMPLES / "h200_triton_conv.csv.gz", Sidecar(device="h200")),
    "h100 fp16 rcr": ("h100/gemm_fp16_rcr.csv.gz", Sidecar(device="h100")),
    "h100 bf16 rrr": ("h100/gemm_bf16_rrr.csv.gz", Sidecar(device="h100")),
}
# Each has a sidecar. Which gfx906 card it was is not recorded.
POOLS = {
    f"Tensile {name.replace('_', ' ')}": (
        f"tensile/{name}.csv.gz",
        Sidecar(device="mi50" if "gfx906" in name else "mi100"),
    )
    for name in ("gfx906_fp16_nn", "gfx906_fp16_tn", "gfx908_fp32_nt", "gfx906_fp32_grid_nn")
}
UNKNOWN_OPS = {
    f"h100 {op}": (f"h100/{op}.csv.gz", Sidecar(device="h100", kernel_parameters=names.split()))
    for op, names in {
        "attention": "BLOCK_M BLOCK_N num_warps num_stages",
        "moe": "BLOCK_SIZE_M BLOCK_SIZE_N BLOCK_SIZE_K num_warps num_stages",
        "rmsnorm": "ROWS BLOCK num_warps num_stages",
    }.items()
}
LARGE = {"MIOpen gfx90a": ("miopen/gfx90a68.HIP.fdb.txt.bz2", Sidecar())}
SECOND_PASSES = {
    f"{name}, second pass": (FILES[name][0].replace(".csv", "_second_pass.csv"), FILES[name][1])
    for name in ("h200 GEMM", "h200 conv")
}


def options(description: str, parts: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--shared", type=Path, default=Path("../shared"), help="holds data/ and baseline/"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser.parse_args()


def training_sets(shared: Path, name: str) -> list[TrainingSet]:
    """Makes a training set for each model key in the file."""
    path, sidecar = (FILES | POOLS | UNKNOWN_OPS | LARGE | SECOND_PASSES)[name]
    table = read_file(shared / "data" / path, sidecar, Settings(), lambda _: None)
    catalog = Catalog.load(Settings())
    sets = [merge(key, catalog.named(key.device), [part]) for key, part in table.by_key()]
    lone_jump = Settings().promotion.lone_jump
    return [without_suspects(data, find_suspects(data, lone_jump)) for data in sets]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.2f} GB"


def cost_of(*command: object) -> Cost:
    """Measures a whole process. A small launcher starts it, as a child inherits its parent's peak."""
    launcher = (
        "import resource, subprocess, sys;"
        "code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_maxrss, used.ru_utime + used.ru_stime); sys.exit(code)"
    )
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)], capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stderr[-2000:]}")
    kilobytes, cpu_seconds = map(float, process.stdout.split())
    return Cost(time.perf_counter() - start, kilobytes * 1024 / 1e9, cpu_seconds)


def trained(workspace: Workspace, shared: Path, name: str) -> Selector:
    path, sidecar = (FILES | POOLS)[name]
    inbox.add(workspace, shared / "data" / path, sidecar)
    run_until(workspace, TRAIN)
    return Selector.load(workspace=workspace.root)


def seeded(seed: int) -> Settings:
    settings = Settings()
    vars(settings)["training"] = settings.training.model_copy(update={"seed": seed})
    return settings
