"""`evaluate`, against sums that are worked out here from the picks of `select`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector, evaluate, read
from kernel_pipeline.common.files import checksums
from kernel_pipeline.common.intervals import interval_of_ratio
from kernel_pipeline.pipeline.stages import EXPORT, run_until
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, call, catch_up, configure, drop, timings
from kernel_pipeline_tests.surface import unpack_workspace

FIELDS = list("mnk")
SHIPPED = KERNELS[8]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    configure(workspace, exports={"formats": ["cpp"]})
    drop(workspace, "a.csv", timings())
    catch_up(workspace)
    drop(workspace, "b.csv", timings(10, seed=1))
    run_until(workspace, EXPORT)
    return workspace.root


@pytest.fixture
def table(trained, tmp_path):
    """Both versions saw 10 of its problems, the second 10 more, and neither the last 20."""
    shutil.copytree(trained, tmp_path / "workspace")
    parts = [timings(night=1).head(180), timings(10, seed=1, night=1), timings(20, seed=7)]
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(calls=1 + rows.index // 18 % 7 * 100)


@pytest.fixture
def scored(tmp_path):
    def run(table, *flags):
        table.to_csv(tmp_path / "t.csv", index=False)
        called = call("evaluate", tmp_path / "t.csv", "--json", *flags)
        assert called.code == 0, called.err
        return json.loads(called.out)

    return run


def picks_of(table, version=None):
    problems = table[FIELDS].drop_duplicates(ignore_index=True)
    return problems.assign(kernel=Selector.load(version=version).rank_many(problems)["kernel"])


def by_hand(table, picks):
    best = table.groupby(FIELDS)["latency_ms"].transform("min")
    picked = table.assign(best=best).merge(picks)
    efficiency = picked["best"] / picked["latency_ms"]
    return {
        "efficiency_mean": efficiency.mean(),
        "efficiency_p10": efficiency.quantile(0.1),
        "total_ms": (picked["calls"] * picked["latency_ms"]).sum(),
        "oracle_ms": (picked["calls"] * picked["best"]).sum(),
    }


def agrees(result, expected):
    return {name: result[name] for name in expected} == pytest.approx(expected)


def test_the_figures_agree_with_sums_by_hand_and_nothing_is_stored(table, scored, tmp_path):
    before = checksums(tmp_path / "workspace")
    figures = scored(
        table, "--version", 1, "--version", 2, "--baseline", SHIPPED, "--weight", "calls"
    )
    assert checksums(tmp_path / "workspace") == before
    first, second, baseline = figures["results"]
    assert [result["name"] for result in figures["results"]] == [
        "version 1",
        "version 2",
        "baseline",
    ]
    shipped = by_hand(table, pd.DataFrame({"kernel": [SHIPPED]}))
    assert agrees(first, by_hand(table, picks_of(table, 1)) | {"in_training": 10, "untimed": 0})
    assert agrees(second, by_hand(table, picks_of(table, 2)) | {"in_training": 20})
    assert agrees(baseline, shipped)
    assert agrees(figures, {"problems": 40, "oracle_ms": shipped["oracle_ms"], "in_training": 20})
    assert second["speedup"] == pytest.approx(shipped["total_ms"] / second["total_ms"])
    assert second["speedup_interval"][0] < second["speedup"] < second["speedup_interval"][1]
    new = table.tail(360)
    assert figures["unseen"]["problems"] == 20
    assert agrees(figures["unseen"]["results"][1], by_hand(new, picks_of(new, 2)))

    selectors = [Selector.load(version=number) for number in (1, 2)]
    for frame in (table, read(tmp_path / "t.csv", device="mi300x")):
        assert evaluate(selectors, frame, baseline=SHIPPED, weight="calls") == figures
    by_row = evaluate(selectors, table.drop(columns="calls"), SHIPPED, table["calls"].to_numpy())
    assert by_row == figures
    assert by_row.table["weight"] @ by_row.table["baseline ms"] == pytest.approx(
        shipped["total_ms"]
    )


@pytest.mark.renders
def test_untimed_and_failed_picks_are_counted_and_regressions_lead(table, scored, tmp_path):
    picked = (
        table.reset_index().merge(picks_of(table)).query("kernel != @SHIPPED")["index"].tolist()
    )
    table = table.assign(is_valid=table.index != picked[0]).drop(picked[1:4])
    table.loc[picked[4], "latency_ms"] *= 50
    result, _ = scored(table, "--baseline", SHIPPED, "--weight", "calls")["results"]
    expected = by_hand(table[table["is_valid"]], picks_of(table))
    assert agrees(result, {"untimed": 3, "failed": 1, "compared": 36})
    assert result["total_ms"] == pytest.approx(expected["total_ms"])
    assert result["efficiency_mean"] == pytest.approx(expected["efficiency_mean"] * 36 / 37)
    assert len(result["untimed_picks"]) == 3
    total = scored(table, "--weight", "calls")["oracle_ms"]
    assert result["left_out_share"] == pytest.approx(1 - expected["oracle_ms"] / total)
    failed, slow = result["regressions"][:2]
    assert failed["ms"] is None
    assert slow["problem"] == "m={m},n={n},k={k}".format(**table.loc[picked[4]])

    files = ["--plot", tmp_path / "p.png", "--output", tmp_path / "scores.csv"]
    shown = call("evaluate", tmp_path / "t.csv", "--baseline", SHIPPED, "--weight", "calls", *files)
    for message in (
        "cannot run",
        "a total leaves out",
        "20 of the 40 problems were in the training",
    ):
        assert message in shown.out
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv(tmp_path / "scores.csv")["version 2 ms"].isna().sum() == 3


def test_a_column_that_tells_kernels_apart_splits_no_problem(table, scored):
    assert scored(
        table.assign(stages=table.index % 3, M=table.index % 2), "--weight", "calls"
    ) == scored(table, "--weight", "calls")


def test_a_workload_weights_its_own_problems(table, scored, tmp_path):
    used = table.head(54)
    lines = [
        f"- {{function: matmul, M: {n}, N: {m}, K: {k}, transA: T, transB: N, a_type: f16_r, b_type: f16_r, call_count: {calls}}}\n"
        for m, n, k, calls in [*used[[*FIELDS, "calls"]].drop_duplicates().to_numpy(), (1, 2, 3, 101)]
    ]  # fmt: skip
    (tmp_path / "log.yaml").write_text("".join(lines * 2))
    figures = scored(table.drop(columns="calls"), "--workload", tmp_path / "log.yaml")
    assert figures["problems"] == 3
    assert agrees(
        figures["results"][0], by_hand(used.assign(calls=2 * used["calls"]), picks_of(used))
    )
    assert "lacks 1 of the workload's 4 problems, with 25.0% of their calls" in figures["notes"][0]


def test_a_baseline_in_every_form(table, scored, tmp_path):
    table = table.assign(calls=1)
    today = table.groupby(FIELDS).sample(1, random_state=0).head(30)[[*FIELDS, "kernel"]]
    expected = by_hand(table, today) | {"untimed": 10}
    other = today.assign(kernel=SHIPPED)
    forms = [
        today.rename(columns=str.upper).to_csv(index=False),
        pd.concat([other.assign(rank=2), today.assign(rank=1)]).to_csv(index=False),
        pd.concat([other.assign(latency_ms=9.5), today.assign(latency_ms=8.5)]).to_csv(index=False),
        today.rename(columns={"kernel": "kernelName"}).assign(splitK=0, us=5).to_csv(index=False),
        "".join(f"GemmTunableOp_Half_TN,tn_{n}_{m}_{k},{name}\n" for m, n, k, name in today.values),
    ]
    table = table.drop(columns="calls")
    for text in forms:
        (tmp_path / "today.csv").write_text(text)
        assert agrees(scored(table, "--baseline", tmp_path / "today.csv")["results"][1], expected)
    assert agrees(evaluate(Selector.load(), table, today)["results"][1], expected)
    assert evaluate(Selector.load(), table, Selector.load())["results"][0]["speedup"] == 1


def test_the_exported_header_is_compiled_and_scored(table, scored, tmp_path):
    (path,) = (tmp_path / "workspace").glob("exports/*/selector.hpp")
    every_name = "|".join(KERNELS)
    path.write_text(pd.Series([path.read_text()]).str.replace(every_name, SHIPPED, regex=True)[0])
    _, header = scored(table, "--header", "--weight", "calls")["results"]
    assert header["name"] == "header"
    assert agrees(header, by_hand(table, pd.DataFrame({"kernel": [SHIPPED]})) | {"in_training": 20})


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({}, ["--baseline", "no_such"], "'no_such' is no file, and no kernel of"),
        ({}, ["--weight", "weight"], "no column 'weight'"),
        ({"calls": lambda t: t.index % 2}, ["--weight", "calls"], "calls differs between the rows"),
        ({"calls": -1}, ["--weight", "calls"], "calls must be a number from 0"),
        ({"calls": 0}, ["--weight", "calls"], "every calls is 0"),
        ({"is_valid": False}, [], "t.csv: it has no valid timing"),
        ({}, ["--version", 9], "has no version 9"),
    ],
)
def test_a_mistake_is_named(table, tmp_path, change, flags, cause):
    table.assign(**change).to_csv(tmp_path / "t.csv", index=False)
    called = call("evaluate", tmp_path / "t.csv", *flags)
    assert called.code
    assert cause in called.err


def test_a_table_of_another_device_is_scored_with_a_warning(table):
    with pytest.warns(UserWarning, match="its device is mi355x, and the model's mi300x"):
        assert evaluate(Selector.load(), table, weight="calls", device="mi355x")["problems"] == 40
    with pytest.raises(PipelineError, match="lacks k"):
        evaluate(Selector.load(), table.drop(columns=["k", "calls"]))


def test_a_version_of_the_first_release_knows_its_training_problems(tmp_path):
    root = unpack_workspace(1, tmp_path)
    path = max((root / "inbox").rglob("*.csv"), key=lambda file: file.stat().st_size)
    assert (seen := evaluate(Selector.load(), path)["in_training"]) > 0
    Selector.load().save(tmp_path / "model")
    assert evaluate(Selector.from_file(tmp_path / "model"), path)["in_training"] == seen


@pytest.mark.parametrize("count", [20, 200])
def test_the_interval_of_a_speedup_holds_the_true_one(count):
    random = np.random.default_rng(0)
    below = random.lognormal(0, 1, (150, count))
    above = below * random.lognormal(0.2, 0.3, below.shape)
    intervals = np.array(
        [interval_of_ratio(a, b, 0.015) for a, b in zip(above, below, strict=True)]
    )
    true = np.exp(0.2 + 0.3**2 / 2)
    assert ((intervals[:, 0] < true) & (true < intervals[:, 1])).mean() > 0.92
    assert np.median(intervals[:, 1] / intervals[:, 0]) < 1 + 3.5 / np.sqrt(count)
