import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.files import checksums
from kernel_pipeline.pipeline.validation.dispatch import has_worker
from kernel_pipeline.runtime.geometry import CostModel
from kernel_pipeline.training import ensemble
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KEY,
    TINY_MODELS,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    timings,
)

PROBLEM = {"m": 500, "n": 600, "k": 700}


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("two")))
    for seed in (0, 1):
        table = timings(40, seed=seed)
        drop(workspace, f"{seed}.csv", table.assign(is_valid=table.index % 50 > 0))
        catch_up(workspace)
    return workspace.root


@pytest.fixture
def serving(two_versions, tmp_path):
    return Workspace.open(shutil.copytree(two_versions, tmp_path / "workspace"))


@pytest.fixture
def first_release(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "workspace_format_1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    return Workspace.open(tmp_path / "workspace")


def harm(path, how):
    content = path.read_bytes()
    if how == "missing":
        path.unlink()
    elif how == "cut":
        path.write_bytes(content[: len(content) // 2])
    else:
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])


def assert_each_file_is_guarded(folder, how):
    paths = sorted(folder.rglob("*.*"))
    assert len(paths) > 4
    for path in paths:
        whole = path.read_bytes()
        harm(path, how)
        assert str(path) in model_status()["damage"]
        if path.name.startswith(("model", "network", "trees", "failures", "terms")):
            with pytest.raises(PipelineError, match=path.name):
                Selector.load()
        path.write_bytes(whole)
    assert model_status()["damage"] is None


@pytest.mark.parametrize("how", ["missing", "cut", "one bit"])
def test_damage_to_any_file_of_a_version_is_named(serving, how):
    assert_each_file_is_guarded(serving.root / "models" / KEY / "v2", how)


def test_so_it_is_in_a_version_of_the_first_release(first_release):
    (folder,) = first_release.root.glob("models/*/v1")
    assert_each_file_is_guarded(folder, "one bit")


@pytest.mark.parametrize("name", ["model/model.kpmodel", "version.json", "model"])
def test_a_damaged_version_is_replaced_by_the_next_run(serving, name):
    before = Selector.load().rank(PROBLEM)
    path = serving.root / "models" / KEY / "v2" / name
    if path.is_dir():
        shutil.rmtree(path)
    else:
        harm(path, "cut")
    assert "kernel-pipeline run" in call("select", "--problem", "m=1,n=1,k=1").err
    assert call("report").code == 0
    assert [(decision.action, decision.version) for decision in catch_up(serving)] == [
        ("promoted", 3)
    ]
    assert Selector.load().rank(PROBLEM) == before
    assert call("rollback").code == 1
    assert catch_up(serving) == []


@pytest.mark.parametrize("flags", [[], ["--pin"]], ids=str)
def test_damage_does_not_undo_a_rollback(serving, flags):
    call("rollback", *flags)
    harm(serving.root / "models" / KEY / "v1" / "model" / "model.kpmodel", "missing")
    assert [decision.action for decision in catch_up(serving)] == ["held"]
    assert catch_up(serving) == []


@pytest.mark.parametrize("how", ["missing", "cut"])
def test_a_lost_record_is_restored_from_its_copy(serving, how):
    call("rollback", "--pin")
    folder = serving.root / "models" / KEY
    before = checksums(folder / "v1")
    harm(folder / "service.json", how)
    drop(serving, "c.csv", timings(20, seed=2))
    assert [(decision.action, decision.version) for decision in catch_up(serving)] == [("held", 3)]
    assert checksums(folder / "v1") == before
    assert json.loads((folder / "service.json").read_text())["pinned"]


def test_with_no_record_at_all_nothing_is_overwritten_and_a_person_decides(serving):
    folder = serving.root / "models" / KEY
    before = [checksums(folder / name) for name in ("v1", "v2")]
    for path in folder.glob("service*.json"):
        path.unlink()
    for called in (call("run", "--no-validate"), call("select", "--problem", "m=1,n=1,k=1")):
        assert called.code == 1
        assert "service.json" in called.err
        assert "promote --model" in called.err
    assert call("promote", "--version", 1, "--pin").code == 0
    catch_up(serving)
    assert serving.model(KEY).state().served_version == 1
    assert [checksums(folder / name) for name in ("v1", "v2")] == before


def test_a_record_restored_from_an_old_backup_overwrites_no_later_version(serving):
    folder = serving.root / "models" / KEY
    before = checksums(folder / "v2")
    record = json.loads((folder / "service.json").read_text())
    earlier = {"latest": 1, "served": [1], "decisions": record["decisions"][:1]}
    write_record(folder / "service.json", ModelState.model_validate(record | earlier))
    drop(serving, "c.csv", timings(20, seed=2))
    assert [decision.version for decision in catch_up(serving)] == [3]
    assert checksums(folder / "v2") == before
    assert call("report").code == 0


def test_a_cut_training_set_is_made_again(serving):
    harm(next(serving.root.glob("training_sets/*/pairs.parquet")), "cut")
    configure(serving, training=TINY_MODELS | {"seed": 1})
    catch_up(serving)
    assert Selector.load(version=3).record.pairs == Selector.load(version=2).record.pairs


def test_a_model_keeps_the_blend_that_it_was_trained_with(serving, monkeypatch):
    before = Selector.load().rank(PROBLEM)
    monkeypatch.setattr(ensemble, "_BLEND", replace(ensemble._BLEND, tree_share=0.9))
    drop(serving, "c.csv", timings(20, seed=2))
    catch_up(serving)
    assert Selector.load(version=2).rank(PROBLEM) == before
    assert Selector.load(version=3).model.predictor.for_times().blend.tree_share == 0.9


def test_a_release_with_other_feature_formulas_refuses_the_model(serving, monkeypatch):
    costs = CostModel.costs
    monkeypatch.setattr(
        CostModel,
        "costs",
        lambda self, g: costs(self, g) | {"load": 2 * costs(self, g)["load"]},
    )
    with pytest.raises(PipelineError, match="computes load_cost otherwise"):
        Selector.load()


@pytest.mark.parametrize(("old", "new"), [('"served"', '"rerved"'), ("true", "false")])
def test_one_changed_word_in_the_record_is_seen_and_spoils_no_copy(serving, old, new):
    call("rollback", "--pin")
    record = serving.root / "models" / KEY / "service.json"
    record.write_text(record.read_text().replace(old, new, 1))
    assert Selector.load().version == 1
    assert "service.json is damaged" in call("status").out
    drop(serving, "c.csv", timings(20, seed=2))
    catch_up(serving)
    assert (serving.model(KEY).state().served_version, serving.model(KEY).state().pinned) == (
        1,
        True,
    )
    assert "damaged" not in call("status").out


def test_every_record_that_cannot_be_made_again_has_a_checksum(serving):
    records = [*serving.root.glob("models/*/*.json"), *serving.root.glob("models/*/*/version.json")]
    records += serving.root.glob("drops/*/*.json")
    assert len(records) > 5
    assert [path for path in records if "checksum" not in json.loads(path.read_text())] == []


def test_a_worker_is_found_for_a_model_that_the_index_has_lost(serving):
    (serving.root / "ledger.json").unlink()
    shutil.rmtree(serving.inbox / "mi300x")
    urls = {"database_url": "postgresql://host/db", "broker_url": "redis://host"}
    configure(serving, cluster={"enabled": True, **urls})
    assert not has_worker(Workspace.open(serving.root), KEY)
