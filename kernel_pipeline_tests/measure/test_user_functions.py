"""A user's family that a Python function sets up."""

import pytest

from kernel_pipeline_tests.measure.user_families import FUNCTION, ONCE, family, sweep, verdict
from kernel_pipeline_tests.support import call, catch_up, configure

pytestmark = pytest.mark.usefixtures("quick_timing")

PYTHON = """
import os, signal, time
from helper import wait

def set_up(problem, parameters):
    fault = parameters["FAULT"]
    print("words that are no answer")
    assert type(problem["FLAG"]) is bool and problem["dtype"] == "fp32"
    if fault == "unsupported":
        raise NotImplementedError("too wide")
    if fault == "build":
        raise ValueError("no such tile")

    def launch():
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "launch":
            raise RuntimeError("illegal address")
        wait(60 if fault == "timeout" else 0.0002 * parameters["SLOW"])

    def check():
        assert fault != "asserts", "it differs"
        return fault != "wrong"

    return None if fault == "garbled" else (launch, None if fault == "unchecked" else check)
"""


def function_family(workspace, **parameters):
    problem = {"rows": {"min": 1, "max": 999}, "FLAG": [True, False]}
    folder = family(workspace, **FUNCTION, problem=problem, parameters=parameters, dtype="float32")
    (folder / "mine.py").write_text(PYTHON)
    (folder / "helper.py").write_text("from time import sleep as wait")
    return folder


@pytest.mark.slow
def test_a_function_fails_by_kind_and_a_bad_import_is_reported_once(workspace, tmp_path):
    kinds = {
        "none": "",
        "wrong": "wrong result",
        "asserts": "wrong result",
        "garbled": "garbled reply",
    }
    kinds |= {kind: kind for kind in ("unsupported", "build", "crash", "launch", "timeout")}
    folder = function_family(workspace, FAULT=list(kinds), SLOW=[1, 2])
    configure(workspace, validation={"run_seconds": 1, "sweep_timing": ONCE})
    (tmp_path / "p.csv").write_text("rows,flag\n5,TRUE\n")
    errors = sweep("--problems", tmp_path / "p.csv").set_index("kernel")["error"]
    reasons = {
        fault: errors[f"scan:FAULT={fault}:SLOW=2"].removeprefix("failed: ") for fault in kinds
    }
    assert {fault: text.partition(":")[0] for fault, text in reasons.items()} == kinds
    assert reasons["build"] == "build: ValueError: no such tile (mine.py, line 12)"
    (folder / "helper.py").write_text("import no_such_library")
    assert "python: ModuleNotFoundError" in call("sweep", "--family", "mine").err


@pytest.mark.parametrize("fault", ["none", "unchecked"])
def test_a_function_is_swept_on_a_budget_and_validated(workspace, fault):
    function_family(workspace, FAULT=fault, SLOW=[1, 10])
    assert len(sweep("--budget", 40)) == 40
    catch_up(workspace)
    validation = verdict(workspace, sample="fresh", problems=10)
    assert all(result.same_kernel for result in validation.results)
    assert (validation.status, validation.unchecked) == ("passed", fault == "unchecked")
