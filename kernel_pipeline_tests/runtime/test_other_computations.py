"""A question about a computation that the model never saw gets no pick."""

import pandas as pd
import pytest

from kernel_pipeline import NothingFits, PipelineError, Selector
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.exporting.test_header import compiled
from kernel_pipeline_tests.support import call, catch_up, configure, drop, timings

PROBLEM = {"m": 512, "n": 1024, "k": 2048}
OTHERS = [
    {"act_type": "ActivationType.Gelu"},
    {"causal": 1},
    {"batch": 16},
    {"batch_count": 2},
    {"q_dtype_w": "torch.int8"},
    {"out_dtype": "float32"},
    {"activation": "relu"},
    {"bias": True},
]
THE_SAME = [
    {"act_type": "activationtype.silu"},
    {"causal": 0},
    {"batch": 1},
    {"compute_type": "f32_r"},
    {"q_dtype_w": "torch.float16"},
    {"out_dtype": "half"},
    {"activation": "none"},
    {"bias": False, "layer": "gelu_proj", "epilogue": "cshuffle", "direction": "fwd"},
]
pytestmark = pytest.mark.filterwarnings("ignore:the model does not use")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("silu")))
    table = timings(40).assign(act_type="ActivationType.Silu", causal=0, is_valid=True)
    never_ran = table.head(18).assign(act_type="ActivationType.Gelu", is_valid=False)
    drop(workspace, "a.csv", pd.concat([table, never_ran]))
    catch_up(workspace)
    return workspace.root


@pytest.mark.parametrize(("other", "same"), [*zip(OTHERS, THE_SAME, strict=True)], ids=str)
def test_it_is_an_error_for_that_row_alone(root, tmp_path, other, same):
    selector = Selector.load(workspace=root)
    (column,) = other
    with pytest.raises(NothingFits, match=f"its {column}"):
        selector.best(PROBLEM | other)
    assert selector.rank(PROBLEM | other) == []
    assert selector.best(PROBLEM | same) == selector.best(PROBLEM)
    table = pd.DataFrame([PROBLEM | other, PROBLEM | same | {"m": 640}])
    assert list(selector.rank_many(table)["problem"]) == [1]
    table.to_csv(tmp_path / "p.csv", index=False)
    flags = ["--workspace", root, "--problems", tmp_path / "p.csv"]
    selected = call("select", *flags)
    assert (selected.code, list(selected.table["m"])) == (1, [640])
    assert "line 2" in selected.err
    if column == "q_dtype_w":  # AITER's lists mix types, of which a file of picks takes its own
        table.head(1).to_csv(tmp_path / "p.csv", index=False)
        assert call("export", "--format", "json", *flags, "--output", "-").code == 1
        return
    exported = call("export", "--format", "json", *flags, "--output", "-")
    assert (exported.code, '"m": 512' in exported.out, '"m": 640' in exported.out) == (
        1,
        False,
        True,
    )


@pytest.mark.parametrize(
    "column",
    ["epilogue=bias_gelu", "bs=16", "b_dtype=mxfp4", "kv_cache_dtype=fp8_e4m3", "quant_method=awq",
     "use_fp8_w8a8=True", "add_bias=True", "direction=bwd", "op_type=softmax", "G=16",
     "transA=T", "trans_b=false", "TransposeA=1"],
)  # fmt: skip
def test_other_spellings_get_no_pick_either(root, column):
    with pytest.raises(PipelineError, match=r"its \w+ is"):
        Selector.load(workspace=root).best(PROBLEM | dict([column.split("=")]))


def test_transposes_that_spell_the_models_layout_get_its_pick(root):
    selector = Selector.load(workspace=root)
    for transposes in ({"transA": "N", "transB": "T"}, {"trans_a": False, "trans_b": ""}):
        assert selector.best(PROBLEM | transposes) == selector.best(PROBLEM)


def test_an_alignment_that_was_never_seen_is_out_of_range(root):
    selector = Selector.load(workspace=root)
    changes = ({}, {"m": 513}, {"k": 2040}, {"k": 2044}, {"n": 1001})
    in_range = [selector.best(PROBLEM | change).in_range for change in changes]
    assert in_range == [True, True, True, False, False]


def test_a_programs_other_calls_are_left_out(root, tmp_path):
    (tmp_path / "w.csv").write_text("m,n,k,activation,calls\n512,512,512,relu,3\n640,512,512,,4\n")
    result = call("select", "--workspace", root, "--problems", tmp_path / "w.csv")
    assert (result.code, list(result.table["m"])) == (0, [640])
    assert "left out 1 problem with no model" in result.err


def test_the_header_gives_no_pick_either(root, tmp_path):
    flags = ["--workspace", root, "--namespace", "s", "--output", tmp_path / "s.hpp"]
    assert call("export", "--format", "cpp", *flags).code == 0
    changes = ["", 'p.act_type = "ActivationType.Gelu";', "p.causal = 1;", "p.batch_count = 16;"]
    body = "".join(
        f'{{ s::Problem p{{512, 1024, 2048}}; {change} std::printf("%d", !!s::select(p)); }}'
        for change in changes
    )
    assert compiled(tmp_path, body) == "1000"
