"""The header's model, and its figure."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.exporting.cpp import distillation
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline_tests.exporting.helpers import publish_two_versions
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    drop,
    model_status,
    note_texts,
    timings,
)


def test_the_header_is_scored_on_problems_that_it_was_not_distilled_from(stored, monkeypatch):
    exported = stored(publish_two_versions)
    taught = []
    teacher_times = distillation._teacher_times
    monkeypatch.setattr(
        distillation,
        "_teacher_times",
        lambda *arguments: taught.append(arguments[1]) or teacher_times(*arguments),
    )
    selector = Selector.load()
    exporter = Exporter(exported, selector, selector.choose(None))
    table = pd.concat([timings(40), timings(40, seed=1)])
    problems = table[list("mnk")].drop_duplicates()
    student = replace(exporter.distillation.student, winners={})  # the figure leaves them out
    picks = problems.assign(kernel=student.picks(selector.read_problems(problems)))
    (lessons,) = taught
    unseen = picks[
        ~picks.set_index(list("mnk")).index.isin(pd.DataFrame(lessons).set_index(list("mnk")).index)
    ]
    table["efficiency"] = (
        table.groupby(list("mnk"))["latency_ms"].transform("min") / table["latency_ms"]
    )

    shown = model_status()["header"]
    assert shown["problems"] == len(unseen) == 40
    assert shown["efficiency_mean"] == pytest.approx(table.merge(unseen)["efficiency"].mean())
    figure = f"{shown['efficiency_mean']:.1%} of the oracle on 40 problems"
    assert figure in (exports_folder(exported, KEY) / "selector.hpp").read_text()
    assert figure in call("status").out
    assert figure in call("report", "--output", "-").out


@pytest.mark.slow
def test_a_header_that_cannot_follow_the_model_is_refused(workspace, tmp_path):
    """Each of 40 kernels has one size where it wins, and a header scores at most 24."""
    rows = [
        (f"for_{suited}", size, depth, 1.0 if suited == size else 3.0)
        for size in range(1, 41)
        for depth in range(1, 11)
        for suited in range(1, 41)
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
    called = call(*export)
    assert called.code == 1
    assert "picks much worse" in called.err
    assert not (tmp_path / "s.hpp").exists()
    files = publish(workspace, Selector.load().key, print).files
    assert files == ["kernel_set.json", "selector.kpmodel", "lookup_mi300x_custom"]
    assert "header is refused" in note_texts(workspace, "exports_incomplete")[0]


def test_the_header_picks_no_pair_that_was_measured_to_fail(workspace):
    table = timings()
    best = table.groupby(list("mnk"))["latency_ms"].transform("min") == table["latency_ms"]
    failed = table[best & (table.index // 18 % 6 == 0)]
    drop(workspace, "a.csv", table.assign(is_valid=~table.index.isin(failed.index)))
    catch_up(workspace)
    selector = Selector.load()
    picks = Exporter(workspace, selector, selector.choose(None)).distillation.student.picks(
        selector.read_problems(failed[list("mnk")])
    )
    assert all(picks)
    assert not (np.array(picks) == failed["kernel"]).any()
