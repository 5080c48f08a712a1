import json

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.timings.merge import merge
from kernel_pipeline_tests.stand_ins.replay import replay_budget_sweep
from kernel_pipeline_tests.support import call, drop, ingest, normalize, timings


@pytest.fixture
def recorded(workspace, tmp_path):
    key, table = next(normalize(tmp_path, timings(80).to_csv(index=False)).by_key())
    return merge(key, Catalog.load(workspace.settings).named("mi300x"), [table])


def test_a_replay_spends_its_budget_on_the_contenders(workspace, recorded):
    among = np.arange(80) < 70
    measured = replay_budget_sweep(recorded, among, 360, workspace.settings)
    assert measured.sum() == 360
    assert among[recorded.problem[measured]].all()
    # The first quarter is chosen blind, and the rest must be a tenth better than chance.
    assert recorded.efficiency()[measured].mean() > recorded.efficiency().mean() + 0.75 * 0.1


def test_the_pairs_file_leaves_out_what_is_measured_or_cannot_run(workspace, tmp_path):
    (tmp_path / "p.csv").write_text(
        "m,n,k\n" + "".join(f"{64 * i},256,{512 + (i == 1)}\n" for i in range(1, 13))
    )

    def ask():
        arguments = ["--config", "sample", "--device", "mi300x", "--problems", tmp_path / "p.csv"]
        arguments += ["--budget", 40, "--pairs", tmp_path / "pairs.json"]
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
    assert len(first) == 40
    assert len(second) == 40
    assert first & second == set()
    assert not any(size.endswith("x513") for size, _ in first | second)
