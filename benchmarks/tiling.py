"""How well ops that the product does not know are picked: with a declared tiling, an inferred one, and none."""

from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import options, seeded

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import normalize_file
from kernel_pipeline.timings.merge import merge
from kernel_pipeline.timings.scoring import folds_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import cross_validate
from kernel_pipeline.training.fit import Trainer

SETTINGS = Settings()
SEEDS = range(4)  # one alone moves a slowest quarter by up to two points
_BUSY = "experts * (1 - (1 - top_k / experts) ** tokens)"
AS_GEMM = {
    "attention": {"batch": "batch * heads", "m": "seqlen_q", "n": "head_dim"}
    | {"k": "seqlen_k - causal * seqlen_q // 2"}
    | {"tile_m": "BLOCK_M", "tile_n": 128, "tile_k": "BLOCK_N"},
    "moe": {"batch": _BUSY, "m": f"tokens * top_k / ({_BUSY})"},
    "rmsnorm": {"m": "rows", "k": "cols", "tile_m": "ROWS", "tile_k": "BLOCK"},
}


def training_set(path: Path, as_gemm: dict | None) -> TrainingSet:
    columns = pd.read_csv(path, nrows=1).columns
    parameters = [name for name in columns if name.isupper() or name.startswith("num_")]
    sidecar = Sidecar(device="h100", kernel_parameters=parameters, as_gemm=as_gemm)
    ((key, table),) = normalize_file(path, sidecar, SETTINGS).by_key()
    return merge(key, Catalog.load(SETTINGS).named("h100"), [table])


def efficiency(data: TrainingSet, folds: np.ndarray) -> str:
    trainers = (Trainer(data, seeded(seed).training) for seed in SEEDS)
    picks = pd.concat(cross_validate(trainer, folds)["model"]["best_of_1"] for trainer in trainers)
    return f"{picks.mean():.4f} ({picks.quantile(0.1):.3f})"


if __name__ == "__main__":
    arguments = options(__doc__, list(AS_GEMM))
    for op in arguments.only:
        for way in ("declared", "inferred", "no tiling"):
            path = arguments.shared / "data" / "h100" / f"{op}.csv.gz"
            data = training_set(path, AS_GEMM[op] if way == "declared" else None)
            slowest = np.where(data.best_ms() > np.quantile(data.best_ms(), 0.75), 0, -1)
            blind = mock.patch("kernel_pipeline.training.features.search_tiling", lambda *_: None)
            with blind if way == "no tiling" else nullcontext():
                print(
                    f"{op}, {way}: 5 folds {efficiency(data, folds_of(data, 5))}; largest quarter"
                    f" {efficiency(data, slowest)}; {Trainer(data, SETTINGS.training).features.tiling}",
                    flush=True,
                )
