"""A Dagster project that has kernel-pipeline's assets beside one of its own."""

from pathlib import Path

import dagster as dg

from kernel_pipeline import Selector
from kernel_pipeline.definitions import build_definitions

WORKSPACE = Path("workspace").absolute()


@dg.asset(deps=[dg.AssetKey(["kp", "model"])])
def decoder_kernel() -> None:
    """Notes which kernel the model in service picks for one layer."""
    selector = Selector.load(workspace=WORKSPACE)
    pick = selector.best({"m": 512, "n": 4096, "k": 4096})
    Path("decoder_kernel.txt").write_text(f"{pick.kernel}\n")


defs = dg.Definitions.merge(
    dg.Definitions(assets=[decoder_kernel]),
    build_definitions(WORKSPACE, prefix="kp"),
)
