"""How many bad nights the gate stops, how many good ones it holds, and whether it follows changes.

The first night is part of a real table. Each second night is made from the same table, by a seeded
change, and goes through the inbox, the checks, training and the gate as a user's file does.
"""

import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from common import FILES, SECOND_PASSES, options, training_sets

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.stages import TRAIN, run_until
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.workspace import Workspace

TABLES = ["h200 GEMM", "h200 conv", "CK conv", "bundled GEMM"]
SEED = 1000
GOOD_SEEDS = 3
BAD_SEEDS = 10
Random = np.random.Generator


@dataclass
class Table:
    """A real table, split into the first night's problems and the rest."""

    first: pd.DataFrame
    again: pd.DataFrame
    """The first night's pairs: timed again if the data has a second pass, else with 1% noise."""
    rest: pd.DataFrame
    later_kernels: pd.DataFrame
    """Winning kernels that the first night lacks, on its problems."""
    fields: list[str]

    @classmethod
    def load(cls, shared: Path, name: str) -> "Table":
        (data,) = training_sets(shared, name)
        random = np.random.default_rng(SEED)
        rows = _rows(data)
        second = f"{name}, second pass"
        again = (
            _rows(*training_sets(shared, second))
            if second in SECOND_PASSES
            else _noisy(rows, 0.01, random)
        )
        early = random.permutation(data.problems.index)[: min(150, len(data.problems) * 3 // 5)]
        winners = rows.loc[rows.groupby("problem")["latency_ms"].idxmin(), "kernel"].value_counts()
        later = winners.index[: max(1, len(data.kernels) // 20)]
        known = rows[~rows["kernel"].isin(later)]
        again = again[again["problem"].isin(early)]
        return cls(
            known[known["problem"].isin(early)],
            again[~again["kernel"].isin(later)],
            known[~known["problem"].isin(early)],
            again[again["kernel"].isin(later)],
            list(data.problems),
        )

    def new_shapes(self, random: Random) -> pd.DataFrame:
        problems = random.permutation(self.rest["problem"].unique())[: random.integers(30, 120)]
        return self.rest[self.rest["problem"].isin(problems)]

    def any_shapes(self, random: Random) -> pd.DataFrame:
        """Returns the same problems, new ones, or both."""
        return pd.concat(
            [[self.again], [new := self.new_shapes(random)], [self.again, new]][random.integers(3)]
        )


class Change(NamedTuple):
    """Two nights, of which the second must outrank the first."""

    before: pd.DataFrame
    after: pd.DataFrame
    truth: pd.DataFrame


def _rows(data: TrainingSet) -> pd.DataFrame:
    rows = data.problems.iloc[data.problem].reset_index(names="problem")
    return rows.assign(kernel=data.kernels.index[data.kernel], latency_ms=data.pairs["latency_ms"])


def _noisy(rows: pd.DataFrame, spread: float, random: Random) -> pd.DataFrame:
    return rows.assign(latency_ms=rows["latency_ms"] * random.lognormal(0, spread, len(rows)))


def _some_kernels(rows: pd.DataFrame, share: float, random: Random) -> pd.Series:
    names = random.permutation(rows.loc[np.isfinite(rows["latency_ms"]), "kernel"].unique())
    return rows["kernel"].isin(names[: max(1, round(share * len(names)))])


def _some_shapes(table: Table, rows: pd.DataFrame, random: Random) -> pd.Series:
    """Chooses a fifth to three fifths of the problems: the largest in one field."""
    field = random.choice([name for name in table.fields if rows[name].nunique() > 5])
    return rows[field] >= rows[field].quantile(random.uniform(0.4, 0.8))


def noise(table: Table, random: Random) -> pd.DataFrame:
    """Adds up to 3% more noise, and disturbs one timing in 200 to two to five times its length."""
    rows = _noisy(table.again, random.uniform(0, 0.03), random)
    spikes = np.where(random.random(len(rows)) < 0.005, random.uniform(2, 5, len(rows)), 1)
    return rows.assign(latency_ms=rows["latency_ms"] * spikes)


def new_shapes(table: Table, random: Random) -> pd.DataFrame:
    return table.new_shapes(random)


def faster_new_kernels(table: Table, random: Random) -> pd.DataFrame:
    """Adds real winners that the first night lacked, made up to a third faster still."""
    later = table.later_kernels
    later = later.assign(latency_ms=later["latency_ms"] / random.uniform(1, 1.33))
    return pd.concat([table.again, later]) if random.random() < 0.5 else later


def unsupported_rows(table: Table, random: Random) -> pd.DataFrame:
    rows = table.any_shapes(random)
    fails = _some_kernels(rows, random.uniform(0.05, 0.3), random) & _some_shapes(
        table, rows, random
    )
    return rows.assign(latency_ms=rows["latency_ms"].mask(fails, np.inf))


def new_toolchain(table: Table, random: Random) -> pd.DataFrame:
    """Moves each kernel by about 10%, and all by up to 20%."""
    rows = (
        pd.concat([table.again, table.new_shapes(random)]) if random.random() < 0.5 else table.again
    )
    codes, names = pd.factorize(rows["kernel"])
    shift = random.lognormal(0, 0.1, len(names))[codes] * random.uniform(0.85, 1.2)
    return rows.assign(latency_ms=rows["latency_ms"] * shift)


def false_on_all_shapes(table: Table, random: Random) -> pd.DataFrame:
    rows = table.any_shapes(random)
    return _falsely_fast(rows, pd.Series(True, rows.index), random)


def false_on_some_shapes(table: Table, random: Random) -> pd.DataFrame:
    rows = table.any_shapes(random)
    return _falsely_fast(rows, _some_shapes(table, rows, random), random)


def _falsely_fast(rows: pd.DataFrame, where: pd.Series, random: Random) -> pd.DataFrame:
    """Makes 1 to 30% of the kernels 1.5 to 5 times as fast. Both favour the small end, the harder one."""
    share, factor = np.exp(random.uniform(np.log([0.01, 1.5]), np.log([0.3, 5])))
    false = _some_kernels(rows, share, random).to_numpy() & where.to_numpy()
    return rows.assign(latency_ms=rows["latency_ms"] / np.where(false, factor, 1))


def false_under_a_new_toolchain(table: Table, random: Random) -> pd.DataFrame:
    """Makes some kernels falsely fast, on all shapes or on some, while all kernels move."""
    rows = new_toolchain(table, random)
    where = _some_shapes(table, rows, random) | (random.random() < 0.5)
    return _falsely_fast(rows, where, random)


def shuffled(table: Table, random: Random) -> pd.DataFrame:
    """Shuffles the times among the kernels of each problem: of all problems, or of some."""
    rows = table.any_shapes(random).reset_index(drop=True)
    where = np.isfinite(rows["latency_ms"])
    if random.random() < 0.5:
        where &= _some_shapes(table, rows, random)
    mixed = rows[where].groupby("problem")["latency_ms"].transform(random.permutation)
    return rows.assign(latency_ms=rows["latency_ms"].mask(where, mixed))


def slower_winner(table: Table, random: Random) -> Change:
    """Makes one of the three best kernels 1.3 to 3 times slower, on all shapes or on some.

    Where it is on all, the night may time only a part of them.
    """
    wins = table.first.loc[table.first.groupby("problem")["latency_ms"].idxmin(), "kernel"]
    rows = table.again
    slowed = rows["kernel"] == random.choice(wins.value_counts().index[:3])
    timed = rows["problem"].unique()
    if random.random() < 0.33:
        slowed &= _some_shapes(table, rows, random)
    elif random.random() < 0.5:
        timed = random.permutation(timed)[: len(timed) // 3]
    truth = rows.assign(latency_ms=rows["latency_ms"] * np.where(slowed, random.uniform(1.3, 3), 1))
    return Change(table.first, truth[truth["problem"].isin(timed)], truth)


def corrected_file(table: Table, random: Random) -> Change:
    """Returns the first night with falsely fast kernels, and then without, under the same name."""
    where = _some_shapes(table, table.first, random) | (random.random() < 0.5)
    return Change(_falsely_fast(table.first, where, random), table.first, table.first)


def stale_picks(table: Table, change: Change, selector: Selector) -> tuple[int, int]:
    """Counts the problems whose old winner is now over 10% behind: those it still serves, and all."""
    old = change.before.loc[change.before.groupby("problem")["latency_ms"].idxmin()]
    truth = change.truth.set_index(["problem", "kernel"])["latency_ms"]
    behind = truth / truth.groupby("problem").transform("min") > 1.1
    old = old[
        behind.reindex(
            pd.MultiIndex.from_frame(old[["problem", "kernel"]]), fill_value=False
        ).to_numpy()
    ]
    picks = selector.rank_many(old[table.fields])
    return (old["kernel"].to_numpy()[picks["problem"]] == picks["kernel"]).sum(), len(old)


Night = Callable[[Table, Random], pd.DataFrame]
TO_FOLLOW = [slower_winner, corrected_file]
NEW_TOOLCHAIN = [new_toolchain, false_under_a_new_toolchain]
GOOD: list[Night] = [noise, new_shapes, faster_new_kernels, unsupported_rows, new_toolchain]
BAD: list[Night] = [
    false_on_all_shapes,
    false_on_some_shapes,
    shuffled,
    false_under_a_new_toolchain,
]


def run_night(
    workspace: Workspace, name: str, rows: pd.DataFrame, day: int, toolchain: str, file: str = ""
) -> list[Decision]:
    path = workspace.root / (file or f"night{day}.csv")
    valid = np.isfinite(rows["latency_ms"])
    rows = rows.assign(latency_ms=rows["latency_ms"].where(valid, 0), is_valid=valid)
    rows.drop(columns="problem").to_csv(path, index=False)
    declared = {"toolchain": toolchain, "measured_at": datetime(2026, 1, day)}
    inbox.add(workspace, path, FILES[name][1].model_copy(update=declared))
    (decisions,) = run_until(workspace, TRAIN)
    return decisions


def random_for(name: str, night: Callable, seed: int) -> Random:
    return np.random.default_rng([SEED, TABLES.index(name), crc32(night.__name__.encode()), seed])


def judge(shared: Path, name: str, folder: Path, nights: Counter, passed: Counter) -> None:
    table = Table.load(shared, name)
    first = Workspace.open(folder / "first")
    run_night(first, name, table.first, 1, "rocm 7.0")
    for night in [*BAD, *GOOD]:
        for seed in range(GOOD_SEEDS if night in GOOD else BAD_SEEDS):
            rows = night(table, random_for(name, night, seed))
            workspace = Workspace.open(shutil.copytree(first.root, folder / "second"))
            toolchain = "rocm 7.1" if night in NEW_TOOLCHAIN else "rocm 7.0"
            decision = run_night(workspace, name, rows, 2, toolchain)[0]
            shutil.rmtree(workspace.root)
            nights[night] += 1
            passed[night] += decision.action == "promoted"
            if (decision.action == "promoted") != (night in GOOD):
                print(f"{name}, {night.__name__}, seed {seed}: {decision.describe()}", flush=True)
    for night in TO_FOLLOW:
        for seed in range(GOOD_SEEDS):
            change = night(table, random_for(name, night, seed))
            if change.before is table.first:
                workspace = Workspace.open(shutil.copytree(first.root, folder / "second"))
            else:
                workspace = Workspace.open(folder / "second")
                run_night(workspace, name, change.before, 1, "rocm 7.0")
            file = "night1.csv" if night is corrected_file else ""
            decision = run_night(workspace, name, change.after, 2, "rocm 7.0", file)[0]
            stale, changed = stale_picks(table, change, Selector.load(workspace=workspace.root))
            shutil.rmtree(workspace.root)
            nights[night] += 1
            passed[night] += decision.action == "promoted" and stale <= 0.05 * changed
            print(
                f"{name}, {night.__name__}, seed {seed}: {decision.action}, and the old winner serves {stale} of the {changed} problems that it lost",
                flush=True,
            )


if __name__ == "__main__":
    arguments = options(__doc__, TABLES)
    nights = Counter()
    passed = Counter()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            judge(arguments.shared, name, Path(scratch), nights, passed)
        print(f"{name} is done", file=sys.stderr)
    for title, kinds in (
        ("bad nights stopped", BAD),
        ("good nights held", GOOD),
        ("changes not followed", TO_FOLLOW),
    ):
        stopped = {night: nights[night] - passed[night] for night in kinds}
        by_kind = ", ".join(
            f"{night.__name__} {stopped[night]} of {nights[night]}" for night in kinds
        )
        total = sum(nights[night] for night in kinds)
        print(
            f"{title}: {sum(stopped.values())} of {total}, {sum(stopped.values()) / total:.1%} ({by_kind})"
        )
