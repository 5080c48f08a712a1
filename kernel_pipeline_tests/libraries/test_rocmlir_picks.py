"""rocMLIR's tuning database, read as its runner reads it."""

import random
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline_tests.exporting.helpers import export, train
from kernel_pipeline_tests.libraries import blas_loaders as loaders
from kernel_pipeline_tests.support import TILES, timings

SHAPES = [{"m": 1000, "n": 1024, "k": 512}, {"m": 2048, "n": 2048, "k": 1024}]


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def test_every_rocmlir_row_is_found_by_a_problem_and_can_run(workspace, tmp_path):
    rng = random.Random(0)
    kinds = [("f16", "f32", (False, True, False)), ("f16", "f32", (False, True, True))]
    kinds += [("i8", "i32", (True, False, False)), ("fp8", "f32", (False, False, False))]
    configs = [
        f"v3:64,64,{packs},32,32,4,{split},1,2,1,1" for packs in (2, 8, 16) for split in (1, 2)
    ]

    def problems(count):
        sizes = [
            (rng.choice([1, 3]), *(64 * rng.randint(1, 9) for _ in "mnk")) for _ in range(count)
        ]
        return [(*rng.choice(kinds), *size) for size in sizes]

    header = "DataType OutDataType Chip TransA TransB TransO G M N K PerfConfig TFlops"
    lines = [header.split()] + [
        [
            dtype,
            out,
            "gfx942",
            *transposes,
            *sizes,
            config,
            (9 - place + rng.random()) if runs else "",
        ]
        for dtype, out, transposes, *sizes in problems(48)
        for place, config in enumerate(configs)
        for runs in [loaders.rocmlir_can_run(config, dtype, out)]
    ]
    train(workspace, "".join("\t".join(map(str, line)) + "\n" for line in lines))
    arch, program = "gfx942:sramecc+:xnack-", problems(60)
    vectors = (loaders.rocmlir_vector(*problem, has_trans_o=True) for problem in program)
    Path("vectors.txt").write_text("\n".join(vectors))
    for has_trans_o in (True, False):
        sample = loaders.rocmlir_vector(
            "f32", "f32", [True, True, has_trans_o], 1, 1, 1, 1, has_trans_o=has_trans_o
        )
        Path("like.tsv").write_text(f"{arch}\t{sample}\tv3:1\n")
        assert export("rocmlir", "--like", "like.tsv", problems="vectors.txt").code == 0
        by_vector = {
            loaders.rocmlir_vector(*problem, has_trans_o=has_trans_o): problem
            for problem in program
        }
        rows = loaders.rocmlir(tmp_path / "out.txt")
        assert len(rows) > 15
        for (target, vector), config in rows.items():
            assert target == arch and loaders.rocmlir_can_run(config, *by_vector[vector][:2])


def test_rocmlir_gets_the_full_arch_and_the_targets_flags(workspace, tmp_path):
    table = timings(kernels=[f"v3:{m},{n},{k // 8},32,32,8,1,1,2,1,1" for m, n, k in TILES])
    gemm = pd.DataFrame({"DataType": "f16", "OutDataType": "f32", "Chip": "gfx942"}, table.index)
    gemm = gemm.assign(TransA=False, TransB=True, G=1, M=table.m, K=table.k, N=table.n)
    speed = table.m * table.n * table.k / table.latency_ms / 5e8
    gemm = gemm.assign(PerfConfig=table.kernel, TFlops=speed)
    conv = (
        gemm[:36].drop(columns=["OutDataType", "TransA", "TransB", "G"]).rename(columns={"M": "C"})
    )
    conv = conv.assign(
        Direction="fwd", FilterLayout="gk01c", InputLayout="n01gc", OutputLayout="n01gk"
    )
    conv = conv.assign(**dict.fromkeys(["StrideH", "StrideW", "DilationH", "DilationW"], 1))
    conv = conv.assign(H=7, W=9, Y=3, X=3, PaddingH=1, PaddingW=1)
    conv = conv[[*conv.columns.drop("TFlops"), "TFlops"]]
    train(workspace, "".join(rows.to_csv(sep="\t", index=False) for rows in (gemm, conv)))
    arch = "gfx942:sramecc+:xnack-"
    assert "--like" in export("rocmlir").err
    for flag in ("", " -transO false"):
        vector = f"-t f16 -out_datatype f32 -transA false -transB true{flag}"
        vector += " -g 1 -m {m} -n {n} -k {k}"
        sample = vector.format(m=1, n=2, k=3).replace("f32", "f16").replace("true", "false")
        (tmp_path / "like.tsv").write_text(f"# arch\tnumCUs\n{arch}\t304\t8\t{sample}\tv3:1\t2.5\n")
        assert export("rocmlir", "--like", "like.tsv").code == 0
        selector = Selector.load("gemm")
        wanted = {(arch, vector.format(**s)): selector.best(s).kernel for s in SHAPES}
        assert loaders.rocmlir(tmp_path / "out.txt") == wanted
    n, c, k = conv.loc[0, ["N", "C", "K"]]
    (tmp_path / "conv.csv").write_text(f"N,C,K,Hi,Wi,Y,X,pad\n{n},{c},{k},7,9,3,3,1\n")
    export("rocmlir", "--like", "like.tsv", problems="conv.csv")
    assert [vector for _, vector in loaders.rocmlir(tmp_path / "out.txt")] == [
        f"convfp16 -F 1 -f GN01C -I N01GC -O N01GC -n {n} -c {c} -H 7 -W 9 -k {k} -y 3 -x 3 -p 1"
        " -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -t 1"
    ]
    both = loaders.rocmlir(tmp_path / "out.txt") | wanted
    (tmp_path / "db.tsv").write_text("".join(f"{a}\t304\t{vector}\tv3:1\n" for a, vector in both))
    export("rocmlir", "--like", "db.tsv", problems="db.tsv")
    assert loaders.rocmlir(tmp_path / "out.txt") == both
    (tuned, _), (new, pick) = wanted.items()
    Path("mine.tsv").write_text(mine := f"{arch}\t{tuned[1]}\tv3:1\n")
    assert export("rocmlir", "--into", "mine.tsv", output="mine.tsv").code == 0
    assert Path("mine.tsv").read_text().startswith(mine)
    assert loaders.rocmlir(tmp_path / "mine.tsv") == {tuned: "v3:1", new: pick}
    exported = Path("out.txt").read_text()
    Path("earlier.tsv").write_text(exported)
    assert export("rocmlir", "--like", "earlier.tsv", problems="earlier.tsv").code == 0
    assert Path("out.txt").read_text() == exported
    # An old tuner's database has the same three fields.
    for tuned in (exported.partition("\n")[2], f"{exported}{arch}\t-m 1\tv3:1\t2.5\n"):
        Path("out.txt").write_text(tuned)
        assert export("rocmlir", "--like", "db.tsv", problems="db.tsv").code == 1


def test_rocmlir_attention_follows_the_targets_vector(workspace, tmp_path):
    flags = "TransQ TransK TransV TransO Causal WithAttnScale"
    header = f"DataType Chip {flags} G SeqLenQ SeqLenK HeadDimQK HeadDimV PerfConfig TFlops"
    rows = [
        f"f16 gfx942 False True False False {causal} False 2 {length} 64 32 16 attn:v2:{tile}"
        f",128,32,8,32,16,4,2,1,2,1 {tile / 64}"
        for causal in (False, True)
        for length in (64, 128)
        for tile in (32, 64)
    ]
    train(workspace, "\n".join([header, *rows, ""]).replace(" ", "\t"))
    vector = "-t f16 -transQ false -transK {} -transV false -transO false -causal {} -g {}"
    vector += " -seq_len_q {} -seq_len_k 64 -head_dim_qk 32 -head_dim_v 16 -with-attn-scale false"
    (tmp_path / "like.tsv").write_text(f"gfx942\t{vector.format('false', 'false', 1, 9)}\tv3:1\n")
    (tmp_path / "q.csv").write_text(
        "batch,seqlen_q,seqlen_k,nhead_q,nhead_k,hdim_q,hdim_v,Causal\n2,128,64,1,1,32,16,1\n"
    )
    assert "no test vector of attention" in export("rocmlir", problems="q.csv").err
    assert export("rocmlir", "--like", "like.tsv", problems="q.csv").code == 0
    assert loaders.rocmlir(tmp_path / "out.txt") == {
        ("gfx942", vector.format("true", "true", 2, 128)): "attn:v2:64,128,32,8,32,16,4,2,1,2,1"
    }
