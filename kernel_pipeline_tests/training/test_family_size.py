"""A model that knows only a part of its family has no true oracle."""

from itertools import product

import numpy as np
import pytest
import yaml

from kernel_pipeline import Selector
from kernel_pipeline.measure.families.user.file import read_family
from kernel_pipeline.measure.families.user.space import count_configurations
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline_tests.support import call, catch_up, model_status

FAMILY = {
    "op": "bowl",
    "runs_on": "host",
    "problem": {"size": {"min": 100, "max": 4000}},
    "run": ["echo", '{{"latency_ms": {A * size}, "correct": true}}'],
}


def write_family(workspace, **keys):
    path = workspace.root / "assets_config" / "families" / "bowl.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(FAMILY | keys))
    return path


@pytest.mark.parametrize("seed", range(5))
def test_a_small_family_is_counted_exactly(workspace, seed):
    a, b, c, limit = np.random.default_rng(seed).integers(2, 12, 4).tolist()
    axes = {name: {"min": 1, "max": most} for name, most in zip("ABC", (a, b, c), strict=True)}
    where = f"A * B <= {3 * limit} and B != C and A <= size"
    file = read_family(write_family(workspace, parameters=axes, where=where))
    every = product(range(1, a + 1), range(1, b + 1), range(1, c + 1))
    assert count_configurations(file) == sum(a * b <= 3 * limit and b != c for a, b, c in every)


def test_a_huge_family_of_rare_configurations_is_counted_without_listing_it(workspace):
    axes = {name: {"min": 1, "max": 1000} for name in "ABCDEF"}
    where = " and ".join(f"{name} % 100 == 0" for name in "ABCDE")
    file = read_family(write_family(workspace, parameters=axes, where=where))
    assert count_configurations(file) == pytest.approx(10**8, rel=0.2)


@pytest.mark.slow
def test_no_figure_of_a_part_of_a_family_is_complete_even_on_fresh_problems(workspace):
    write_family(workspace, parameters={"A": [3, 4, 5]})
    rows = (f"bowl:A={a},{size},{a * size}\n" for size in range(100, 4000, 100) for a in (3, 4, 5))
    (table := workspace.root / "a.csv").write_text("kernel,size,latency_ms\n" + "".join(rows))
    inbox.add(workspace, table, Sidecar(device="cpu", family="bowl", op_type="bowl"))
    catch_up(workspace)
    assert call("validate").code == 0
    assert model_status()["ship"]["answer"] == "Yes"

    write_family(workspace, parameters={"A": {"min": 1, "max": 10**12}})
    assert not catch_up(workspace)
    assert model_status()["validation"]["partial"]
    shown = call("validate", "--fresh", 10).out + call("status").out
    assert "at most 100.0% of the oracle over 10 fresh problems" in shown
    assert "excellent" not in shown
    assert "--fresh" not in shown
    status = model_status()
    assert status["partial"]
    assert status["ship"]["answer"] == "Not yet"
    assert "only 3 of its family's 1,000,000,000,000 kernels" in Selector.load().caveat
    assert "at most" in call("evaluate", table, "--family", "bowl", "--op-type", "bowl").out
