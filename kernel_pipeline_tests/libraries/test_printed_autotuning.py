"""What Inductor and Triton print as they tune. No figure here is a measurement."""

import re
from itertools import chain

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.support import catch_up, normalize

HALF = "torch.float16, torch.float16"
KERNEL = "triton_mm|BLOCK_K=32|BLOCK_M=64|BLOCK_N=128|num_stages=3|num_warps=4"


def triton(tile="64x128x32", number=7, template="mm", extra="EVEN_K=True"):
    m, n, k = tile.split("x")
    blocks = f"BLOCK_K={k}, BLOCK_M={m}, BLOCK_N={n}"
    settings = f"ACC_TYPE='tl.float32', {blocks}, {extra}, num_stages=3, num_warps=4"
    return f"triton_{template}_{number}", settings


def report(title="mm(8x64, 64x32)", choices=None, strides="[64, 1], [1, 64]", dtypes=HALF):
    ranked = sorted((choices or {("mm", ""): 0.01, triton(): 0.02}).items(), key=lambda c: c[1])
    lines = [f"AUTOTUNE {title}"]
    lines += [f"strides: {strides}", f"dtypes: {dtypes}"] if strides else []
    lines += [f"  {name} {ms:.4f} ms {ranked[0][1] / ms:.1%} {text}" for (name, text), ms in ranked]
    return [*lines, "SingleProcess AUTOTUNE benchmarking takes 0.5000 seconds"]


def log(*reports):
    return "".join(f"{line}\n" for lines in reports for line in lines)


def sample(problems=3):
    reports = []
    for place, ((m, n, k), kernels) in enumerate(samples.runs(problems)):
        choices = {triton(tile, 20 * place + index): ms for index, tile, ms in kernels}
        fastest, *_, slowest = sorted(choices.values())
        choices["mm", ""] = slowest * 1.1
        if k % 128 == 0:
            choices[f"decompose_k_mm_128_split_{place}", "k_split=128"] = fastest * 1.5
        choices[triton("128x128x64", place, "mm_persistent_tma")] = fastest * 1.6
        reports.append(report(f"mm({m}x{k}, {k}x{n})", choices, f"[{k}, 1], [1, {k}]"))
    return log(*reports)


def timed(table):
    return table.rows[["m", "latency_ms"]].values.tolist()


OTHER = report("mm(16x64, 64x32)", {("mm", ""): 0.03, triton(): 0.05})
LAST = report("mm(24x64, 64x32)")


def test_a_kernel_is_its_template_and_settings_whatever_its_number_and_problem(tmp_path):
    newer = triton(number=31, extra="EVEN_K=False, USE_FAST_ACCUM=False")
    choices = {newer: 0.04, triton(template="mm_persistent_tma"): float("inf")}
    table = normalize(tmp_path, log(report(), report("mm(9x64, 64x32)", choices)))
    rows = table.rows
    assert [str(key) for key, _ in table.by_key()] == ["gemm_universal.fp16.rcr.mi300x.inductor"]
    assert (table.absent, table.warnings) == ("slow", [])
    assert rows["kernel_name"].tolist()[:3] == ["mm", KERNEL, KERNEL]
    assert rows.loc[2, [*"mnk", "latency_ms", "BLOCK_N"]].tolist() == [9, 32, 64, 0.04, 128]
    assert rows.loc[3, ["template", "is_valid"]].tolist() == ["triton_mm_persistent_tma", False]


@pytest.mark.parametrize(
    ("title", "strides", "expected"),
    [
        ("mm(8x64, 64x32)", "[1, 8], [32, 1]", {"layout": "crr"}),
        ("mm(8x64, 64x32)", "[Max(1, s0), 1], [1, 64*s1]", {"layout": "rcr"}),
        ("mm(8x64, 64x32)", "[72, 1], [32, 1]", {"layout": "rrr", "ldb_pad": 8}),
        ("bmm(4x8x64, 4x64x32)", "[512, 64, 1], [2048, 32, 1]", {"batch_count": 4}),
        ("addmm(8x32, 8x64, 64x32)", "[0, 1], [64, 1], [1, 64]", {"variant": "addmm"}),
        ("addmm(8x32, 8x64, 64x32)", "[32, 1], [64, 1], [1, 64]", {"reads_c": "on"}),
    ],
)
def test_the_operands_give_the_problem(tmp_path, title, strides, expected):
    dtypes = ", ".join(["torch.bfloat16"] * strides.count("["))
    row = normalize(tmp_path, log(report(title, None, strides, dtypes))).rows.iloc[0]
    expected = expected | {"m": 8, "n": 32, "k": 64, "dtype": "bf16"}
    assert row[list(expected)].to_dict() == expected
    assert ("reads_c" in row) == ("reads_c" in expected)


def test_fp32_that_may_use_tf32_is_another_type(tmp_path):
    single = "torch.float32, torch.float32"
    choices = [{("mm", ""): 0.01, triton(extra=f"ALLOW_TF32={on}"): 0.02} for on in (True, False)]
    rows = normalize(tmp_path, log(*(report(choices=c, dtypes=single) for c in choices))).rows
    assert rows["dtype"].tolist() == ["tf32", "tf32", "fp32", "fp32"]


def test_other_ops_are_counted_in_one_warning(tmp_path):
    convolution = report("convolution(1x3x8x8, 4x3x3x3)")
    text = log(convolution, report(), convolution, report("scaled_mm(8x64, 64x32, , )"))
    table = normalize(tmp_path, text)
    assert timed(table) == [[8, 0.01], [8, 0.02]]
    assert table.warnings == [
        "left out 2 reports of convolution, an op that is not read (line 1, 13);"
        " 1 report of scaled_mm, an op that is not read (line 19)"
    ]


def test_an_older_log_needs_its_type_and_the_oldest_is_refused(tmp_path):
    text = log(report(strides=""))
    with pytest.raises(PipelineError, match="--dtype"):
        normalize(tmp_path, text)
    assert "--layout" in normalize(tmp_path, text, dtype="bf16").warnings[0]
    table = normalize(tmp_path, text + log(OTHER), dtype="bf16", layout="rcr")
    assert timed(table) == [[8, 0.01], [8, 0.02]]
    assert "whose dtype is fp16" in table.warnings[0]
    with pytest.raises(PipelineError, match="only a number"):
        normalize(tmp_path, re.sub("% .*", "%", text))


@pytest.mark.parametrize(
    "label",
    ["[rank{}]:", "{}: ", "\x1b[36m(Worker pid=7{})\x1b[0m ", "[1,{}]<stderr>:", "app-{}  | "],
)
def test_labelled_ranks_may_take_turns(tmp_path, label):
    lines = chain(*zip(report(), OTHER, strict=True))
    lines = [f"{label.format(i % 2)}10:00:{i:02} {line}" for i, line in enumerate(lines)]
    table = normalize(tmp_path, log(lines))
    assert timed(table) == [[8, 0.01], [16, 0.03], [8, 0.02], [16, 0.05]]


@pytest.mark.parametrize("first", range(1, 6))
@pytest.mark.parametrize("second", range(1, 7))
def test_unlabelled_ranks_never_give_a_time_to_the_wrong_problem(tmp_path, first, second):
    one = report()
    table = normalize(tmp_path, log(one[:first], OTHER[:second], one[first:], OTHER[second:], LAST))
    assert timed(table) == [[24, 0.01], [24, 0.02]]
    assert "mixed with another process's lines" in table.warnings[0]


def test_unlabelled_ranks_that_tune_one_problem_give_repeats(tmp_path):
    again = report(choices={("mm", ""): 0.011, triton(): 0.021})
    table = normalize(tmp_path, log(chain(*zip(report(), again, strict=True))))
    assert table.rows["latency_ms"].tolist() == [0.01, 0.011, 0.02, 0.021]


def test_a_run_that_was_killed_costs_only_its_own_report(tmp_path):
    text = log(OTHER[:4]) + OTHER[4][:40] + "\n" + log(report()) + log(LAST[:5]).rstrip()
    assert timed(normalize(tmp_path, text)) == [[8, 0.01], [8, 0.02]]


def test_reports_may_follow_a_progress_bar_and_much_other_output(tmp_path):
    steps = "Triton autotuning for function f,\n" + "step 1, loss 2.5, 30 ms a step\n" * 20_000
    text = steps + "  0%|   | 0/50 [00:00<?, ?it/s]" + log(report())
    assert timed(normalize(tmp_path, text)) == [[8, 0.01], [8, 0.02]]


def test_a_log_ends_in_a_model_that_gives_settings_and_keeps_inductors_rules(workspace):
    (workspace.inbox / "h100").mkdir()
    (workspace.inbox / "h100" / "train.log").write_text(sample(40))
    catch_up(workspace)
    selector = Selector.load()
    assert selector.figures["mean"] > 0.9
    best = selector.best({"m": 1024, "n": 2048, "k": 512}).parameters
    assert (best["template"], best["num_warps"]) == ("triton_mm", 4)
    assert (best["BLOCK_M"], best["BLOCK_N"], best["BLOCK_K"]) in samples.TILES

    def templates(k):
        return {pick.parameters["template"] for pick in selector.rank({"m": 512, "n": 512, "k": k})}

    assert templates(512) - templates(520) == {"decompose_k_mm"}
    assert templates(520) - templates(516) == {"triton_mm_persistent_tma"}


@pytest.mark.parametrize(
    "text",
    [
        "Triton autotuning for function f finished after 1.50s; best config selected: B: 8;\n",
        "Triton autotuning for function f,\nwith key as (8, 8),\nfinished after 1.50s,\n",
        "[rank0]: Autotuning kernel f with config B: 8, num_warps: 4, num_ctas: 1\n",
    ],
)
def test_tritons_log_is_refused_by_name(tmp_path, text):
    with pytest.raises(PipelineError, match=r"only winners.*cache_results=True.*exec.*decorator"):
        normalize(tmp_path, text)
