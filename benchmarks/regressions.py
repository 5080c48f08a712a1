"""How often `compare` cries wolf, how often it finds a slowdown, and what it costs.

The two sides are the real passes over each H200 table. A slowdown is seeded into the new side.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from common import CLI, FILES, cost_of, options, training_sets

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.speed_history import update_histories
from kernel_pipeline.pipeline.stages import INGEST, run_until
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.tables import merged, read_frame
from kernel_pipeline.timings.comparing.compare import Compared, fastest_rows
from kernel_pipeline.timings.comparing.record import ModelChanges
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import Workspace

TABLES = ["h200 GEMM", "h200 conv"]
LIMIT = 0.03
SEEDS = 100
Random = np.random.Generator


def some_problems(count: float) -> Callable[[TrainingSet, Random], np.ndarray]:
    def choose(data: TrainingSet, random: Random) -> np.ndarray:
        size = int(count * len(data.problems) if count <= 1 else count)
        return np.isin(data.problem, random.permutation(len(data.problems))[:size])

    return choose


def some_kernels(count: float) -> Callable[[TrainingSet, Random], np.ndarray]:
    def choose(data: TrainingSet, random: Random) -> np.ndarray:
        size = int(count * len(data.kernels) if count < 1 else count)
        return np.isin(data.kernel, random.permutation(len(data.kernels))[:size])

    return choose


PARTS = {
    "whole": some_problems(1),
    "half of the problems": some_problems(0.5),
    "half of the kernels": some_kernels(0.5),
    "half of the rows": lambda data, random: random.random(len(data.pairs)) < 0.5,
    "40 problems": some_problems(40),
    "10 problems": some_problems(10),
    "3 kernels": some_kernels(3),
    "1 kernel": some_kernels(1),
}


def with_times(data: TrainingSet, ms: np.ndarray) -> TrainingSet:
    return replace(data, pairs=data.pairs.assign(latency_ms=ms))


def slowed(data: TrainingSet, pairs: np.ndarray | bool, factor: float | np.ndarray) -> TrainingSet:
    return with_times(data, data.pairs["latency_ms"].to_numpy() * np.where(pairs, factor, 1))


def is_quiet(changes: ModelChanges) -> bool:
    """An alarm is any finding at all, also of a speed-up, and not only a failed check."""
    named = changes.slower or changes.faster or changes.now_failing or changes.all_kernels
    return not (named or changes.over(LIMIT))


def trial(old: TrainingSet, new: TrainingSet, random: Random) -> dict[str, bool]:
    def changes(data: TrainingSet) -> ModelChanges:
        return Compared(old, data, limit=LIMIT).changes

    def names_only_it(data: TrainingSet) -> bool:
        found = changes(data)
        named = [shift.kernel for shift in (*found.slower, *found.faster)]
        return named == [new.kernels.index[winner]] and bool(found.over(LIMIT))

    rows = fastest_rows(old, old.works)
    winner = random.choice(np.unique(old.kernel[rows[rows >= 0]]))
    is_winner = new.kernel == winner
    present = np.unique(new.problem)
    quarter = random.permutation(present)[: round(len(present) / 4)]
    size = new.problems.iloc[:, 0].to_numpy(float) + random.random(len(new.problems)) / 2
    largest = present[np.argsort(-size[present])][: len(quarter)]
    everything = changes(slowed(new, True, 1.05))
    is_alone = len(np.unique(new.kernel)) < 3
    return {
        "false alarms": not is_quiet(changes(new)),
        "a winner 10%": names_only_it(slowed(new, is_winner, 1.1)),
        "30% on a random quarter": names_only_it(
            slowed(new, is_winner & np.isin(new.problem, quarter), 1.3)
        ),
        "30% on the largest quarter": names_only_it(
            slowed(new, is_winner & np.isin(new.problem, largest), 1.3)
        ),
        "everything 5%": bool(everything.over(LIMIT))
        and (is_alone or (bool(everything.all_kernels) and not everything.slower)),
    }


def sides(passes: list[TrainingSet], part: str, random: Random) -> list[TrainingSet]:
    first, second = passes[:: random.choice([1, -1])]
    if part == "each pair's two timings at random":
        swaps = random.random(len(first.pairs)) < 0.5
        times = [data.pairs["latency_ms"].to_numpy() for data in (first, second)]
        return [with_times(first, np.where(swaps, *times[::order])) for order in (1, -1)]
    if part == "other halves of the rows":
        return [data.with_pairs(random.random(len(data.pairs)) < 0.5) for data in (first, second)]
    kept = PARTS[part](first, random)
    return [first.with_pairs(kept), second.with_pairs(kept)]


def detection(shared: Path) -> None:
    for name in TABLES:
        passes = [*training_sets(shared, name), *training_sets(shared, f"{name}, second pass")]
        rows = {}
        for part in [*PARTS, "other halves of the rows", "each pair's two timings at random"]:
            counts: Counter[str] = Counter()
            for random in map(np.random.default_rng, range(SEEDS)):
                outcome = trial(*sides(passes, part, random), random)
                counts.update({case: int(hit) for case, hit in outcome.items()})
            rows[part] = {case: f"{count / SEEDS:.0%}" for case, count in counts.items()}
        print(f"{name}, {SEEDS} seeds\n{pd.DataFrame(rows).T.to_string()}", flush=True)


def real_noise(shared: Path) -> np.ndarray:
    """Returns each pair's second time over its first, in the GEMM table."""
    (first,), (second,) = (training_sets(shared, TABLES[0] + end) for end in ("", ", second pass"))
    return (second.pairs["latency_ms"] / first.pairs["latency_ms"]).dropna().to_numpy()


def made_up(problems: int, kernels: int, random: Random) -> pd.DataFrame:
    sizes = 16 * random.permutation(np.arange(1, problems + 1))
    table = pd.DataFrame({"m": np.repeat(sizes, kernels), "n": 4096, "k": 4096})
    table["kernel"] = np.tile([f"gemm_fp16_{number}" for number in range(kernels)], problems)
    return table.assign(latency_ms=(0.02 + table["m"] / 1e4) * random.uniform(1, 4, len(table)))


def many_kernels(shared: Path) -> None:
    """Made-up times of 5,000 kernels, with noise and spikes that are drawn from the real passes."""
    noise, seeds = real_noise(shared), 50
    for problems in (1, 2, 3, 10, 50):
        table = made_up(problems, 5000, np.random.default_rng(0))
        rows = read_frame(table, Sidecar(device="h200"), Settings(), lambda _: None)
        old = merged(*next(rows.by_key()), Settings(), "it")
        counts: Counter[str] = Counter()
        for random in map(np.random.default_rng, range(seeds)):
            new = slowed(old, True, random.choice(noise, len(old.pairs)))
            counts.update({case: int(hit) for case, hit in trial(old, new, random).items()})
        found = ", ".join(f"{case} {count / seeds:.0%}" for case, count in counts.items())
        print(f"5,000 kernels on {problems} problems: {found}", flush=True)


def speed(shared: Path) -> None:
    """Beside the least that anyone would write: pandas reads both files and joins them."""
    random, noise = np.random.default_rng(0), real_noise(shared)
    join = "import sys, pandas as p; a, b = map(p.read_csv, sys.argv[1:]);"
    join += "a.merge(b, on=['m', 'n', 'k', 'kernel'])"
    for problems, kernels in ((40, 24), (200, 5000), (10_000, 100), (250_000, 4)):
        old = made_up(problems, kernels, random)
        is_slowed = (old["kernel"] == "gemm_fp16_0") & (old["m"] > old["m"].median())
        factor = random.choice(noise, len(old)) * np.where(is_slowed, 1.3, 1)
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("old.csv", "new.csv")]
            old.to_csv(files[0], index=False)
            old.assign(latency_ms=old["latency_ms"] * factor).to_csv(files[1], index=False)
            ours = cost_of(*CLI, "compare", *files, "--device", "h200")
            theirs = cost_of(sys.executable, "-c", join, *files)
        print(f"{problems:,} problems × {kernels:,} kernels: compare {ours}; a join {theirs}")


def history(shared: Path) -> None:
    """Times all that the history adds to a `run`, on the night that follows 365 others."""
    source, sidecar = FILES[TABLES[0]]
    table, noise = pd.read_csv(shared / "data" / source).drop(columns="tflops"), real_noise(shared)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.open(Path(folder, "workspace"))

        def add(night: int) -> None:
            path = Path(folder, f"night{night}.parquet")
            ms = table["latency_ms"] * random.choice(noise, len(table))
            table.assign(latency_ms=ms).to_parquet(path)
            date = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night)
            about = Sidecar(measured_at=date, toolchain=f"rocm 7.{night // 90}")
            inbox.add(workspace, path, about.over(sidecar))
            path.unlink()

        def seconds() -> float:
            run_until(workspace, INGEST)
            start = time.perf_counter()
            assert not update_histories(workspace)
            return time.perf_counter() - start

        for night in range(365):
            add(night)
        print(f"365 nights of {len(table):,} rows, all at once: {seconds():.1f} s")
        add(365)
        print(f"one more night: {seconds():.2f} s; none: {seconds():.2f} s")
        start = time.perf_counter()
        speeds = read_snapshot(workspace).model(next(iter(workspace.drops.ledger().keys)))
        assert speeds.is_speed_current and speeds.speed_history
        print(f"reading it for a status or a check: {time.perf_counter() - start:.2f} s")
        slow = sum(night.slowed_pairs > 0 for night in speeds.speed_history.nights)
        print(f"{len(speeds.speed_history.points)} nights are plotted; {slow} raised an alarm")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (detection, many_kernels, speed, history)}
    arguments = options(__doc__, list(parts))
    for part in arguments.only:
        parts[part](arguments.shared)
