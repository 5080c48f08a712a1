"""The header's own figure, and the exports/ folder."""

import errno
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.checksums import checksums
from kernel_pipeline.export.cpp import distill
from kernel_pipeline.export.cpp.writer import Distillation
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.stages import unpublished
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    timings,
)
from kernel_pipeline_tests.surface import unpack_workspace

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
    student = replace(Distillation(exporter).student, winners={})  # the figure leaves them out
    picks = problems.assign(kernel=student.picks(selector.read_problems(problems)))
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


def test_a_withdrawn_version_is_gone_even_if_the_next_one_cannot_be_made(exported, monkeypatch):
    monkeypatch.setattr(Exporter, "export", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call("rollback")
    assert not exports_folder(exported, KEY).exists()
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


def own_file(workspace):
    path = workspace.root / "assets_config" / "exports" / f"{KEY}.yaml"
    path.parent.mkdir(exist_ok=True)
    return path


def shipped_files(workspace):
    found = checksums(exports_folder(workspace, KEY))
    del found["exports.json"]
    return found


def test_what_was_set_for_an_export_lasts_in_the_models_own_file(exported):
    own_file(exported).write_text("# ours\nformats: [cpp, kernel-set]  # no Python here\n")
    publish(exported, KEY, print, namespace="on", within=0.8)
    assert own_file(exported).read_text() == (
        "# ours\nformats: [cpp, kernel-set]  # no Python here\nnamespace: 'on'\nwithin: 0.8\n"
    )
    assert set(shipped_files(exported)) == {"selector.hpp", "kernel_set.json"}
    assert not unpublished(exported)
    shutil.rmtree(exports_folder(exported, KEY))
    assert call("run", "--no-validate").code == 0
    assert "namespace on {" in header(exported)
    assert "kernel_selector" not in header(exported)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"namespace": "my-kernels"}, "cannot name a C"),
        ({"candidates": "no_such_set"}, "no such file"),
        ({"formats": ["cp"]}, "formats.0"),
        ({"formats": []}, "at least 1 item"),
        ({"formats": ["tile-engine"]}, "only for CK"),
        ({"withn": 0.9}, "withn: unknown key"),
    ],
)
def test_a_mistake_costs_no_file_even_after_a_promotion(exported, setting, cause):
    before = shipped_files(exported)
    with pytest.raises(PipelineError, match=cause):
        publish(exported, KEY, print, **setting)
    assert not own_file(exported).exists()
    own_file(exported).write_text(json.dumps(setting))
    drop(exported, "2.csv", timings(40, seed=2))
    catch_up(exported)
    with pytest.raises(PipelineError, match=cause):
        publish(exported, KEY, print)
    assert model_status()["version"] == 3
    assert "cannot be exported" in model_status()["notes"][-1]
    assert shipped_files(exported) == before


def test_a_lost_record_costs_neither_the_files_nor_the_namespace(exported):
    before = shipped_files(exported)
    for path in (exported.root / "models" / KEY).glob("service*.json"):
        path.write_text("{")
    assert call("promote", "--version", 2, "--pin").code == 0
    assert shipped_files(exported) == before
    drop(exported, "2.csv", timings(40, seed=2))
    catch_up(exported)  # version 3 is held
    record = exports_folder(exported, KEY) / "exports.json"
    record.unlink()
    own_file(exported).write_text("namespace: my-kernels")
    with pytest.raises(PipelineError, match="cannot name"):
        publish(exported, KEY, print)
    assert checksums(record.parent) == before


def test_settings_that_come_before_any_version_serves_last(workspace):
    configure(workspace, promotion={"require_validation": True})
    drop(workspace, "a.csv", timings(40))
    catch_up(workspace)
    assert publish(workspace, KEY, print, namespace="acme") is None
    assert own_file(workspace).read_text() == "namespace: acme\n"


def test_a_set_that_lacks_its_header_replaces_nothing(exported, monkeypatch):
    def no_header(_):
        raise PipelineError("it cannot be distilled")

    before = shipped_files(exported)
    monkeypatch.setattr("kernel_pipeline.export.cpp.writer.header", no_header)
    drop(exported, "2.csv", timings(40, seed=2))
    catch_up(exported)
    assert publish(exported, KEY, print).is_behind
    assert shipped_files(exported) == before
    assert not unpublished(exported)
    assert "keeps its set of version 2" in "".join(model_status()["notes"])
    own_file(exported).write_text("formats: [model]")
    assert publish(exported, KEY, print).version == 3
    assert list(shipped_files(exported)) == ["selector.kpmodel"]


def test_a_full_disk_leaves_the_earlier_set_whole(exported, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = checksums(exported.root / "exports")
    monkeypatch.setattr("kernel_pipeline.export.package.write_package", full)
    with pytest.raises(OSError, match="No space"):
        publish(exported, KEY, print, namespace="acme")
    assert checksums(exported.root / "exports") == before


def test_the_exports_follow_their_list_of_candidates(exported):
    listed = exported.root / "assets_config" / "built.txt"
    own_file(exported).write_text("candidates: built.txt\nformats: [model]")
    for names in (KERNELS[:3], KERNELS[5:7]):
        listed.write_text("\n".join(names))
        assert KEY in unpublished(exported)
        publish(exported, KEY, print)
        selector = Selector.from_file(exports_folder(exported, KEY) / "selector.kpmodel")
        assert {pick.kernel for pick in selector.rank({"m": 64, "n": 64, "k": 64})} == set(names)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_two_headers_share_a_source_file_and_one_keeps_the_short_name(exported):
    drop(exported, "other.csv", timings(10), device="mi325x")
    catch_up(exported)
    keys = [KEY, KEY.replace("mi300x", "mi325x")]
    publish(exported, keys[1], print)
    for included, names in (
        (keys, [key.replace(".", "_") for key in keys]),
        (keys[:1], ["kernel_selector"]),
    ):
        source = [f'#include "{key}/selector.hpp"' for key in included]
        source += [f"auto pick_{name} = {name}::select(64, 64, 64);" for name in names]
        command = ["c++", "-std=c++17", "-fsyntax-only", "-I", exported.root / "exports"]
        subprocess.run([*command, "-xc++", "-"], input="\n".join(source), text=True, check=True)


@pytest.mark.parametrize("chosen", [None, "acme"])
def test_a_model_of_the_first_release_keeps_its_namespace(tmp_path, chosen):
    workspace = Workspace.open(unpack_workspace(1, tmp_path))
    (key,) = unpublished(workspace)
    folder = exports_folder(workspace, key)
    if chosen:
        folder.mkdir(parents=True)
        options = {"namespace": chosen, "within": 0.95, "candidates": None}
        record = {"version": 1, "stamp": "", "options": options}
        (folder / "exports.json").write_text(json.dumps(record))
    for seed in (2, 3):
        publish(workspace, key, print)
        opened = re.findall(r"^namespace (\w+)", (folder / "selector.hpp").read_text(), re.M)
        assert opened == [chosen or "kernel_selector", "detail"]
        if seed == 2:
            shutil.rmtree(folder)
            drop(workspace, "more.csv", timings(10, seed=seed))
            catch_up(workspace)


def test_a_workspace_that_cannot_be_written_to_still_exports(exported, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("os.access", lambda path, mode, **_: mode != os.W_OK)
    monkeypatch.setattr(Workspace, "lock", refuse)
    assert call("export", "--format", "kernel-set", "--output", tmp_path / "set.json").code == 0


def test_a_users_files_among_the_exports_outlive_every_change(exported):
    folder = exports_folder(exported, KEY)
    own = [folder / "CMakeLists.txt", folder / PACKAGE / "README.md"]
    for path in own:
        path.write_text("mine")
    (folder / "kernel_set.json").write_text("mine too")
    call("rollback")
    assert [path.read_text() for path in folder.glob("kernel_set.json.kept-*")] == ["mine too"]
    inbox = exported.inbox
    (inbox / "mi300x").rename(inbox / "mi250x")
    assert call("run", "--no-validate").code == 0
    left = {path for path in folder.rglob("*") if path.is_file()}
    assert left == {*own, *folder.glob("*.kept-*")}


@pytest.mark.parametrize("setting", ["problems", "like", "candidates"])
def test_a_missing_file_in_the_launchpad_changes_nothing(exported, setting):
    before = checksums(exports_folder(exported, KEY))
    with pytest.raises(PipelineError, match=r"typo\.csv"):
        publish(exported, KEY, print, formats=["json"], **{setting: "typo.csv"})
    assert checksums(exports_folder(exported, KEY)) == before
    assert not (exported.root / "assets_config" / "exports").exists()


def test_a_saved_setting_can_be_taken_away(exported):
    (exported.root / "assets_config" / "few.txt").write_text("\n".join(KERNELS[:3]))
    header = exports_folder(exported, KEY) / "selector.hpp"
    for candidates, has_others in (("few.txt", False), ("none", True)):
        publish(exported, KEY, print, candidates=candidates)
        assert any(name in header.read_text() for name in KERNELS[3:]) == has_others
