"""What CK gets wrong is never run, and never counts against a kernel."""

import io
import json

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.runner import Kernel, NotPrepared
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.pipeline.validation.sampling import fresh_trials
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.report.tables import validation_remarks
from kernel_pipeline_tests.stand_ins import make_ck_checkout
from kernel_pipeline_tests.support import call, catch_up, ck_gemm, configure, drop
from kernel_pipeline_tests.timings.samples import CK, FORMATS, driver_rows

CONV = {"N": 2, "C": 8, "K": 8, "Hi": 9, "Wi": 9, "Y": 3, "X": 3}
KERNEL = "grouped_conv_forward_bf16_2d_64x64x64_mem_intrawave"


@pytest.fixture
def ck(workspace, tmp_path):
    """The content of ck.yaml."""
    settings = make_ck_checkout(tmp_path / "ck")
    configure(workspace, ck=settings)
    return settings


@pytest.fixture
def sweep(tmp_path):
    def run(op, kernel, problems, *flags):
        (tmp_path / "kernels.txt").write_text(kernel)
        pd.DataFrame(problems).to_csv(tmp_path / "problems.csv", index=False)
        files = ["--config", tmp_path / "kernels.txt", "--problems", tmp_path / "problems.csv"]
        return call("sweep", "--family", "ck", "--op", op, "--device", "mi300x", *files, *flags)

    return run


@pytest.mark.parametrize("flags", [[], ["--budget", 1]])
def test_a_sweep_leaves_out_and_names_problems_with_groups(ck, mi300x, sweep, flags):
    called = sweep("conv", KERNEL, [CONV | {"G": groups} for groups in (2, 4, 1, 8)], *flags)
    rows = pd.read_csv(called.out.strip())
    assert rows[["G", "is_valid"]].to_numpy().tolist() == [[1, True]]
    assert all(part in called.err for part in ("3 of 4 problems", "G=2", "G=8", "allow_groups"))


@pytest.mark.slow
def test_groups_run_only_where_the_checkout_is_said_to_be_mended(
    workspace, ck, mi300x, sweep, tmp_path
):
    called = sweep("conv", KERNEL, [CONV | {"G": 2}])
    assert called.code == 1
    assert "allow_groups" in called.err
    assert not (tmp_path / "ck/dispatcher/build/calls.log").exists()

    target = choose_target(workspace, "ck", "conv", dtype="bf16")
    task = (target.problem(CONV | {"G": 2}), [Kernel.named(KERNEL)])
    cards = target.cards(Catalog.load(workspace.settings))
    with target.family.open(cards, [task], Observer()) as (runner,), pytest.raises(NotPrepared):
        runner.measure(*task, workspace.settings.validation.timing)

    (tmp_path / "ck" / "mended").touch()
    configure(workspace, ck=ck | {"allow_groups": True})
    assert pd.read_csv(sweep("conv", KERNEL, [CONV | {"G": 2}]).out.strip())["is_valid"].all()


@pytest.mark.slow
def test_a_validation_samples_only_problems_without_groups(workspace, ck, mi300x):
    text, key = FORMATS["conv forward"]
    table = pd.read_csv(io.StringIO(text))
    table.loc[~table["problem_idx"].isin([0, 13]), "G"] = 2
    drop(workspace, "conv.csv", table.drop(columns="tflops"))
    catch_up(workspace)
    configure(workspace, validation={"drift": 1e9, "extra_passes": 0})  # no further timings
    result, _ = validate(workspace, key, Observer())
    assert result.problems == 2
    assert result.failed_picks == {}
    assert result.feedback is None
    assert any("12 of 14 problems are left out" in remark for remark in validation_remarks(result))

    selector = Selector.load()
    target = choose_target(workspace, "ck", "conv")
    fresh = fresh_trials(
        selector, workspace.model(selector.record.key).out_of_fold(selector.record), target, 5
    )
    assert [trial.fields.get("G", 1) for trial in fresh.values()] == [1] * 5


@pytest.mark.parametrize("flags", [[], ["--build-only"]])
@pytest.mark.parametrize(
    ("op", "kernel", "reason"),
    [
        ("gemm", ck_gemm().replace("bf16", "int8"), "to zero"),
        ("batched_gemm", ck_gemm().replace("_universal_bf16", "_int8") + "_batched", "to zero"),
        ("conv", KERNEL.replace("bf16", "fp32"), "fp16 buffers"),
    ],
)
def test_a_dtype_that_ck_gets_wrong_is_refused(ck, sweep, op, kernel, reason, flags):
    called = sweep(op, kernel, [CONV if op == "conv" else dict.fromkeys("mnk", 128)], *flags)
    assert called.code == 1
    assert reason in called.err


def test_a_model_of_such_a_dtype_serves_but_is_not_validated(workspace, sweep, tmp_path):
    table = pd.DataFrame(driver_rows()).replace("bf16", "int8", regex=True)
    drop(workspace, "gemm.csv", table)
    catch_up(workspace)
    result, _ = validate(workspace, CK.replace("bf16", "int8"), Observer())
    assert result.status == "not_run"
    assert "to zero" in result.reason
    assert "int8" in call("select", "--problem", "m=512,n=512,k=512").out
    assert call("export", "--format", "tile-engine", "--output", tmp_path / "out").code == 0
    kernel = table["kernel"][0]
    pairs = tmp_path / "pairs.json"
    sweep("gemm", kernel, [dict.fromkeys("mnk", 512)], "--budget", 1, "--pairs", pairs)
    assert json.loads(pairs.read_text()) == {"512x512x512": [kernel]}
