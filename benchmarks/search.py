"""How near the best kernel a search gets for its builds, beside Optuna and Kernel Tuner.

Every search is replayed: it sees a recorded timing only once it has chosen that pair. A build is a
distinct configuration. A figure is the best time over that of the search's winner, as a mean over
problems and seeds. The peers need the extra [benchmarks].
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from common import options, seeded
from transfer import efficiency

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.sweeps.search import Limits
from kernel_pipeline.pipeline.tables import merged, read_frame
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline_tests.stand_ins.replay import replay_search

SEEDS = range(10)
PEER_SEEDS = range(5)
WIDE_PARAMETERS = ["BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP_M", "num_warps", "num_stages"]
WIDE_KEY = {"device": "h100", "op_type": "gemm_universal", "dtype": "fp16", "layout": "rcr"}
HUB_TABLES = [
    f"{op}_{gpu}" for op in ("convolution", "dedispersion") for gpu in ("mi250x", "w6600")
]
STRATEGIES = ("genetic_algorithm", "hybrid_vndx", "adaptive_tabu_greywolf", "bayes_opt")
SPIKE = 1.1  # a repeat that is slower than the first timing by more is capped


@dataclass(frozen=True)
class Table:
    """A whole space. The matrices have a row a problem and a column a kernel of `data`."""

    data: TrainingSet
    seen_ms: np.ndarray
    judged_ms: np.ndarray
    """An independent second timing where there is one. No search sees it."""

    def share_of_best(self, timed: np.ndarray) -> float:
        winners = np.where(timed, self.seen_ms, np.inf).argmin(axis=1)
        chosen = self.judged_ms[np.arange(len(winners)), winners]
        return float(np.mean(self.judged_ms.min(axis=1) / chosen))


def table_of(rows: pd.DataFrame, fields: list[str], parameters: list[str], **key: str) -> Table:
    sidecar = Sidecar(kernel_parameters=parameters, problem_columns=fields, **key)
    timings = rows.drop(columns="repeat_ms", errors="ignore")
    ((model_key, part),) = read_frame(timings, sidecar, Settings(), lambda _: None).by_key()
    data = merged(model_key, part, Settings(), "the table")

    def positions(known: pd.DataFrame, names: list[str]) -> np.ndarray:
        index = pd.MultiIndex.from_frame(known[names].astype(int))
        return index.get_indexer(pd.MultiIndex.from_frame(rows[names]))

    places = positions(data.problems, fields), positions(data.kernels, parameters)
    seen, judged = np.full((2, len(data.problems), len(data.kernels)), np.inf)
    seen[data.problem, data.kernel] = data.pairs["latency_ms"]
    judged[places] = rows.get("repeat_ms", np.nan)
    return Table(data, seen, np.where(np.isnan(judged), seen, np.minimum(judged, SPIKE * seen)))


def wide_rows(shared: Path) -> pd.DataFrame:
    return pd.read_csv(shared / "data" / "h100" / "gemm_wide.csv.gz")


def wide_tables(shared: Path) -> Iterator[tuple[str, Table]]:
    rows = wide_rows(shared)
    is_first = rows.groupby(list("mnk"), sort=False).ngroup() < 20
    for title, keep in (("the first 20 problems", is_first), ("the other 30", ~is_first)):
        yield (
            title,
            table_of(rows[keep].reset_index(drop=True), list("mnk"), WIDE_PARAMETERS, **WIDE_KEY),
        )


def hub_table(shared: Path, name: str) -> Table:
    rows = pd.read_csv(shared / "data" / "kernel-tuner" / f"{name}.csv.gz")
    parameters = list(rows.columns[:-1])
    # The device's profile is of no use here, since no parameter is a tile of a GEMM.
    return table_of(rows.assign(size=1), ["size"], parameters, device="mi250x", op_type=name)


def ours(table: Table, limits: Limits, seeds: range = SEEDS, cores: int = 2) -> float:
    data = table.data
    runs = []
    for seed in seeds:
        settings = seeded(seed)
        start = time.process_time()
        rows = replay_search(data, np.ones(len(data.problems), bool), limits, settings, cores=cores)
        seconds = time.process_time() - start
        timed = np.zeros(table.seen_ms.shape, bool)
        timed[data.problem[rows], data.kernel[rows]] = True
        runs.append((table.share_of_best(timed), timed.any(axis=0).sum(), timed.sum(), seconds))
    share, builds, timings, seconds = np.mean(runs, axis=0)
    print(
        f"  ours, {cores} cores: {share:.4f} (deviation {np.std(runs, axis=0)[0]:.4f}) with"
        f" {builds:.0f} builds and {timings:.0f} timings; choosing took {seconds:.1f} s",
        flush=True,
    )
    return share


def optuna_tpe(table: Table, problem: int, trials: int, seed: int) -> list[int]:
    """Returns the distinct kernels that it tries. A combination outside the space costs nothing."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    kernels = table.data.kernels
    axes = {name: sorted(set(kernels[name])) for name in kernels}
    columns = {row: column for column, row in enumerate(kernels.itertuples(index=False, name=None))}
    ms = table.seen_ms[problem]
    penalty = 2 * ms[np.isfinite(ms)].max()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1000 * seed + problem))
    tried = {}
    for _ in range(trials):
        trial = study.ask()
        row = tuple(axis[trial.suggest_int(name, 0, len(axis) - 1)] for name, axis in axes.items())
        if row in columns:
            tried[columns[row]] = None
        study.tell(trial, np.log(min(ms[columns[row]], penalty) if row in columns else penalty))
    return list(tried)


def kernel_tuner(table: Table, problem: int, strategy: str, builds: int, seed: int) -> list[int]:
    """Returns the first `builds` distinct kernels that it tries."""
    import random

    from kernel_tuner.interface import tune_cache

    kernels = table.data.kernels.astype(int)
    names = list(kernels)
    columns = {row: column for column, row in enumerate(kernels.itertuples(index=False, name=None))}
    entries = {
        ",".join(map(str, row)): dict(zip(names, row, strict=True))
        | {"time": ms if np.isfinite(ms) else "RuntimeFailedConfig"}
        for row, ms in zip(columns, table.seen_ms[problem].tolist(), strict=True)
    }
    cache = {
        "device_name": "replay",
        "kernel_name": "replay",
        "problem_size": [1],
        "tune_params_keys": names,
        "tune_params": {name: sorted(set(kernels[name].tolist())) for name in names},
        "objective": "time",
        "cache": entries,
    }
    random.seed(1000 * seed + problem)
    np.random.seed(1000 * seed + problem)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        (path := Path(folder) / "cache.json").write_text(json.dumps(cache))
        results, _ = tune_cache(
            str(path), strategy=strategy, strategy_options={"max_fevals": builds}, quiet=True
        )
    rows = (tuple(result[name] for name in names) for result in results)
    return list(dict.fromkeys(columns[row] for row in rows if row in columns))[:builds]


def peer(title: str, table: Table, tune: Callable[[int, int], list[int]]) -> float:
    """Tunes one problem at a time. Its builds are shared between problems, as a cache would."""
    runs = []
    for seed in PEER_SEEDS:
        timed = np.zeros(table.seen_ms.shape, bool)
        for problem in range(len(timed)):
            timed[problem, tune(problem, seed)] = True
        runs.append((table.share_of_best(timed), timed.any(axis=0).sum()))
    share, builds = np.mean(runs, axis=0)
    print(f"  {title}: {share:.4f} with {builds:.0f} builds", flush=True)
    return share


def wide(shared: Path) -> None:
    for title, table in wide_tables(shared):
        print(f"{title}: timing everything gives {table.share_of_best(True):.4f}")
        for builds in (200, 120):
            ours(table, Limits(builds=builds))
        ours(table, Limits(builds=200), cores=16)
        ours(table, Limits(pairs=1000), PEER_SEEDS)


def unseen(shared: Path) -> None:
    """Trains on a search of the first 20 problems, and scores its picks on the other 30."""
    rows = wide_rows(shared)
    data = table_of(rows, list("mnk"), WIDE_PARAMETERS, **WIDE_KEY).data
    first = pd.MultiIndex.from_frame(rows[list("mnk")].drop_duplicates()[:20])
    searched = pd.MultiIndex.from_frame(data.problems[list("mnk")].astype(int)).isin(first)
    shares = []
    for seed in PEER_SEEDS:
        found = replay_search(data, searched, Limits(builds=200), seeded(seed))
        drawn = np.random.default_rng(seed).permutation(len(data.kernels))[:200]
        timings = (
            np.isin(np.arange(len(data.pairs)), found),
            searched[data.problem] & np.isin(data.kernel, drawn),
        )
        shares.append([efficiency(data, ~searched, timed, None).mean() for timed in timings])
    search, random = np.mean(shares, axis=0)
    print(f"a model of 200 builds: {search:.4f} from a search, {random:.4f} from a random draw")


def wide_peers(shared: Path) -> None:
    for title, table in wide_tables(shared):
        print(title)
        for n in (50, 150):
            peer(f"TPE, {n} trials each", table, lambda p, s, n=n, t=table: optuna_tpe(t, p, n, s))
        for n in (50, 100):
            peer(
                f"Kernel Tuner's {STRATEGIES[0]}, {n} each",
                table,
                lambda p, s, n=n, t=table: kernel_tuner(t, p, STRATEGIES[0], n, s),
            )


def hub(shared: Path) -> None:
    for builds in (100, 200):
        shares = [ours(hub_table(shared, name), Limits(builds=builds)) for name in HUB_TABLES]
        print(f"{builds} builds: {np.mean(shares):.4f}")


def hub_peers(shared: Path) -> None:
    tables = {name: hub_table(shared, name) for name in HUB_TABLES}
    for builds in (100, 200):
        for strategy in STRATEGIES:
            shares = [
                peer(
                    name, t, lambda p, s, t=t, how=strategy, n=builds: kernel_tuner(t, p, how, n, s)
                )
                for name, t in tables.items()
            ]
            print(f"{builds} builds, {strategy}: {np.mean(shares):.4f}")


PARTS = {part.__name__: part for part in (wide, unseen, hub, wide_peers, hub_peers)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        PARTS[part](arguments.shared)
