"""Picks for hipBLASLt, TunableOp and rocMLIR, each read by a loader that follows the library's."""

import json

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.stages import EXPORT, run_until
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline_tests.export import blas_loaders as loaders
from kernel_pipeline_tests.export.helpers import SHAPES, assert_is_no_measurement, export, train
from kernel_pipeline_tests.ingest import library_samples as samples
from kernel_pipeline_tests.support import TILES, call, configure, timings

VALIDATORS = {
    "PT_VERSION": "2.9.1",
    "HIPBLASLT_VERSION": f"100201-{samples.REVISION}ef",
    "GCN_ARCH_NAME": "gfx942:sramecc+:xnack-",
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def validators(given=VALIDATORS):
    return "".join(f"Validator,{name},{value}\r\n" for name, value in given.items())


def index_of(problem):
    return int(Selector.load().best(problem).kernel.partition("|")[0])


def test_hipblaslt_and_tunableop_get_column_major_keys_of_their_own_build(workspace, tmp_path):
    train(workspace, samples.hipblaslt(40))
    path, like = tmp_path / "out.txt", tmp_path / "like.txt"
    key = "T,N,1,{n},{m},{k},bf16_r,bf16_r,bf16_r,f32_r"
    wanted = {key.format(**shape): index_of(shape) for shape in SHAPES}
    like.write_bytes(samples.tuning_file().replace("\n", " \r\n").encode())
    for more in ([], ["--like", like]):
        assert export("hipblaslt", *more).code == 0
        assert loaders.hipblaslt(path, samples.REVISION) == wanted
        assert {line.count(",") for line in path.read_text().splitlines()[1:]} == {36}
    assert_is_no_measurement(path)
    for text in (samples.tuning_file("fedcba98"), samples.tuning_file(arch="gfx950"), "transA\n"):
        like.write_text(text)
        assert export("hipblaslt", "--like", like, "--force").code == 1

    assert "--like" in export("tunableop").err
    like.write_bytes(validators().encode())
    assert export("tunableop", "--like", like, "--force").code == 0
    key = "GemmTunableOp_BFloat16_TN,tn_{n}_{m}_{k}_ld_{k}_{k}_{n}"
    wanted = {key.format(**shape): f"Gemm_Hipblaslt_{index_of(shape)}" for shape in SHAPES}
    assert loaders.tunableop(path, VALIDATORS) == wanted
    (tmp_path / "tuned.csv").write_text(path.read_text().strip() + ",0.0198\n")
    assert "holds measured" in export("tunableop", "--like", like, output="tuned.csv").err
    calls = {
        "GemmTunableOp_BFloat16_TN,tn_1024_48_512_ld_512_768_1024": index_of(SHAPES[0]),
        "GemmAndBiasTunableOp_BFloat16_TN,tn_1024_48_512_ld_512_512_1024": 502,
    }
    (tmp_path / "untuned.csv").write_text("\n".join([*calls, "GemmTunableOp_float_NN,nn_1_1_1"]))
    assert "no model here" in export("tunableop", "--like", like, problems="untuned.csv").err
    assert loaders.tunableop(path, VALIDATORS) == {
        k: f"Gemm_Hipblaslt_{i}" for k, i in calls.items()
    }
    inputs = {"Input Dims": [[1024], [48, 512], [512, 1024]], "Input type": ["c10::BFloat16"] * 3}
    inputs["Input Strides"] = [[1], [768, 1], [1, 512]]
    trace = {"traceEvents": [{"name": "aten::addmm", "cat": "cpu_op", "args": inputs}]}
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    export("tunableop", "--like", like, problems="trace.json")
    sliced = "GemmAndBiasTunableOp_BFloat16_TN,tn_1024_48_512_ld_512_768_1024"
    assert loaders.tunableop(path, VALIDATORS) == {sliced: "Gemm_Hipblaslt_502"}
    like.write_text(validators(VALIDATORS | {"HIPBLASLT_VERSION": "100201-fedcba98"}))
    assert "another kernel in each build" in export("tunableop", "--like", like, "--force").err


def test_a_call_gets_a_solution_of_its_own_scales_under_its_own_c_type(workspace, tmp_path):
    scalar = samples.hipblaslt(12)
    vector = scalar.replace("f32_r,0,0,", "f32_r,2,2,").replace("index: 5", "index: 7")
    train(workspace, scalar + vector)
    entry = "- {{function: matmul, M: 512, N: {}, K: 512, transA: T, transB: N, a_type: bf16_r"
    entry += ", b_type: bf16_r, c_type: f32_r, d_type: bf16_r, scaleA: {}}}\n"
    (tmp_path / "log.yaml").write_text("".join(entry.format(128 * n, n) for n in (1, 2, 3)))
    assert "left out 1 problem" in export("hipblaslt", problems="log.yaml").err
    found = loaders.hipblaslt(tmp_path / "out.txt", samples.REVISION)
    key = "T,N,1,512,{},512,bf16_r,bf16_r,f32_r,f32_r"
    assert {k: index // 100 for k, index in found.items()} == {
        key.format(128): 5,
        key.format(256): 7,
    }


def test_a_librarys_file_is_a_baseline_only_in_its_own_build(workspace, tmp_path):
    train(workspace, samples.hipblaslt(12))
    log = workspace.inbox / "mi300x" / "timings.txt"
    (tmp_path / "like.csv").write_text(validators())
    export("tunableop", "--like", "like.csv", problems=log)
    assert "1.00× as fast" in call("evaluate", log, "--baseline", "out.txt").out
    (tmp_path / "other.txt").write_text(samples.tuning_file("fedcba98"))
    assert "mean other kernels" in call("evaluate", log, "--baseline", "other.txt").err


def test_indices_of_an_unknown_build_need_force(workspace, tmp_path):
    train(workspace, samples.hipblaslt(12).partition("\n")[2])
    (tmp_path / "like.txt").write_text(samples.tuning_file())
    assert "git revision" in export("hipblaslt").err
    assert "toolchain: hipBLASLt 0123abcd" in export("hipblaslt", "--like", "like.txt").err
    assert not (tmp_path / "out.txt").exists()
    assert export("hipblaslt", "--like", "like.txt", "--force").code == 0


def test_rocmlir_gets_the_whole_arch_and_the_targets_own_flags(workspace, tmp_path):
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
    conv = conv.assign(
        **dict.fromkeys(["H", "W", "Y", "X", "StrideH", "StrideW", "DilationH", "DilationW"], 1)
    )
    conv = conv.assign(PaddingH=0, PaddingW=0)
    conv = conv[[*conv.columns.drop("TFlops"), "TFlops"]]
    train(workspace, "".join(each.to_csv(sep="\t", index=False) for each in (gemm, conv)))
    arch = "gfx942:sramecc+:xnack-"
    assert "--like" in export("rocmlir").err
    for flag in ("", " -transO false"):
        vector = f"-t f16 -out_datatype f32 -transA false -transB true{flag} -g 1 -m {{m}} -n {{n}} -k {{k}}"
        sample = vector.format(m=1, n=2, k=3).replace("f32", "f16").replace("true", "false")
        (tmp_path / "like.tsv").write_text(f"# arch\tnumCUs\n{arch}\t304\t8\t{sample}\tv3:1\t2.5\n")
        assert export("rocmlir", "--like", "like.tsv").code == 0
        selector = Selector.load("gemm")
        wanted = {(arch, vector.format(**s)): selector.best(s).kernel for s in SHAPES}
        assert loaders.rocmlir(tmp_path / "out.txt") == wanted
    (tmp_path / "conv.csv").write_text("N,C,K,Hi,Wi,Y,X,pad\n2,64,32,7,9,3,3,1\n")
    export("rocmlir", "--like", "like.tsv", problems="conv.csv")
    assert [vector for _, vector in loaders.rocmlir(tmp_path / "out.txt")] == [
        "convfp16 -F 1 -f GN01C -I N01GC -O N01GC -n 2 -c 64 -H 7 -W 9 -k 32 -y 3 -x 3 -p 1 -q 1"
        " -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -t 1"
    ]
    both = loaders.rocmlir(tmp_path / "out.txt") | wanted
    (tmp_path / "db.tsv").write_text("".join(f"{a}\t304\t{vector}\tv3:1\n" for a, vector in both))
    export("rocmlir", "--like", "db.tsv", problems="db.tsv")
    assert loaders.rocmlir(tmp_path / "out.txt") == both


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


def test_the_exports_folder_follows_the_workload_and_the_target(workspace, tmp_path):
    train(workspace, samples.hipblaslt(12))
    like = workspace.root / "assets_config" / "results.csv"
    like.write_text(validators())
    settings = {"formats": ["tunableop", "json", "miopen"], "like": {"tunableop": "results.csv"}}
    configure(workspace, exports=settings, workload={"files": [str(tmp_path / "shapes.csv")]})
    key = Selector.load().key
    path = workspace.root / "exports" / key / "tunableop_results0.csv"

    def kept(wanted):
        run_until(Workspace.open(workspace.root), EXPORT)
        return loaders.tunableop(path, wanted)

    assert len(kept(VALIDATORS)) == 2
    assert sorted(each.name for each in path.parent.iterdir()) == [
        "exports.json",
        "picks.json",
        path.name,
    ]
    newer = VALIDATORS | {"PT_VERSION": "2.10.0"}
    like.write_text(validators(newer))
    assert len(kept(newer)) == 2
    pd.DataFrame(SHAPES[:1]).to_csv("shapes.csv", index=False)
    assert len(kept(newer)) == 1
    like.write_text(validators(VALIDATORS | {"HIPBLASLT_VERSION": "1-fedcba98"}))
    record = publish(Workspace.open(workspace.root), key, print)
    assert record.is_behind and "another kernel in each build" in record.problem
