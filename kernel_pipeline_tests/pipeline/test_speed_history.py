"""Each new drop beside those before it: the check, its end, and the history of times."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.pipeline import speed_history
from kernel_pipeline.pipeline.speed_history import update_histories
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.report.findings import run_check
from kernel_pipeline_tests.pipeline.test_compare import LOSER, SIZES, WINNER, best_ms, scaled
from kernel_pipeline_tests.support import KERNELS, KEY, call, configure, drop, ingest, timings


@pytest.fixture
def night(workspace):
    """Adds a night, and returns the names of the drops whose slowdown then stands."""
    paths = []

    def add(change=1.0, **sidecar):
        table = timings(80, night=len(paths))
        table = change(table) if callable(change) else scaled(table, change)
        paths.append(drop(workspace, f"{len(paths)}.csv", table, **sidecar))
        return standing(workspace)

    return add


def history_of(workspace):
    ingest(workspace)
    assert update_histories(workspace) == {}
    return read_snapshot(workspace).model(KEY).speed_history


def standing(workspace):
    history_of(workspace)
    findings = run_check(read_snapshot(workspace), "no_slowdown").findings
    assert all(finding.severity == "error" for finding in findings)
    return [int(finding.text.split("/")[1].split(".")[0]) for finding in findings]


def test_a_slowdown_stands_until_the_timings_recover(night):
    assert [night(factor) for factor in (1, 1, 1.3, 1.3, 1)] == [[], [], [2], [3], []]


def test_small_slowdowns_add_up(night):
    assert [night(1.012**count) for count in range(4)] == [[], [], [], [3]]


def test_a_speed_up_becomes_the_mark(night):
    assert [night(factor) for factor in (1, 0.8, 0.8, 1)] == [[], [], [], [3]]


def test_a_night_of_other_problems_or_of_a_few_does_not_end_it(night):
    night()
    assert night(lambda table: scaled(table, 1.5, table.kernel == WINNER)) == [1]
    assert night(lambda table: table.assign(m=table.m + 1)) == [1]
    assert night(lambda table: table[table.kernel != WINNER]) == [1]
    assert night(lambda table: table.head(40 * len(KERNELS))) == [1]
    assert night() == []


def test_what_a_drop_lacks_is_no_slowdown_unless_a_new_toolchain_has_lost_it(night, workspace):
    def without_winner(table):
        return scaled(table, 2, table.kernel != WINNER)[table.kernel != WINNER]

    night(lambda table: scaled(table, 2, table.kernel != WINNER), toolchain="rocm 7.1")
    assert night(without_winner, toolchain="rocm 7.1") == []
    assert night(lambda table: scaled(table, 3)[table.kernel == LOSER], toolchain="rocm 7.1") == []
    assert np.ptp(np.log([point.ms for point in history_of(workspace).points])) < 0.01
    assert night(without_winner, toolchain="rocm 7.2") == [3]
    assert night(without_winner, toolchain="rocm 7.2") == [4]
    assert call("accept", "--reason", "it was withdrawn").code == 0
    assert night(without_winner, toolchain="rocm 7.2") == []


@pytest.mark.parametrize(
    "toolchains",
    [("rocm 7.1", "rocm 7.2"), ("cc, sources " + "b" * 16, "cc, sources " + "a" * 16), (None, "x")],
)
def test_a_new_toolchain_or_an_edit_is_compared_too(night, toolchains):
    night(toolchain=toolchains[0])
    assert night(1.3, toolchain=toolchains[1]) == [1]


def test_an_older_release_comes_first_whenever_it_arrives(night):
    night(1.3, toolchain="rocm 7.2")
    assert night(toolchain="rocm 7.1") == [0]


def test_renumbered_kernels_are_compared_by_their_best_times(workspace):
    for build, (turn, factor) in enumerate([(0, 1), (5, 1), (9, 1.2)]):
        table = scaled(timings(40, night=build), factor)
        table["kernel"] = (table.kernel.map(KERNELS.index) + turn) % len(KERNELS)
        drop(workspace, f"{build}.csv", table, toolchain=f"rocm 7.{build}")
    ingest(workspace)
    update_histories(workspace)
    (key,) = workspace.drops.ledger().keys
    nights = read_snapshot(workspace).model(key).speed_history.nights
    assert [night.stands for night in nights] == [False, False, True]
    assert nights[2].ratio == pytest.approx(1.2, rel=0.01)


def test_a_person_accepts_it_with_a_reason(night, workspace):
    night()
    assert "no slowdown to accept" in call("accept", "--reason", "why not").err
    assert night(1.3) == [1]
    assert call("accept").code == call("accept", "--reason", " ").code == 2
    assert call("accept", "--reason", "a fix for overflows").code == 0
    shutil.rmtree(workspace.root / "cache")
    assert standing(workspace) == []
    assert [night(factor) for factor in (1.3, 1.4)] == [[], [3]]
    assert [entry.reason for entry in workspace.model(KEY).state().accepted.values()] == [
        "a fix for overflows"
    ]


def test_the_limit_the_workload_and_a_removed_file_count(night, workspace):
    heavy = timings(80)[SIZES].iloc[0]
    night()
    assert night(1.1) == [1]
    configure(workspace, upkeep={"slowdown_limit": 0.2})
    assert standing(workspace) == []
    assert night(lambda table: scaled(table, 2, (table[SIZES] == heavy).all(axis=1))) == []
    heavy.to_frame().T.to_csv(workspace.settings_folder / "calls.csv", index=False)
    configure(workspace, workload={"files": ["calls.csv"]})
    assert standing(workspace) == [2]
    (workspace.inbox / "mi300x" / "2.csv").unlink()
    assert standing(workspace) == []


def test_a_drop_in_quarantine_sets_no_mark(night, workspace):
    night()
    night(lambda table: scaled(table, 0.3, table.kernel == WINNER))
    with workspace.model(KEY).changing_state() as state:
        state.quarantined[history_of(workspace).nights[1].drop] = "it jumped"
    assert night() == []


def test_a_further_night_reads_two_drops_and_gives_what_a_fresh_start_does(
    night, workspace, monkeypatch
):
    random = np.random.default_rng(0)
    for _ in range(6):
        factor, share = random.choice([0.8, 1, 1, 1.2]), random.choice([0.4, 1])
        night(lambda table, f=factor, s=share: scaled(table, f).sample(frac=s, random_state=random))
    read, gather = [], speed_history.gather
    monkeypatch.setattr(speed_history, "gather", lambda *a, **k: read.append(a) or gather(*a, **k))
    night(1.1)
    assert len(read) == 2
    resumed = history_of(workspace)
    (workspace.root / "cache" / "speed" / KEY / "resume" / "pairs.parquet").write_text("damaged")
    assert history_of(workspace) == resumed
    assert len(read) == 2 + 7


def test_the_history_is_of_the_problems_that_the_nights_share(workspace):
    full = timings(40)
    problem = full.groupby(SIZES).ngroup()
    drop(workspace, "first.csv", full)
    drop(workspace, "fewer.csv", scaled(full, 1.01)[problem < 30])
    for part in (0, 1):
        drop(workspace, f"part{part}.csv", scaled(full, 2)[problem % 2 == part])
    history = history_of(workspace)
    ms = np.exp(np.log(best_ms(full[problem < 30])).mean())
    assert history.problems == 30
    assert [point.ms for point in history.points] == pytest.approx([ms, 1.01 * ms, 2 * ms])


@pytest.mark.usefixtures("without_jobs")
def test_run_status_and_the_report_say_so(workspace):
    configure(workspace, exports={"formats": ["model"]})
    drop(workspace, "first.csv", timings(40), toolchain="rocm 7.1")
    drop(workspace, "<b>.csv", scaled(timings(40, night=1), 1.3), toolchain="rocm 7.2")
    called = call("run")
    line = "(rocm 7.2) is slower than before: the best times are 30% slower"
    assert (called.code, called.out.count(line)) == (0, 1)
    page = (workspace.root / "reports" / "report.html").read_text()
    assert f"&lt;b&gt;.csv {line}" in page.partition("<h2")[0]
    speed = json.loads(call("status", "--json").out)["models"][0]["speed"]
    assert (len(speed["slowdowns"]), len(speed["nights"])) == (1, 2)
    call("accept", "--reason", "it is known")
    assert "slower" not in call("run").out
    assert "That is accepted: it is known" in call("status").out
    assert ">Slower<" not in (workspace.root / "reports" / "report.html").read_text()


def test_a_file_that_is_overwritten_each_night_is_compared_unless_it_is_corrected(workspace):
    first = timings(40)
    for table in (scaled(first, 0.5, first.kernel == WINNER), first, timings(40, night=1)):
        drop(workspace, "0.csv", table)
        assert standing(workspace) == []
    drop(workspace, "0.csv", scaled(timings(40, night=2), 1.3))
    assert standing(workspace) == [0]
    assert len(history_of(workspace).points) == 3


def test_small_slowdowns_add_up_although_the_winners_change(night):
    def winners(count):
        def change(table):
            best = table.loc[table.groupby(SIZES).latency_ms.idxmin()]
            others = [KERNELS[(place + count) % len(KERNELS)] for place in range(len(best))]
            return scaled(best, 1.02**count).assign(kernel=others)

        return change

    assert [night(winners(count)) for count in range(3)] == [[], [], [2]]


def test_a_slow_night_still_sets_the_mark_for_a_new_kernel(night):
    def with_new_kernel(factor, winner_factor):
        def change(table):
            added = scaled(table[table.kernel == WINNER], factor)
            table = scaled(table, winner_factor, table.kernel == WINNER)
            return pd.concat([table, added.assign(kernel=WINNER.replace("w4", "w8"))])

        return change

    night()
    assert night(with_new_kernel(0.5, 1.5)) == [1]
    assert night(with_new_kernel(0.75, 1)) == [2]


def test_a_toolchain_that_lost_many_winners_is_slower(night):
    night(toolchain="rocm 7.1")
    assert night(lambda table: table[table.kernel.isin(KERNELS[:8])], toolchain="rocm 7.2") == [1]


def test_an_accepted_slowdown_does_not_come_back_when_its_last_night_goes(night, workspace):
    assert [night(factor) for factor in (1, 1.3, 1.3)] == [[], [1], [2]]
    call("accept", "--reason", "it is known")
    (workspace.inbox / "mi300x" / "2.csv").unlink()
    assert standing(workspace) == []
