"""How often the first pick is a solver that MIOpen's gfx90a find-db does not list.

AMD's find-dbs keep each problem's four fastest solvers. So a solver that a line of four lacks may
be slow, or may not apply. On a shorter line, nothing was cut.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import options, training_sets

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.exporting.cpp.distillation import distill
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.scoring import score_picks
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.student import fit_student

KEPT = 4
TESTED = 3000
SEEDS = (0, 1, 2)
SIZES = {"small": 1500, "large": 9000}


def surely_applies(problems: pd.DataFrame, solvers: pd.Index) -> np.ndarray:
    """Marks the picks that pass all of `IsApplicable`, for the solvers whose test is short."""
    p = CONV.filled(columns_of(problems))
    is_small = 4 * sum(CONV.elements(p, None)) < 2**31
    is_plain = (p["Y"] * p["X"] * p["stride_h"] * p["stride_w"] == 1) & (
        p["pad_h"] + p["pad_w"] == 0
    )
    by_assembly = solvers.str.fullmatch(r"ConvAsmImplicitGemmGTCDynamic\w+XdlopsNHWC")
    by_gemm = solvers.str.fullmatch(r"GemmFwd1x1_0_1|Gemm(Bwd|Wrw)1x1_stride1")
    is_usual = (p["G"] == 1) & (p["C"] > 4)
    return is_small & ((by_assembly & is_usual) | (by_gemm & is_plain))


def score(data: TrainingSet, count: int, seed: int) -> dict[str, float]:
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(data.timed_count))
    known, tested = shuffled[:count], shuffled[count:][-TESTED:]
    model = Trainer(data, Settings().training).fit(np.isin(data.problem, known))["model"]
    selector = Selector(ModelFile(model, VersionInfo(str(data.about.key), 1, 1, None, {})))
    candidates = selector.choose(None)
    problems = data.problems.iloc[tested]
    fields = selector.read_problems(problems)
    log_ms = selector.grid(fields, candidates).log_ms
    ranking = candidates.positions[log_ms.argsort(axis=1)]
    efficiency = score_picks(data, tested[:, None], ranking).efficiency
    efficiency[np.isinf(np.sort(log_ms, axis=1))] = 0
    unlisted = efficiency[:, 0] == 0
    is_sure = surely_applies(problems, data.kernels.index[ranking[:, 0]])
    student = distill(
        selector, selector.read_problems(data.problems.iloc[known]), candidates, fit_student
    )
    header_picks = data.find_kernels(name or "" for name in student.picks(fields))
    of_header = np.nan_to_num(score_picks(data, tested, header_picks).efficiency)
    header_sure = surely_applies(problems, data.kernels.index[header_picks])
    return {
        "unlisted %": 100 * unlisted.mean(),
        "may not apply %": 100 * (unlisted & ~is_sure).mean(),
        "on a short line %": 100 * (unlisted & (data.timed_count[tested] < KEPT)).mean(),
        "efficiency": efficiency[:, 0].mean(),
        "skipping": efficiency[np.arange(len(tested)), (efficiency > 0).argmax(axis=1)].mean(),
        "header unlisted %": 100 * (of_header == 0).mean(),
        "header may not apply %": 100 * ((of_header == 0) & ~header_sure).mean(),
        "header efficiency": of_header.mean(),
    }


def main(shared: Path, sizes: list[str]) -> None:
    rows = {
        (f"{key.variant} {key.dtype}", SIZES[size]): pd.DataFrame(
            score(data, SIZES[size], seed) for seed in SEEDS
        ).mean()
        for data in training_sets(shared, "MIOpen gfx90a")
        if (key := data.about.key).layout == "nchw"
        for size in sizes
        if len(data.problems) >= SIZES[size] + TESTED
    }
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    arguments = options(__doc__, list(SIZES))
    main(arguments.shared, arguments.only)
