import json

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.timings.summarize import summarize
from kernel_pipeline_tests.support import call, drop, normalize, timings, train_versions
from kernel_pipeline_tests.timings.samples import FORMATS

TABLE = timings(9).to_csv(index=False)


@pytest.mark.parametrize(("typed", "meant"), [("MI355", "mi355x"), ("mi3000x", "mi300x")])
def test_a_near_device_name_gets_a_hint_and_no_made_up_arch(tmp_path, typed, meant):
    with pytest.raises(PipelineError, match=f"Did you mean {meant}") as caught:
        normalize(tmp_path, TABLE, device=typed)
    assert "gfx" not in str(caught.value)


def test_a_near_op_name_gets_a_hint_and_an_op_of_ones_own_does_not(tmp_path):
    conv = FORMATS["conv forward"][0]
    for table, typed, meant in ((conv, "conv", "grouped_conv"), (TABLE, "Gem", "gemm")):
        assert f"Did you mean {meant}?" in normalize(tmp_path, table, op_type=typed).warnings[0]
    assert normalize(tmp_path, TABLE, op_type="fused_moe").warnings == []


def test_a_problem_may_be_sizes_and_other_forms_get_an_example(stored):
    stored(train_versions)
    forms = ["512x4096x256", "512 × 4096 × 256", "m=512,n=4096,k=256"]
    picks = call("select", *(word for form in forms for word in ("--problem", form))).table
    assert len(picks) == 3
    assert len(picks.drop_duplicates()) == 1
    for form in ("512x4096", "2x512x4096x256", "512,4096,256"):
        result = call("select", "--problem", form)
        assert (result.code, "m=…,n=…,k=…" in result.err) == (2, True)
    selector = Selector.load()
    for ask in (selector.best, lambda problem: selector.rank_many([problem])):
        with pytest.raises(PipelineError, match="'m': 512, 'n': 4096, 'k': 256"):
            ask((512, 4096, 256))


def test_no_warning_advises_what_was_done_or_cannot_help(tmp_path):
    rows = (f"mine,{m},512,{b},0.{m}{b}" for m in range(1, 6) for b in (128, 256))
    table = "kernel,M,N,BLOCK_M,latency_ms\n" + "\n".join(rows) + "\n"
    warnings = " ".join(normalize(tmp_path, table).warnings)
    assert "kernel_parameters" in warnings
    assert "--kernel-pattern" not in warnings
    assert normalize(tmp_path, table, kernel_parameters=["BLOCK_M"]).warnings == []
    renamed = TABLE.replace("triton_gemm", "mine")
    (warning,) = normalize(tmp_path, renamed, kernel_pattern="x(?P<tile_m>[0-9]+)").warnings
    assert "--kernel-pattern" not in warning


@pytest.mark.usefixtures("without_jobs")
def test_a_refused_file_gets_no_advice_but_its_refusal(workspace, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    assert "Add timings" in call("status").out
    result = call("run", tmp_path / "t.csv", "--device", "MI355")
    assert "Did you mean mi355x?" in result.err
    assert "Add timings" not in result.out
    drop(workspace, "t.csv", timings(2))
    assert "both count" not in call("run", tmp_path / "t.csv", "--device", "MI355").err


def test_kernels_reads_its_own_declarations(tmp_path):
    flags = ["--validate", "--arch", "gfx950"]
    (tmp_path / "set.inc").write_text(call("kernels", *flags, "--export-cpp").out)
    first = json.loads(call("kernels", *flags, "--json").out)
    again = json.loads(call("kernels", "--config", tmp_path / "set.inc", *flags, "--json").out)
    assert sorted(again["kernels"]) == sorted(first["kernels"]) != []


def test_a_file_of_several_models_names_them_in_its_summary(tmp_path):
    both = TABLE + TABLE.replace("fp16", "bf16").partition("\n")[2]
    lines = summarize(normalize(tmp_path, both)).lines()
    assert "problems by model: bf16 9, fp16 9" in lines
    assert lines[-1].startswith("best for bf16 m=")
