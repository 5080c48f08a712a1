import json
import shutil
from dataclasses import replace

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.stages import stale_models
from kernel_pipeline.pipeline.train import update_model
from kernel_pipeline.pipeline.training_inputs import all_inputs
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    ingest,
    tick,
    timings,
    true_efficiency,
)

NEW = KEY.replace("mi300x", "mi250x")
SMALL = {"trees": 20, "networks": 1, "network_steps": 300, "folds": 3}


def on_the_new_device(table):
    """It is slower, and more so with the deeper tiles."""
    deep = table["kernel"].str.contains("x64_w")
    return table.assign(latency_ms=table["latency_ms"] * np.where(deep, 2.5, 2))


def few(table, count=5):
    order = pd.Series(np.random.default_rng(0).random(len(table)), table.index)
    return table[order.groupby([table[axis] for axis in "mnk"]).rank() <= count]


def drop_new(workspace, table, name="new.csv"):
    (workspace.inbox / "mi250x").mkdir(exist_ok=True)
    table.to_csv(workspace.inbox / "mi250x" / name, index=False)


FEW = few(on_the_new_device(timings(14, seed=1)))
TRUTH = on_the_new_device(timings(60, seed=2))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Both files come at once, and the smaller one's key sorts first."""
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("both")), training=SMALL)
    drop(workspace, "a.csv", timings(80))
    drop_new(workspace, FEW)
    catch_up(workspace)
    return workspace


@pytest.fixture
def copy(both, tmp_path):
    shutil.copytree(both.root, tmp_path / "workspace")
    return Workspace.open(tmp_path / "workspace")


def test_a_few_timings_start_from_a_related_model_and_a_setting_turns_that_off(copy):
    started = Selector.load(NEW)
    assert (started.record.source.key, started.record.source.version) == (KEY, 1)
    assert started.record.pairs == len(FEW)
    assert len(copy.model(started.record.key).out_of_fold(started.record).picks) == 14
    status = {model["key"]: model for model in json.loads(call("status", "--json").out)["models"]}
    assert status[NEW]["source"]["key"] == KEY
    assert status[KEY]["source"] is None
    ranked = started.rank_many(TRUTH[list("mnk")].drop_duplicates(), top=None)
    truth = TRUTH.assign(problem=TRUTH.index // 18).merge(ranked, on=["problem", "kernel"])
    assert np.median(abs(truth["predicted_ms"] / truth["latency_ms"] - 1)) < 0.15

    (copy.root / "assets_config" / "training.yaml").write_text(
        json.dumps(SMALL)[:-1] + ", start_from: off}"
    )
    catch_up(copy)
    alone = Selector.load(NEW, version=2)
    assert alone.record.source is None
    assert true_efficiency(TRUTH, started) > max(0.95, true_efficiency(TRUTH, alone) + 0.01)


def test_it_outlives_its_source(copy, tmp_path):
    before = Selector.load(NEW).rank({"m": 700, "n": 900, "k": 512})
    drop(copy, "b.csv", timings(5, seed=3))
    ingest(copy)
    assert list(stale_models(copy)) == [KEY]
    catch_up(copy)
    assert not stale_models(copy)
    shutil.rmtree(copy.root / "models" / KEY)
    Selector.load(NEW).save(tmp_path / "m.kpmodel")
    assert Selector.from_file(tmp_path / "m.kpmodel").rank({"m": 700, "n": 900, "k": 512}) == before


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 9000)] * 3), st.permutations(KERNELS), st.integers(1, 17))
def test_its_scores_depend_on_no_company(both, sizes, shuffled, count):
    selector = Selector.load(NEW, workspace=both.root)
    problem = dict(zip("mnk", sizes, strict=True))
    fresh = "triton_gemm_fp16_rcr_16x64x32_w4_s2"
    among_all = {
        pick.kernel: pick.predicted_ms for pick in selector.rank(problem, [*KERNELS, fresh])
    }
    for pick in selector.rank(problem, shuffled[:count]):
        assert pick.predicted_ms == among_all[pick.kernel]


def test_a_source_that_saw_the_held_out_problems_does_not_raise_the_figures(workspace):
    """The timings are noise, and both devices have the same. Only a leak could explain them."""
    configure(workspace, training=SMALL | {"trees": 80, "learning_rate": 0.5, "start_from": KEY})
    table = timings(36, kernels=KERNELS[:6])
    table["latency_ms"] = np.random.default_rng(0).lognormal(0, 0.3, len(table))
    drop(workspace, "a.csv", table)
    drop_new(workspace, table)
    catch_up(workspace)
    assert Selector.load(NEW).figures["mean"] < 0.82


@pytest.mark.slow
def test_a_useless_source_costs_next_to_nothing(workspace):
    configure(workspace, training=SMALL)
    other = dict(zip(KERNELS, np.random.default_rng(0).permutation(KERNELS), strict=True))
    table = timings(80)
    drop(workspace, "a.csv", table.assign(kernel=table["kernel"].map(other)))
    drop_new(workspace, few(on_the_new_device(timings(50, seed=1)), 8))
    catch_up(workspace)
    selector = Selector.load(NEW)
    assert KEY in " ".join(selector.record.notes)
    configure(workspace, training=SMALL | {"start_from": "none"})
    update_model(workspace, NEW)
    alone = Selector.load(NEW, version=2)
    assert true_efficiency(TRUTH, selector) > true_efficiency(TRUTH, alone) - 0.005


def test_a_damaged_source_or_a_wrong_name_costs_only_the_start(copy):
    (copy.root / "models" / KEY / "v1" / "model" / "model.kpmodel").write_bytes(b"")
    drop_new(copy, few(on_the_new_device(timings(2, seed=4))), "more.csv")
    ingest(copy)
    update_model(copy, NEW)
    assert Selector.load(NEW, version=2).record.source is None
    configure(copy, training=SMALL | {"start_from": "mi355x"})
    update_model(copy, NEW)
    assert Selector.load(NEW, version=3).record.note_ids[0] == "unknown_source"


@pytest.mark.slow
def test_a_new_toolchain_starts_from_the_version_of_the_old_one(workspace):
    configure(workspace, training=SMALL, upkeep={"keep_versions": 1})
    old = drop(workspace, "a.csv", timings(80), toolchain="triton 3.5")
    catch_up(workspace)
    old.unlink()
    drop(workspace, "b.csv", FEW, toolchain="triton 3.6")
    catch_up(workspace)
    for number in (2, 3, 4):
        source = Selector.load(version=number).record.source
        assert (source.key, source.version) == (KEY, 1)
        if number < 4:
            call("promote", f"v{number}", "--reason", "it is the new toolchain's")
            prune(workspace)
            more = few(on_the_new_device(timings(1, seed=10 + number)))
            drop(workspace, f"{number}.csv", more, toolchain="triton 3.6")
            catch_up(workspace)


def test_the_default_setting_makes_no_stored_model_stale(both):
    inputs = all_inputs(both)[KEY]
    settings = inputs.settings.model_dump(exclude={"start_from"})
    earlier = settings | {"max_depth": 8, "learning_rate": 0.12} | SMALL
    state = inputs.state.model_copy(update={"trained_on": digest(1, inputs.data_digest, earlier)})
    assert not replace(inputs, state=state).stale


def test_the_sensor_trains_a_source_first(workspace):
    drop(workspace, "a.csv", timings(20))
    drop_new(workspace, FEW)
    ingest(workspace)
    definitions = build_definitions()
    with dg.instance_for_test() as instance:
        (request,) = tick(definitions, "training_sensor", instance).run_requests
        assert request.partition_key == KEY
        tags = {"dagster/partition": KEY}
        instance.create_run_for_job(definitions.resolve_job_def("train"), tags=tags)
        assert "to start from" in tick(definitions, "training_sensor", instance).skip_message


def test_the_night_leaves_a_model_to_the_sensor_until_its_source_is_trained(workspace):
    configure(workspace, schedule={"train_only_at_night": True})
    drop(workspace, "a.csv", timings(20))
    drop_new(workspace, FEW)
    ingest(workspace)
    definitions = build_definitions()
    night = definitions.resolve_schedule_def("nightly_training")
    with dg.instance_for_test() as instance:
        (request,) = night(dg.build_schedule_context(instance))
        assert request.partition_key == KEY
        assert "for the night" in tick(definitions, "training_sensor", instance).skip_message
        tags = request.tags | {"dagster/partition": KEY}
        run = instance.create_run_for_job(definitions.resolve_job_def("train"), tags=tags)
        assert "to start from" in tick(definitions, "training_sensor", instance).skip_message
        instance.report_run_canceled(run)
        next_night = night(dg.build_schedule_context(instance))
        assert {run_request.partition_key for run_request in next_night} == {KEY, NEW}
        update_model(workspace, KEY)
        (request,) = tick(definitions, "training_sensor", instance).run_requests
        assert request.partition_key == NEW


def plan(tmp_path, *flags):
    table = timings(30, seed=6)
    table[list("mnk")].drop_duplicates().to_csv(tmp_path / "p.csv", index=False)
    (tmp_path / "k.txt").write_text("\n".join(KERNELS))
    arguments = ["--family", "triton", "--op", "gemm_universal", "--device", "mi325x"]
    arguments += ["--config", tmp_path / "k.txt", "--problems", tmp_path / "p.csv"]
    result = call("sweep", *arguments, "--budget", 120, "--pairs", tmp_path / "pairs.csv", *flags)
    if result.code:
        return result
    best = table.groupby(list("mnk"))["latency_ms"].transform("min")
    table = table.assign(efficiency=best / table.pop("latency_ms"))
    return pd.read_csv(tmp_path / "pairs.csv").merge(table)


def test_a_plan_takes_likely_winners_by_cost_or_a_related_model_and_still_explores(copy, tmp_path):
    ms = timings(30, seed=6).set_index(list("mnk"))["latency_ms"]
    by_chance = (ms.groupby(list("mnk")).transform("min") / ms).mean()
    by_cost = plan(tmp_path)
    led = plan(tmp_path, "--from", "mi300x")
    assert len(led) == len(by_cost) == 120
    assert by_cost["efficiency"].mean() > by_chance + 0.05
    assert led["efficiency"].mean() > by_cost["efficiency"].mean() + 0.02
    assert min(led["kernel"].nunique(), by_cost["kernel"].nunique()) >= 16


@pytest.mark.parametrize(
    ("named", "cause"), [("gemm", "matches several models"), ("h100", "no model matches 'h100'")]
)
def test_from_needs_one_model(copy, tmp_path, named, cause):
    assert cause in plan(tmp_path, "--from", named).err


def test_from_needs_a_budget_and_the_same_family(copy, tmp_path):
    arguments = ["sweep", "--family", "ck", "--op", "gemm_universal", "--from", "mi300x"]
    assert call(*arguments).code == 2
    arguments += ["--config", "sample", "--device", "mi300x", "--budget", 9]
    assert "same op and family" in call(*arguments, "--pairs", tmp_path / "p.json").err


def test_select_names_the_related_models_of_a_device_that_has_none(copy):
    for name in ("h100", KEY.replace("mi300x", "h100")):
        result = call("select", "--model", name, "--problem", "m=64,n=64,k=64")
        assert result.code == 1
        assert f"Related models: {NEW}, {KEY}" in result.err
        assert "--from" in result.err
    assert "Related" not in call("select", "--model", "typo", "--problem", "m=1,n=1,k=1").err
