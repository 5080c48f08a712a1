"""Small drops are read together and packed. Nothing may differ from reading each alone."""

import shutil

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.libraries import benchmark_files
from kernel_pipeline.pipeline import speed_history
from kernel_pipeline.pipeline.train import admit_drops
from kernel_pipeline.pipeline.training_inputs import all_inputs, inputs_of, training_set
from kernel_pipeline.timings.measurements import StoredTable
from kernel_pipeline.workspace import drop_tables, drops
from kernel_pipeline.workspace.speed_history import history_inputs, last_history
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, KEY, call, catch_up, drop, ingest, timings

ODDITIES = [
    lambda rows: rows.assign(latency_ms=[0, *rows["latency_ms"][1:]], error=["OOM", *[""] * 5]),
    lambda rows: rows.assign(error=["", "wrong result: max_rel 0.4", *[""] * 4]),
    lambda rows: rows.assign(m=["12x", *rows["m"][1:]]),
    lambda rows: rows.assign(latency_ms=rows["latency_ms"] / 1e4),
    lambda rows: rows.assign(latency_ms=0.0123450027182),
    lambda rows: rows.assign(kernel=rows["kernel"].str.replace("fp16", "bf16")),
    lambda rows: rows.head(1),
    lambda rows: pd.concat([rows, timings(9, seed=9).assign(error="")]),
]


def fill(workspace, seed, count=45):
    random = np.random.default_rng(seed)
    table = timings(count, seed, kernels=KERNELS[:6]).assign(error="")
    files = [rows.reset_index(drop=True) for _, rows in table.groupby(list("mnk"))]
    for place, change in zip(random.permutation(len(files)), ODDITIES, strict=False):
        files[place] = change(files[place])
    files += [files[3].assign(latency_ms=lambda rows: rows["latency_ms"] * 1.001)]
    absent = [{}, {"absent": "slow"}, {"absent": "unlikely"}][seed % 3]
    for number, rows in enumerate(files):
        drop(workspace, f"{number}.csv", rows, **absent)


def outcome(workspace):
    ingest(workspace)
    ledger = workspace.drops.ledger()
    data = training_set(workspace, admit_drops(workspace, KEY))
    speed_history.update_histories(workspace)
    history = last_history(history_inputs(workspace, ledger, workspace.model(KEY).state()).entry())
    facts = {
        result.name: (result.valid_rows, result.time, workspace.drops.summary(drop_id))
        for drop_id, result in ledger.drops.items()
    }
    nights = [(night.name, night.ratio) for night in history.nights]
    return (facts, data.about.model_dump(), nights, history.points), (
        data.problems,
        data.pairs,
        data.origins,
    )


@pytest.mark.parametrize("seed", range(3))
def test_together_they_give_what_each_gives_alone(workspace, tmp_path, monkeypatch, seed):
    fill(workspace, seed)
    twin = Workspace.open(shutil.copytree(workspace.root, tmp_path / "twin"))
    alone = []
    normalize = benchmark_files.normalize
    monkeypatch.setattr(benchmark_files, "normalize", lambda *a: alone.append(1) or normalize(*a))
    facts, tables = outcome(workspace)
    assert len(alone) < 10

    monkeypatch.setattr(drops, "_WORTH_JOINING", 1000)
    monkeypatch.setattr(drop_tables, "_SMALL_BYTES", 0)
    monkeypatch.setattr(speed_history, "FEW_ROWS", 0)
    expected_facts, expected_tables = outcome(twin)
    assert facts == expected_facts
    for table, expected in zip(tables, expected_tables, strict=True):
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_one_more_drop_opens_no_earlier_table_and_a_damaged_pack_is_no_loss(workspace, monkeypatch):
    fill(workspace, 0)
    _, (_, before, _) = outcome(workspace)
    catch_up(workspace)
    opened = []
    read = StoredTable.read
    monkeypatch.setattr(StoredTable, "read", lambda path: opened.append(path) or read(path))
    drop(workspace, "more.csv", timings(1, seed=77, kernels=KERNELS[:6]))
    _, (_, after, _) = outcome(workspace)
    assert len(after) == len(before) + 6
    assert len({path for path in opened if "normalized" in path.parts}) <= 2
    for path in (workspace.root / "cache" / "packs").rglob("*.parquet"):
        path.write_bytes(b"")
    inputs = inputs_of(workspace, KEY)
    assert len(inputs.merge(workspace, inputs.drops).pairs) >= len(after)


def table(number, kernels=KERNELS[:4], **columns):
    m = 1024 + 64 * number
    ms = 2 * m * 4096**2 / 3e11 * (1 + np.arange(len(kernels)) / 60)
    rows = pd.DataFrame(
        {"kernel": kernels, "m": m, "n": 4096, "k": 4096, "latency_ms": ms.round(6)}
    )
    return rows.assign(**columns)


def rounded(number):
    rows = table(number)
    tflops = (2 * rows["m"] * 4096**2 / 1e9 / rows["latency_ms"]).round(2)
    return rows.assign(tflops=tflops, latency_ms=rows["latency_ms"].round(2 if number else 6))


def marked(number):
    rows = table(number)
    return rows.assign(latency_ms=rows["latency_ms"].round(5) + 2.7e-8) if number == 4 else rows


def with_stages(number):
    stages = [2, 3] if number % 4 == 0 else [2 + number % 2]
    return pd.concat(table(number, ["mine_a", "mine_b"], stages=stage) for stage in stages)


def with_rivals(number):
    names = ["softmax_a", "softmax_b"] * (number % 3 == 0) + ["fast_c", "naive_d"]
    return pd.DataFrame({"kernel": names, "rows": 64 + number, "latency_ms": 0.123456})


def with_window(number):
    window = ["full", "128", "128.0"][number % 3]
    return with_rivals(3 * number).assign(window=window)


@pytest.mark.parametrize(
    ("make", "sidecar"),
    [
        (rounded, {}),
        (marked, {}),
        (with_stages, {"kernel_parameters": ["stages"]}),
        (lambda n: table(n, stages=3 if n == 5 else 2), {"kernel_parameters": ["stages"]}),
        (with_rivals, {"problem_columns": ["rows"]}),
        (with_window, {"problem_columns": ["rows", "window"], "op_type": "softmax"}),
    ],
)
def test_no_file_decides_how_another_is_read(workspace, tmp_path, monkeypatch, make, sidecar):
    for number in range(12):
        drop(workspace, f"{number}.csv", make(number), **sidecar)
    twin = Workspace.open(shutil.copytree(workspace.root, tmp_path / "twin"))

    def read(workspace):
        ingest(workspace)
        ledger = workspace.drops.ledger()
        facts = {result.name: workspace.drops.summary(at) for at, result in ledger.drops.items()}
        for key, inputs in all_inputs(workspace).items():
            data = inputs.merge(workspace, inputs.drops)
            facts[key] = [part.to_csv() for part in (data.problems, data.kernels, data.pairs)]
        return facts

    together = read(workspace)
    monkeypatch.setattr(drops, "_WORTH_JOINING", 1000)
    monkeypatch.setattr(drop_tables, "_SMALL_BYTES", 0)
    assert together == read(twin)


def test_a_small_drop_cannot_wipe_out_a_large_one_that_came_with_it(workspace):
    names = [f"mine_{number}" for number in range(600)]
    large = pd.concat(table(number, names) for number in range(2))
    drop(workspace, "0.csv", large)
    works = large["kernel"].isin(names[-60:])
    drop(workspace, "1.csv", large.assign(error=np.where(works, "", "OOM")))
    assert "1.csv is in quarantine" in call("run", "--no-validate").err


def test_taking_away_the_earlier_defaults_is_a_change_of_settings(workspace):
    drop(workspace, "a.csv", timings(3))
    settings = workspace.root / "assets_config" / "training.yaml"
    settings.write_text("{trees: 160, max_depth: 8, learning_rate: 0.12, network_steps: 5000}")
    catch_up(workspace)
    settings.unlink()
    assert inputs_of(Workspace.open(workspace.root), KEY).stale


def test_a_setting_to_a_file_makes_as_many_kernels_as_one_file_of_all(workspace):
    def rows(stages, warps):
        return table(0, ["mine_a"], stages=stages, warps=warps)

    files = [[rows(2, 4)], [rows(3, 4)], [rows(2, 4), rows(2, 8)]]
    for number, parts in enumerate(files):
        drop(workspace, f"{number}.csv", pd.concat(parts), kernel_parameters=["stages", "warps"])
    ingest(workspace)
    (inputs,) = all_inputs(workspace).values()
    assert list(inputs.merge(workspace, inputs.drops).kernels.index) == [
        f"mine_a|stages={stages}|warps={warps}" for stages, warps in ((2, 4), (2, 8), (3, 4))
    ]
