"""The header's own figure, and the exports/ folder."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.export.cpp import distill
from kernel_pipeline.export.cpp.writer import Distillation
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.stages import unpublished
from kernel_pipeline.store.exports import exports_folder
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    timings,
)

PACKAGE = KEY.replace(".", "_")


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("two")))
    for seed in (0, 1):
        drop(workspace, f"{seed}.csv", timings(40, seed=seed))
        catch_up(workspace)
    publish(workspace, KEY, print)
    return workspace.root


@pytest.fixture
def exported(two_versions, tmp_path):
    return Workspace.open(shutil.copytree(two_versions, tmp_path / "workspace"))


def header(workspace):
    return (exports_folder(workspace, KEY) / "selector.hpp").read_text()


def test_the_header_is_scored_on_problems_that_it_was_not_distilled_from(exported, monkeypatch):
    taught = []
    opinions = distill._teacher_times
    monkeypatch.setattr(
        distill, "_teacher_times", lambda *given: taught.append(given[1]) or opinions(*given)
    )
    selector = Selector.load()
    exporter = Exporter(exported, selector, selector.choose(None))
    table = pd.concat([timings(40), timings(40, seed=1)])
    problems = table[list("mnk")].drop_duplicates()
    picks = problems.assign(
        kernel=Distillation(exporter).student.picks(selector.read_problems(problems))
    )
    (lessons,) = taught
    unseen = picks[
        ~picks.set_index(list("mnk")).index.isin(pd.DataFrame(lessons).set_index(list("mnk")).index)
    ]
    table["efficiency"] = (
        table.groupby(list("mnk"))["latency_ms"].transform("min") / table["latency_ms"]
    )

    stored = model_status()["header"]
    assert stored["problems"] == len(unseen) == 40
    assert stored["efficiency_mean"] == pytest.approx(table.merge(unseen)["efficiency"].mean())
    figure = f"{stored['efficiency_mean']:.1%} of the oracle on 40 problems"
    assert figure in header(exported)
    assert figure in call("status").out
    assert figure in call("report", "--output", "-").out


def test_a_header_that_cannot_follow_the_model_is_refused(workspace, tmp_path):
    """Each of 40 kernels has a size of its own, and a header scores at most 24."""
    rows = [
        (f"for_{own}", size, depth, 1.0 if own == size else 3.0)
        for size in range(1, 41)
        for depth in range(1, 11)
        for own in range(1, 41)
    ]
    table = pd.DataFrame(rows, columns=["kernel", "size", "depth", "latency_ms"])
    drop(
        workspace,
        "a.csv",
        table[(table["latency_ms"] < 2) | (table.index % 3 == 0)]
        .astype({"size": str})
        .assign(size=lambda t: "s" + t["size"]),
        op_type="lookup",
        absent="unsupported",
    )
    catch_up(workspace)
    export = ["export", "--format", "cpp", "--output", tmp_path / "s.hpp"]
    done = call(*export)
    assert done.code == 1
    assert "picks much worse" in done.err
    assert not (tmp_path / "s.hpp").exists()
    files = publish(workspace, Selector.load().key, print).files
    assert files == ["kernel_set.json", "selector.kpmodel", "lookup_mi300x_custom"]
    assert any("header is refused" in note for note in model_status()["notes"])


def test_the_header_picks_no_pair_that_was_measured_to_fail(workspace):
    table = timings()
    best = table.groupby(list("mnk"))["latency_ms"].transform("min") == table["latency_ms"]
    failed = table[best & (table.index // 18 % 6 == 0)]
    drop(workspace, "a.csv", table.assign(is_valid=~table.index.isin(failed.index)))
    catch_up(workspace)
    selector = Selector.load()
    picks = Distillation(Exporter(workspace, selector, selector.choose(None))).student.picks(
        selector.read_problems(failed[list("mnk")])
    )
    assert all(picks)
    assert not (np.array(picks) == failed["kernel"]).any()


def test_a_rollback_leaves_no_header_of_the_withdrawn_version(exported):
    assert "model_version = 2" in header(exported)
    assert "now holds version 1" in call("rollback").out
    assert "model_version = 1" in header(exported)
    for name in ("selector.kpmodel", f"{PACKAGE}/model.kpmodel"):
        assert Selector.from_file(exports_folder(exported, KEY) / name).version == 1


def test_the_full_model_can_be_loaded_all_through_a_rollback(exported, monkeypatch):
    seen = []
    export = Exporter.export

    def watched(exporter, name):
        seen.append(Selector.from_file(exports_folder(exported, KEY) / "selector.kpmodel").version)
        return export(exporter, name)

    monkeypatch.setattr(Exporter, "export", watched)
    assert call("rollback").code == 0
    assert set(seen) == {2}


def test_it_is_gone_even_if_the_next_one_cannot_be_made(exported, monkeypatch):
    monkeypatch.setattr(Exporter, "export", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call("rollback")
    assert not list(exports_folder(exported, KEY).iterdir())
    assert KEY in unpublished(exported)


@pytest.mark.parametrize("name", ["selector.hpp", "exports.json", f"{PACKAGE}/__init__.py"])
@pytest.mark.parametrize("how", ["deleted", "cut"])
def test_a_damaged_export_is_made_again(exported, name, how):
    path = exports_folder(exported, KEY) / name
    whole = path.read_bytes()
    assert not unpublished(exported)
    if how == "deleted":
        path.unlink()
    else:
        path.write_bytes(whole[:50])
    assert KEY in unpublished(exported)
    publish(exported, KEY, print)
    assert path.read_bytes() == whole


def test_a_withdrawn_models_exports_are_removed(exported):
    for seed in (0, 1):
        drop(exported, f"{seed}.csv", timings(40, seed=seed), device="mi325x")
    assert call("run", "--no-validate").code == 0
    assert not exports_folder(exported, KEY).exists()


def test_what_was_set_for_an_export_lasts_and_a_typo_costs_nothing(exported):
    publish(exported, KEY, print, namespace="acme", within=0.8)
    with pytest.raises(PipelineError, match="cannot name a C"):
        publish(exported, KEY, print, namespace="my-kernels")
    assert "namespace acme" in header(exported)
    shutil.rmtree(exports_folder(exported, KEY))
    assert call("run", "--no-validate").code == 0
    assert "namespace acme" in header(exported)
    assert (
        json.loads((exports_folder(exported, KEY) / "exports.json").read_text())["options"][
            "within"
        ]
        == 0.8
    )


def test_a_workspace_that_cannot_be_written_to_still_exports(exported, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("os.access", lambda path, mode, **_: mode != os.W_OK)
    monkeypatch.setattr(Workspace, "lock", refuse)
    assert call("export", "--format", "kernel-set", "--output", tmp_path / "set.json").code == 0
