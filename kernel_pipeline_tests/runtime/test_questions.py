"""`--problem`, `--problems` and Python read a question alike."""

import warnings

import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.runtime.ops import ATTENTION, CONV
from kernel_pipeline.runtime.problems import Domain
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import call, catch_up, configure, drop, timings

GEMM = {"m": 512, "n": 1024, "k": 256}
IMAGE = {"N": 8, "C": 64, "K": 64, "Hi": 28, "Wi": 28, "Y": 3, "X": 3}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("questions")))
    drop(workspace, "a.csv", timings(20))
    catch_up(workspace)
    return workspace.root


def read(problem, op=CONV):
    anything = Domain(bounds={}, levels={}, optional=[], flops=None)
    reader = ProblemReader(anything, op, {"layout": "nhwgc", "variant": "forward"})
    fields = reader.read({name: [value] for name, value in problem.items()}, 1).checked_fields([""])
    return {name: values[0] for name, values in fields.items()}


def three_ways(root, tmp_path, problem):
    """Returns, for each way of asking, its answer or None, and its messages."""
    pd.DataFrame([problem]).to_csv(tmp_path / "p.csv", index=False)
    text = ",".join(f"{name}={value}" for name, value in problem.items())
    answers = []
    for flags in (["--problem", text], ["--problems", tmp_path / "p.csv"]):
        result = call("select", "--workspace", root, *flags)
        answers.append(
            (
                None if result.code else tuple(result.table.loc[0, ["kernel", "in_range"]]),
                result.err,
            )
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            pick = Selector.load(workspace=root).best(problem)
            answers.append(((pick.kernel, pick.in_range), " ".join(str(w.message) for w in caught)))
        except PipelineError as error:
            answers.append((None, str(error)))
    return answers


@pytest.mark.parametrize(
    ("spelling", "meant"),
    [
        (
            {"stride": 2, "padding": 1, "groups": 32},
            {"stride_h": 2, "stride_w": 2, "pad_h": 1, "pad_w": 1, "G": 32},
        ),
        (
            {"Stride": "2x1", "pad": "(0, 1)", "dilation": (2, 1)},
            {"stride_h": 2, "pad_w": 1, "dilation_h": 2},
        ),
        ({"stride": 2, "stride_w": 1, "padding_h": 1}, {"stride_h": 2, "pad_h": 1}),
        (
            {"Di": 8, "Z": 3, "stride": 2},
            {"Di": 8, "Z": 3, "stride_d": 2, "stride_h": 2, "stride_w": 2},
        ),
        ({"layout": "NHWC", "direction": "fwd"}, {}),
    ],
)
def test_the_usual_spellings_of_a_convolution(spelling, meant):
    assert read(IMAGE | spelling) == read(IMAGE | meant)


def test_a_layer_as_pytorch_names_it():
    layer = {
        "batch_size": 8,
        "in_channels": 64,
        "out_channels": 64,
        "height": 28,
        "width": 28,
        "kernel_size": 3,
    }
    assert read(layer) == read(IMAGE)
    attention = read(
        {"batch": 2, "seq_len": 64, "num_heads": 8, "num_kv_heads": 2, "head_dim": 128}, ATTENTION
    )
    assert list(attention.values()) == [2, 64, 64, 8, 2, 128, 128]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"strdie": 2}, "Did you mean stride"),
        ({"dilatoin": 2}, "Did you mean dilation"),
        ({"grups": 2}, "Did you mean group"),
        ({"strideh": 2}, "Did you mean stride_h"),
        ({"pad": 1, "padding": 2}, "both give"),
        ({"padding": "same"}, "padding must be a whole number"),
        ({"layout": "nchw"}, "its layout is nchw"),
        ({"direction": "wrw"}, "its variant is wrw"),
    ],
)
def test_what_would_be_misread_is_refused(fields, cause):
    with pytest.raises(PipelineError, match=cause):
        read(IMAGE | fields)


@pytest.mark.parametrize(
    ("more", "answered", "phrase"),
    [
        ({"dtype": "torch.float16", "layout": "RCR"}, True, None),
        (
            {"layer": "qkv", "type": "linear", "batch_id": 3},
            True,
            "does not use layer, type, batch_id",
        ),
        ({"a_type": "f16_r"}, True, None),
        ({"a_dtype": "fp8"}, False, "its dtype is fp8"),
        ({"dtype": "fp8"}, False, "its dtype is fp8, but this model's is fp16"),
        ({"layout": "rrr"}, False, "its layout is rrr"),
        ({"splitk": 8}, False, "Did you mean split_k"),
        ({"dtyp": "fp8"}, False, "Did you mean dtype"),
    ],
)
def test_every_way_of_asking_agrees(trained, tmp_path, more, answered, phrase):
    plain = three_ways(trained, tmp_path, GEMM)[0][0]
    for answer, messages in three_ways(trained, tmp_path, GEMM | more):
        assert answer == (plain if answered else None)
        assert phrase in messages if phrase else not messages


def test_a_batch_is_not_taken_for_one_gemm(trained, tmp_path):
    for answer, messages in three_ways(trained, tmp_path, GEMM | {"batch": 64}):
        assert answer is None
        assert "its batch_count is 64" in messages


def test_a_bad_row_costs_only_itself(trained, tmp_path):
    (tmp_path / "p.csv").write_text(
        "layer,m,n,k,dtype\na,64,64,64,fp16\nb,n/a,64,64,fp16\nc,64,64\nd,64,64,64,fp8\ne,0,64,64,\nf,128,64,64,\nTotal,384,320,256,\n"
    )
    result = call("select", "--workspace", trained, "--problems", tmp_path / "p.csv", "--explain")
    assert result.code == 1
    assert result.table["layer"].tolist() == ["a", "f"]
    for cause in (
        "line 3: m must be a whole number below 2^40, not 'n/a'",
        "line 4 has 3 cells",
        "line 5: its dtype",
        "line 6: m must be at least 1",
        "line 8 is a total",
    ):
        assert cause in result.err
    pairs = call(
        "export",
        "--workspace",
        trained,
        "--format",
        "pairs",
        "--problems",
        tmp_path / "p.csv",
        "--output",
        "-",
    )
    assert pairs.code == 1
    assert pairs.out.count('x64x64": [') == 2


def test_a_file_of_bad_rows_gives_a_header_and_every_cause(trained, tmp_path):
    (tmp_path / "p.csv").write_text("m,n,k\n" + "x,1,1\n" * 25)
    result = call("select", "--workspace", trained, "--problems", tmp_path / "p.csv", "--explain")
    assert result.code == 1
    assert result.table.empty
    assert "and 5 more" in result.err


def test_each_repeated_problem_flag_is_answered(trained):
    result = call(
        "select", "--workspace", trained, "--problem", "m=1,n=8,k=8", "--problem", "m=2,n=8,k=8"
    )
    assert result.table["m"].tolist() == [1, 2]


def test_a_problem_that_is_no_mapping_gets_an_example(trained):
    with pytest.raises(PipelineError, match="a mapping such as"):
        Selector.load(workspace=trained).best((512, 4096, 4096))


def test_a_sweep_reads_its_problems_the_same_way(workspace, tmp_path):
    (tmp_path / "p.csv").write_text("N,C,K,H,W,kernel_size,stride,groups\n1,8,8,9,9,3,2,2\n")
    result = call(
        "sweep", "--family", "cpu", "--op", "conv", "--limit", 1, "--problems", tmp_path / "p.csv"
    )
    row = pd.read_csv(result.out.strip()).iloc[0]
    assert row[["stride_h", "stride_w", "G", "Y"]].tolist() == [2, 2, 2, 3]
