import json

import numpy as np
import pandas as pd

from kernel_pipeline.pipeline.inputs import all_inputs, training_set
from kernel_pipeline.training.acquisition import next_pairs, round_ends
from kernel_pipeline_tests.support import KEY, call, drop, ingest, timings


def test_a_replay_spends_its_budget_on_the_contenders(workspace):
    drop(workspace, "a.csv", timings(80))
    ingest(workspace)
    data = training_set(workspace, all_inputs(workspace)[KEY])
    measured = np.zeros(len(data.pairs), bool)
    for end in round_ends(360):
        rows = data.find_pairs(
            *next_pairs(
                data.with_pairs(measured),
                np.arange(80),
                np.arange(18),
                end - measured.sum(),
                workspace.settings.training,
            )
        )
        assert not measured[rows].any()
        measured[rows] = True
    assert measured.sum() == 360
    assert data.efficiency()[rows].mean() > data.efficiency().mean() + 0.1


def test_the_pairs_file_leaves_out_what_is_measured_or_cannot_run(workspace, tmp_path):
    (tmp_path / "p.csv").write_text(
        "m,n,k\n" + "".join(f"{64 * i},256,{512 + (i == 1)}\n" for i in range(1, 13))
    )

    def ask():
        arguments = [
            "--config",
            "sample",
            "--device",
            "mi300x",
            "--problems",
            tmp_path / "p.csv",
            "--budget",
            40,
            "--pairs",
            tmp_path / "pairs.json",
        ]
        assert call("sweep", "--family", "ck", "--op", "gemm_universal", *arguments).code == 0
        return {
            (size, name)
            for size, names in json.loads((tmp_path / "pairs.json").read_text()).items()
            for name in names
        }

    first = ask()
    rows = [(name, *map(int, size.split("x")), 1 + len(name) % 7) for size, name in first]
    drop(
        workspace,
        "measured.csv",
        pd.DataFrame(rows, columns=["kernel", "M", "N", "K", "latency_ms"]),
    )
    ingest(workspace)
    second = ask()
    assert (len(first), len(second), first & second) == (40, 40, set())
    assert not any(size.endswith("x513") for size, _ in first | second)
