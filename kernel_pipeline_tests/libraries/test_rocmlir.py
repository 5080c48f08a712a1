import pytest

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.names.rocmlir import parse_perf_config
from kernel_pipeline.runtime.ops import ATTENTION
from kernel_pipeline.timings.frames import problem_ids
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline_tests.support import catch_up, ingest, normalize
from kernel_pipeline_tests.timings.samples import (
    ROWS,
    perf_config,
    rocmlir,
    rocmlir_attention,
    rocmlir_conv,
    rocmlir_gemm,
)

DENSE = ROWS[:6]
GROUPED = [row | {"tflops": row["tflops"] / 4} for row in DENSE]


def database(*groups):
    row = DENSE[0]
    vector = (
        f"convfp16 -F 1 -f GNC01 -I NGC01 -O NGC01 -n {row['n'] // 64} -c {row['k']} -H 8 -W 8 -k"
        f" {row['m']} -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv"
    )
    winner = perf_config(max(DENSE, key=lambda row: row["tflops"])["tile"])
    return "# arch\tnumCUs\ttestVector\tperfConfig (full)\n### a report\n" + "".join(
        f"gfx942\t304\t{vector} -g {g} -t 1\t{winner}\t1.5\n" for g in groups
    )


@pytest.mark.parametrize(
    ("name", "arch", "expected"),
    [
        ("v2:128,128,4,64,16,4,2,1,1", "gfx90a", (64, 64, 4, 16, 2)),
        ("v2:128,128,4,64,16,4,2,1,1", "gfx1100", (64, 16, 16, 16, 2)),
        ("v3:256,128,8,32,16,8,1,2,2,1,1", "gfx942", (64, 128, 4, 64, 1)),
        ("v4:64,128,4,32,64,16,8,1,1,2,0,0,1,1", "gfx950", (32, 64, 4, 32, 1)),
        ("v4:64,128,4,32,64,16,8,3,1,2,1,1", "gfx950", (32, 64, 4, 32, 3)),
        ("128,128,4,64,64,4,1,1", "gfx908", (64, 64, 4, 16, 1)),
        ("32,64,4,128,16,4,1,1", "gfx908", (32, 16, 4, 16, 1)),
        ("v3:128,64,32,16,2,4,1,1,2", "gfx906", (None, None, 2, 16, 1)),
        ("attn:v2:64,128,32,8,32,16,4,2,1,2,1", "gfx942", (32, 16, 4, 32, 2)),
        ("attn:v1:64,32,16,1,1,8,16,2,3,0,0", "gfx942", (None, None, 8, 16, 2)),
        (
            "attn:v6:64,32,0,16,1,1,8,16,1,3,0,0,-1,-1,-1,-1,-1,-1,-1",
            "gfx950",
            (None, None, 8, 16, 1),
        ),
        ("gemm:mPerBlock=64,nPerBlock=64,numWaves=2", "gfx950", (None, None, 2, 16, 1)),
    ],
)
def test_perf_config_layouts(name, arch, expected):
    parameters = parse_perf_config(name, arch, "fp16").parameters
    assert (
        tuple(
            map(
                parameters.get,
                ("m_per_wave", "n_per_wave", "num_waves", "tile_k", "split_k_factor"),
            )
        )
        == expected
    )


def test_a_later_spelling_is_the_same_kernel():
    spellings = (
        "128,128,4,64,16,4,1,1",
        "v2:128,128,4,64,16,4,1,1,0",
        "v3:128,128,4,64,16,4,1,1,2,1,1",
    )
    assert len({parse_perf_config(name).identity for name in spellings}) == 1
    assert parse_perf_config("v2:1,2,3") is None


def test_every_writer_generation_in_one_file(tmp_path):
    old = "\tDataType\tOutDataType\tChip\tTransA\tTransB\tG\tM\tK\tN\tPerfConfig\tTFlops\n"
    old += "0\tf16\tf16\tgfx90a\tTrue\tFalse\t2\t512\t256\t1024\tv2:128,128,4,64,16,4,2,1,1\t20.5\n"
    old += "1\tf16\tf16\tgfx90a\tTrue\tFalse\t2\t512\t256\t1024\tv2:256,256,8,128,32,8,1,1,1\t\n"
    newest = rocmlir(rocmlir_gemm, ROWS[:1], Chip="gfx1100", numCU=48).replace(
        "TFlops\n", "TFlops\tMeasurementsMs\tStatus\n"
    )
    newest = newest.removesuffix("\n") + "\t[0.1, 0.2]\tMeasured\n"
    small = rocmlir(rocmlir_gemm, ROWS[:1], numCU=228)
    text = old + newest + rocmlir(rocmlir_conv, ROWS[:1]) + small + small + "f16\tgfx9"
    rows = normalize(tmp_path, text, device=None).rows
    assert rows["device"].tolist()[:6] == [
        "mi250x",
        "mi250x",
        "rx7900xtx",
        "mi300x",
        "mi300a",
        "mi300a",
    ]
    assert rows["is_valid"].tolist() == [True, False, True, True, True, True, False]
    assert rows.loc[0, ["layout", "batch_count", "n", "k"]].tolist() == ["crr", 2, 1024, 256]
    assert rows["latency_ms"][0] == pytest.approx(2 * 2 * 512 * 256 * 1024 / 20.5e9)
    assert rows["error"][1].startswith("failed")


@pytest.mark.parametrize("groups", [(1, 4), (2, 1, 4)])
def test_the_group_count_comes_from_the_companion(tmp_path, groups):
    (tmp_path / "tuning.tsv").write_text(database(*groups))
    table = normalize(tmp_path, rocmlir(rocmlir_conv, DENSE + GROUPED), "tuning.tsv.debug")
    assert table.rows["G"].tolist() == [1] * 6 + [4] * 6
    assert table.rows["latency_ms"][6] == pytest.approx(table.rows["latency_ms"][0])
    assert table.warnings == []


def test_without_it_a_clash_is_reported_and_a_repeat_is_kept(tmp_path):
    clash = normalize(tmp_path, rocmlir(rocmlir_conv, DENSE + ROWS[6:12] + GROUPED))
    assert clash.rows["is_valid"].tolist() == [False] * 6 + [True] * 6 + [False] * 6
    assert any("clash" in warning and "lines 2 and 14" in warning for warning in clash.warnings)
    assert normalize(tmp_path, rocmlir(rocmlir_conv, DENSE + DENSE)).rows["is_valid"].all()


def test_the_companion_travels_with_its_drop_and_is_none_itself(workspace, tmp_path):
    (tmp_path / "t.tsv.debug").write_text(rocmlir(rocmlir_conv, DENSE + GROUPED))
    inbox.add(workspace, tmp_path / "t.tsv.debug", Sidecar())
    assert [sum(outcome.valid_rows.values()) for outcome in ingest(workspace)] == [0]
    (tmp_path / "t.tsv").write_text(database(1, 4))
    inbox.add(workspace, tmp_path / "t.tsv.debug", Sidecar())
    assert [sum(outcome.valid_rows.values()) for outcome in ingest(workspace)] == [12]
    assert [drop.name for drop in read_snapshot(workspace).drops] == ["t.tsv.debug"]


def test_an_unmeasured_perf_config_is_scored(workspace):
    (workspace.inbox / "t.debug").write_text(rocmlir(rocmlir_gemm))
    catch_up(workspace)
    unseen = "v3:64,64,8,32,16,4,1,1,2,1,1"
    assert Selector.load().best({"m": 512, "n": 512, "k": 512}, [unseen]).kernel == unseen


def test_a_knob_that_is_left_to_the_compiler_makes_no_other_kernel():
    plain = "gemm:mPerBlock=64,nPerBlock=64,kPerBlock=32"
    identities = [
        parse_name(plain + knob).identity
        for knob in ("", ",useBf16x3ForF32=-1", ",useNextYearsKnob=-1", ",useBf16x3ForF32=1")
    ]
    assert identities[0] == identities[1] == identities[2] != identities[3]


def test_fp32_as_three_bf16_products_may_pass_the_fp32_peak(tmp_path):
    lines = [
        f"f32\tgfx942\t304\tFalse\tTrue\t1\t4096\t4096\t4096\tgemm:mPerBlock=64,useBf16x3ForF32={knob}\t280\n"
        for knob in (0, 1, -1)
    ]
    header = "DataType\tChip\tnumCU\tTransA\tTransB\tG\tM\tK\tN\tPerfConfig\tTFlops\n"
    rows = normalize(tmp_path, header + "".join(lines)).rows
    assert rows["is_valid"].tolist() == [False, True, True]


def test_an_attention_problem_is_the_same_from_an_older_and_a_newer_writer(tmp_path):
    def ids(**later):
        table = normalize(tmp_path, rocmlir(lambda row: rocmlir_attention(row) | later))
        problems = table.rows[table.problem_columns]
        return set(problem_ids(problems, ATTENTION)), problems

    older, problems = ids()
    assert ids(SlidingWindowSize=0, TransBias=False)[0] == older
    assert not ids(SlidingWindowSize=128, TransBias=False)[0] & older
    # Stored models know the problem without these columns.
    stored = problems.drop(columns=["SlidingWindowSize", "TransBias"])
    assert set(problem_ids(stored, ATTENTION)) == older
