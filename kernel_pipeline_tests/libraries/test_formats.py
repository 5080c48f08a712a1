"""The table of export formats, and the JSON file of picks."""

import json

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.libraries import FORMATS
from kernel_pipeline_tests.exporting.helpers import SHAPES, export
from kernel_pipeline_tests.support import call, train_versions


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_a_formats_row_names_functions_that_exist(form):
    for name in filter(None, (form.writer, form.replace_check, form.kernels and "can_name")):
        assert callable(form.function(name))
    assert ("problems" in form.options) == (form.input in ("problems", "picks"))


def test_json_has_each_problem_once_and_no_library_takes_another_ones_kernels(stored, tmp_path):
    stored(train_versions)
    assert export("json", "--top", 2).code == 0
    entries = json.loads((tmp_path / "out.txt").read_text())["problems"]
    wanted = [pick for shape in SHAPES for pick in Selector.load().rank(shape)[:2]]
    assert [(e["kernel"], e["parameters"]) for e in entries] == [
        (p.kernel, p.parameters) for p in wanted
    ]
    assert (
        "predicted and not measured"
        in call("convert", "--input", "out.txt", "--output", "x.parquet").err
    )
    for form in ("miopen", "aiter", "vllm", "hipblaslt", "tunableop", "rocmlir"):
        refused = export(form, "--force", output="other.txt")
        assert refused.code == 1 and "needs a model trained on" in refused.err
    assert not (tmp_path / "other.txt").exists()
