import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.training_inputs import all_inputs, training_set
from kernel_pipeline.timings.toolchains import oldest_first
from kernel_pipeline_tests.support import (
    KERNELS,
    call,
    catch_up,
    drop,
    ingest,
    model_status,
    timings,
    train_versions,
    true_efficiency,
)

hashes = st.text("0123456789abcdef", min_size=7, max_size=12)


def merged(workspace):
    ingest(workspace)
    (inputs,) = all_inputs(workspace).values()
    return training_set(workspace, inputs)


@pytest.mark.parametrize(
    "ordered",
    [
        ["rocm 6.4", "ROCm-6.10", "rocm7"],
        ["rocm 7.1.0a20251001", "rocm 7.1.0-rc1", "rocm 7.1.0-rc2", "rocm 7.1.0", "rocm 7.1.1"],
        ["triton 3.6.0.dev5+git9f3a", "triton 3.6.0+git1b2c", "triton v3.7"],
        ["HIP 6.4.43482-9f2d60242", "HIP 7.0.51831-0b3e"],
        ["CK 9f3a with HIP 6.4.1", "CK 9f3a with HIP 7.0.2"],
    ],
)
def test_versions_of_one_tool_go_by_their_numbers(ordered):
    assert oldest_first(ordered[::-1]) == ordered
    assert oldest_first(ordered) == ordered


@settings(max_examples=200, derandomize=True)
@given(
    hashes,
    hashes,
    st.sampled_from(["CK {} with HIP 7.0.2", "ck {}", "{}", "triton 3.6.0+git{}", "rocm 7.1.0-{}"]),
)
def test_commit_hashes_go_by_time(first, second, form):
    names = [form.format(first), form.format(second)]
    assert oldest_first(names) == names


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.text("0123456789.-+~_ abrcdev", max_size=14), unique=True, max_size=4))
def test_any_names_are_only_reordered(names):
    assert sorted(oldest_first(names)) == sorted(names)


@pytest.mark.parametrize(
    "toolchains",
    [
        ("CK 9f3a1c2 with HIP 6.4.1", "CK 1b2c3d4 with HIP 7.0.2"),
        ("rocm 7.1.0-rc1", "rocm 7.1.0"),
        ("ck aaaa111", "ck bbbb222", "ck aaaa111"),
    ],
)
def test_the_newest_drop_does_not_vanish(workspace, toolchains):
    table = timings(3)
    for night, toolchain in enumerate(toolchains, 1):
        drop(workspace, f"{night}.csv", table.assign(latency_ms=10.0 - night), toolchain=toolchain)
    assert set(merged(workspace).pairs["latency_ms"]) == {10.0 - len(toolchains)}


@pytest.mark.parametrize("settings", [{"toolchain": "rocm 6.4"}, {}], ids=["older", "none"])
@pytest.mark.usefixtures("without_jobs")
def test_a_new_drop_that_is_wholly_replaced_gets_a_warning(workspace, settings):
    drop(workspace, "a.csv", timings(6), toolchain="rocm 7.1")
    catch_up(workspace)
    drop(workspace, "b.csv", timings(6, night=1), **settings)
    if settings:  # `run` words both cases alike
        assert "warning: mi300x/b.csv is not used" in call("run", "--no-validate").err
    catch_up(workspace)
    assert any("b.csv is not used" in note for note in model_status()["notes"])


@pytest.mark.parametrize("form", ["{}", "Solution {}"])
def test_bare_indices_are_never_merged_across_toolchains(workspace, form):
    names = [form.format(100 + place) for place in range(18)]
    described = {"op_type": "gemm_universal"}
    drop(workspace, "old.csv", timings(60, kernels=names), toolchain="rocm 6.4", **described)
    catch_up(workspace)
    # The next build numbers the same kernels the other way round, and lacks two. Other problems.
    newer = timings(60, seed=1, kernels=names[:1:-1])
    drop(workspace, "new.csv", newer, toolchain="rocm 7.0", **described)
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    selector = Selector.load()
    assert sorted(selector.kernels) == names[2:]
    assert selector.record.problems == 60
    assert true_efficiency(timings(40, seed=2, kernels=names[:1:-1])) > 0.9
    assert any("bare indices" in note for note in selector.record.notes)


def test_bare_indices_of_one_toolchain_are_merged(workspace):
    for seed in (0, 1):
        table = timings(4, seed=seed, kernels=list("123"))
        drop(workspace, f"{seed}.csv", table, toolchain="rocm 7.0", op_type="gemm_universal")
    assert len(merged(workspace).pairs) == 24


@pytest.mark.parametrize("seed", [0, 1], ids=["the same problems", "new problems"])
def test_a_kernel_that_fails_throughout_the_newest_drop_is_not_proposed(stored, seed):
    workspace = stored(train_versions)
    problems = timings()[list("mnk")].drop_duplicates()
    favourite = Selector.load().rank_many(problems)["kernel"].mode()[0]
    later = timings(20, seed=seed, night=1) if seed else timings(night=1).head(10 * 18)
    drop(workspace, "b.csv", later.assign(is_valid=later["kernel"] != favourite))
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    questions = pd.concat([problems, timings(30, seed=7)[list("mnk")].drop_duplicates()])
    assert favourite not in set(Selector.load().rank_many(questions, top=None)["kernel"])
    assert any(favourite in note for note in model_status()["notes"])


def test_the_newest_result_of_a_pair_stands(workspace):
    table = timings(6)
    drop(workspace, "a.csv", table, toolchain="rocm 7.0")
    drop(workspace, "failures.csv", table.iloc[[0, 19]].assign(is_valid=False))
    drop(workspace, "again.csv", table.iloc[[19]], toolchain="rocm 7.0")
    data = merged(workspace)
    assert list(data.kernels.index[data.kernel[~data.works]]) == [KERNELS[0]]
    assert data.about.quality.voided_by_failure == 1


def test_failures_under_a_newer_toolchain_alone_replace_no_timings(workspace):
    table = timings(6)
    drop(workspace, "a.csv", table, toolchain="rocm 7.0")
    drop(workspace, "failures.csv", table.iloc[[0]].assign(is_valid=False), toolchain="rocm 7.1")
    assert merged(workspace).works.sum() == len(table) - 1


@pytest.mark.parametrize("why", ["unaligned shapes", "a list of failures"])
def test_failures_with_another_explanation_do_not_bar_a_kernel(workspace, why):
    drop(workspace, "a.csv", timings())
    later = timings(20, seed=1)
    later = later.assign(is_valid=later["kernel"] != KERNELS[0])
    if why == "unaligned shapes":
        later = later.assign(
            n=later["n"] + np.where(later["m"] > 900, 1, 0), k=later["k"] + (later["m"] <= 900)
        )
    else:
        later = later[~later["is_valid"]]
    drop(workspace, "b.csv", later)
    data = merged(workspace)
    assert (data.works & (data.kernels.index[data.kernel] == KERNELS[0])).sum() == 60


def test_a_first_drop_in_which_every_row_failed_is_not_taken_for_no_drop(workspace):
    drop(workspace, "a.csv", timings(3).assign(is_valid=False))
    catch_up(workspace)
    assert "no valid timing" in call("status").out
