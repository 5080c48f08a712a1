"""The few kernels worth compiling."""

import json

from kernel_pipeline_tests.support import (
    KEY,
    call,
    timings,
    train_versions,
)


def test_the_fewest_kernels_keep_every_problem_within_the_share(stored, tmp_path):
    workspace = stored(train_versions)
    table = timings()
    table["efficiency"] = (
        table.groupby(list("mnk"))["latency_ms"].transform("min") / table["latency_ms"]
    )
    call(
        "export",
        "--model",
        KEY,
        "--format",
        "kernel-set",
        "--within",
        0.9,
        "--output",
        tmp_path / "set.json",
    )
    names = json.loads((tmp_path / "set.json").read_text())["kernels"]

    def worst(kernels):
        return table[table["kernel"].isin(kernels)].groupby(list("mnk"))["efficiency"].max().min()

    assert worst(names) >= 0.9 > max(worst(set(names) - {name}) for name in names)
    (workspace.root / "retired_kernels.txt").write_text(names[0])
    call("export", "--format", "cpp", "--output", tmp_path / "s.hpp")
    assert names[0] not in (tmp_path / "s.hpp").read_text()
    assert call("export", "--format", "decl", "--output", tmp_path / "set.inc").code == 1
    assert (
        call("export", "--format", "cpp", "--namespace", "a{}", "--output", tmp_path / "s.hpp").code
        == 2
    )
