"""A model that travels: its file, its picks' parameters, and what a pick costs its host."""

import copy
import hashlib
import io
import os
import pickle
import sys
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from enum import Enum

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import NothingFits, PipelineError, Selector, train
from kernel_pipeline.runtime import features, model_file
from kernel_pipeline.runtime.cache import BoundedCache
from kernel_pipeline.runtime.columns import as_matrix
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_file import ModelFile
from kernel_pipeline.runtime.names import ck
from kernel_pipeline.runtime.rules import Rule
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    TILES,
    call,
    catch_up,
    ck_gemm,
    configure,
    drop,
    ends_in_a_fork,
    timings,
    two_stages,
)
from kernel_pipeline_tests.timings.samples import FORMATS

PROBLEM = {"m": 512, "n": 1024, "k": 256}
RAGGED = {"m": 512, "n": 1024, "k": 264}
NAMES = [ck_gemm(f"{m}x{n}x{k}") for m, n, k in TILES]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A selector whose first six kernels were measured to work against CK's padding rule."""
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("saved")))
    table = timings(40, kernels=NAMES)
    ragged = table["kernel"].isin(NAMES[:6]) & (table.index // 18 % 8 == 0)
    drop(workspace, "a.csv", table.assign(k=table["k"] + 8 * ragged))
    catch_up(workspace)
    (workspace.root / "retired_kernels.txt").write_text(NAMES[0])
    selector = Selector.load(workspace=workspace.root)
    selector.save(workspace.root / "saved.kpmodel")
    return selector, workspace.root / "saved.kpmodel"


def test_a_saved_selector_is_the_same_selector(saved, tmp_path):
    selector, path = saved
    again = Selector.from_file(path)
    assert again.rank(PROBLEM) == selector.rank(PROBLEM)
    assert again.kernels == sorted(NAMES[1:])
    assert again.record == selector.record
    assert again.figures["mean"] == selector.record.figures.mean
    again.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(0, 1, exclude_max=True), st.sampled_from(["flip", "cut", "cut the end"]))
def test_any_damage_to_the_file_is_named(saved, share, how):
    content = bytearray(saved[1].read_bytes())
    place = int(share * len(content))
    if how == "flip":
        content[place] ^= 1
    else:
        del content[place if how == "cut" else -1 - place % 100 :]
    with pytest.raises(PipelineError, match=r"my\.kpmodel is (damaged|cut short)"):
        ModelFile.from_bytes(bytes(content), "my.kpmodel")


def test_a_file_of_a_newer_release_or_of_none_is_refused(saved, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(model_file, "FORMAT", model_file.FORMAT + 1)
        saved[0].save(tmp_path / "newer")
    with pytest.raises(PipelineError, match=rf"has model format {model_file.FORMAT + 1}.*upgrade"):
        Selector.from_file(tmp_path / "newer")
    with pytest.raises(PipelineError, match="absent: No such file"):
        Selector.from_file(tmp_path / "absent")
    with pytest.raises(PipelineError, match="is a folder"):
        saved[0].save(tmp_path)


def test_a_new_feature_changes_no_stored_model(saved, monkeypatch):
    before = Selector.from_file(saved[1]).rank(PROBLEM)
    joint = features.Pairs._joint_table

    def with_one_more(*arguments):
        places, values = joint(*arguments)
        places = {"new": 0} | {name: place + 1 for name, place in places.items()}
        return features.JointTable(places, np.vstack([values[-1], values]))

    monkeypatch.setattr(features.Pairs, "_joint_table", with_one_more)
    assert Selector.from_file(saved[1]).rank(PROBLEM) == before


def test_a_model_that_needs_an_unknown_feature_is_refused(saved, monkeypatch):
    places = features._joint_places
    monkeypatch.setattr(
        features,
        "_joint_places",
        lambda *names: {name: place for name, place in places(*names).items() if name != "rounds"},
    )
    with pytest.raises(PipelineError, match="lacks its feature 'rounds'"):
        Selector.from_file(saved[1])


def test_a_reworded_rule_keeps_its_waivers(saved, monkeypatch):
    monkeypatch.setattr(ck, "Rule", lambda name, message: Rule(name, message.upper()))
    selector = Selector.from_file(saved[1])
    assert {pick.kernel for pick in selector.rank(RAGGED)} == set(NAMES[1:6])
    with pytest.raises(NothingFits, match="BUILT WITHOUT PAD_K"):
        selector.best(RAGGED, NAMES[6:])


def test_a_repeated_question_is_not_worked_out_again(saved, monkeypatch):
    selector = Selector.from_file(saved[1])
    first = selector.best(PROBLEM)
    among_two = selector.best(PROBLEM, iter(NAMES[1:3]))
    with pytest.warns(UserWarning, match="does not use layer"):
        selector.best(PROBLEM | {"layer": "q"})
    first.parameters.clear()
    monkeypatch.delattr(Model, "assess")
    assert selector.best(dict(PROBLEM)) == first
    assert selector.best(PROBLEM).parameters["pipeline"] == "compv3"
    assert selector.best(PROBLEM, NAMES[1:3]) == among_two
    with pytest.warns(UserWarning, match="does not use layer"):
        selector.best(PROBLEM | {"layer": "q"})


def test_a_value_that_can_change_is_never_answered_from_the_cache(saved):
    class Tensor:
        value = 64

        def __float__(self):
            return float(self.value)

    selector = saved[0]
    size = Tensor()
    selector.best(PROBLEM | {"m": size})
    size.value = 4096
    for m in (size, np.array(4096), "4,096"):
        assert selector.best(PROBLEM | {"m": m}) == selector.best(PROBLEM | {"m": 4096})


def test_the_cache_stays_within_its_bound_under_threads():
    cache = BoundedCache(100)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: cache.put(number % 500, number % 500, 10), range(4000)))
    finally:
        sys.setswitchinterval(interval)
    assert sum(cache.get(number) == number for number in range(500)) == 10


def test_a_pick_has_its_parameters_as_the_kernel_is_built(saved):
    pick = saved[0].best(PROBLEM, [ck_gemm("16x16x32", pipeline="mem")])
    assert pick.parameters["tile_m"] == 16
    assert pick.parameters["pad_k"] is False
    assert not any(name.startswith("built_") for name in pick.parameters)
    assert pickle.loads(pickle.dumps(pick)).parameters == pick.parameters
    assert len({pick, replace(pick, parameters={})}) == 1


def test_parameters_keep_the_users_names_and_types(workspace):
    table = timings(12)
    place = table.index % 18
    columns = {
        "BLOCK_M": np.array(TILES)[place, 0],
        "Use TMA": place % 2 == 0,
        "ratio": place / 4,
        "Rank": np.where(place < 9, "auto", "2"),
        "mode": "=cmd",
    }
    table = table.assign(**columns, kernel=[f"k{number}" for number in place])
    source = {"device": "mi300x", "op_type": "gemm", "kernel_parameters": list(columns)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parameters = train(table, **source).best(PROBLEM, ["k9"]).parameters
    expected = {"BLOCK_M": 64, "Use TMA": False, "ratio": 2.25, "Rank": 2, "mode": "=cmd"}
    assert parameters == expected
    assert list(map(type, parameters.values())) == [int, bool, float, int, str]

    drop(workspace, "a.csv", table, **source)
    catch_up(workspace)
    picks = call("select", "--problem", "m=512,n=1024,k=256", "--top", 18, "--explain").table
    assert list(picks)[8:] == ["explanation", "BLOCK_M", "Use TMA", "ratio", "kernel_Rank", "mode"]
    row = picks.set_index("kernel").loc["k9"]
    assert row[["BLOCK_M", "ratio", "mode"]].tolist() == [64, 2.25, "'=cmd"]


def test_a_version_keeps_trees_that_load_in_xgboost(saved):
    (path,) = saved[1].parent.glob("models/*/v1/model/trees.json")
    assert xgboost.Booster(model_file=path).num_features() == len(saved[0].features.names.all())


def test_an_unmeasured_candidate_costs_a_measured_one_no_parameter(tmp_path):
    (tmp_path / "a").write_text(FORMATS["FMHA"][0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        selector = train(tmp_path / "a", device="mi300x")
    measured = selector.kernels[0]
    alone = selector.choose([measured]).parameters(measured)
    both = selector.choose([measured, measured.replace("_bpc=", "_x=1_bpc=")])
    assert len(both.names) == 2
    assert "pad_s" in alone
    assert both.parameters(measured) == alone


def test_an_enum_reads_as_its_value(workspace):
    stage = Enum("Stage", {"UP": "up"}, type=str)
    drop(workspace, "a.csv", two_stages())
    catch_up(workspace)
    by_enum = Selector.load().best(PROBLEM | {"stage": stage.UP})
    assert by_enum == Selector.load().best(PROBLEM | {"stage": "up"})


def test_a_selector_can_be_copied_and_sent(saved):
    for other in (copy.deepcopy(saved[0]), pickle.loads(pickle.dumps(saved[0]))):
        assert type(other) is Selector
        assert other.rank(RAGGED) == saved[0].rank(RAGGED)


def test_a_warning_points_at_the_callers_line(saved):
    with pytest.warns(UserWarning, match="layer") as caught:
        saved[0].rank_many([PROBLEM | {"layer": "q"}])
        saved[0].best(PROBLEM | {"layer": "q"})
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("m", ["64", 64, [64]])
def test_columns_of_problems_must_be_lists_of_one_length(saved, m):
    with pytest.raises(PipelineError, match="column"):
        saved[0].read_problems({"m": m, "n": [64, 64], "k": [64, 64]})


@pytest.mark.parametrize("index", ["[]", "[" * 100_000], ids=["a list", "deep"])
def test_a_sealed_file_with_other_content_is_refused(index):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("model.json", index)
        archive.comment = b"kernel-pipeline model, format 1, sha256 " + b"0" * 64
    sealed = content.getvalue()[:-64]
    with pytest.raises(PipelineError, match="odd holds what this release cannot read"):
        ModelFile.from_bytes(sealed + hashlib.sha256(sealed).hexdigest().encode(), "odd")


def test_a_huge_file_of_another_kind_is_refused_unread(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**40)  # it takes no room, and no machine could hold it
    with pytest.raises(PipelineError, match="is no file of"):
        Selector.from_file(tmp_path / "weights")


def test_a_child_that_is_forked_in_the_middle_of_a_pick_can_pick(saved, monkeypatch):
    selector = Selector.from_file(saved[1])
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def held_up(*arguments):
        if os.getpid() == parent:
            inside.set()
            forked.wait(90)
        return as_matrix(*arguments)

    monkeypatch.setattr("kernel_pipeline.runtime.problems.as_matrix", held_up)
    with ThreadPoolExecutor() as pool:
        pool.submit(selector.best, PROBLEM)
        try:
            assert inside.wait(60) and ends_in_a_fork(lambda: selector.best(RAGGED))
        finally:
            forked.set()
