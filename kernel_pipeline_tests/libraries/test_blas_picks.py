"""Picks for hipBLASLt and TunableOp, each read by a loader that follows the library's."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import NothingFits, Selector
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.stages import EXPORT, run_until
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.exporting.helpers import assert_is_no_measurement, export, train
from kernel_pipeline_tests.libraries import blas_loaders as loaders
from kernel_pipeline_tests.libraries import blas_samples as build_samples
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.libraries.blas_loaders import Gemm
from kernel_pipeline_tests.problems.samples import event, trace
from kernel_pipeline_tests.support import call, catch_up, configure, drop, normalize, timings

SHAPES = [{"m": 1000, "n": 1024, "k": 512}, {"m": 2048, "n": 2048, "k": 1024}]
VALIDATORS = {
    "PT_VERSION": "2.9.1",
    "HIPBLASLT_VERSION": f"100201-{samples.REVISION}ef",
    "GCN_ARCH_NAME": "gfx942:sramecc+:xnack-",
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def validators(values=VALIDATORS):
    return "".join(f"Validator,{name},{value}\r\n" for name, value in values.items())


def index_of(problem):
    return int(Selector.load().best(problem).kernel.partition("|")[0])


def test_hipblaslt_and_tunableop_get_column_major_keys_of_their_own_build(workspace, tmp_path):
    train(workspace, samples.hipblaslt(40))
    path, like = tmp_path / "out.txt", tmp_path / "like.txt"
    key = "T,N,1,{n},{m},{k},bf16_r,bf16_r,bf16_r,f32_r"
    wanted = {key.format(**shape): [index_of(shape)] for shape in SHAPES}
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
    sliced = "GemmTunableOp_BFloat16_TN,tn_1024_1000_512_ld_512_768_1024"
    others = [sliced.replace("Gemm", "GemmAndBias"), "GemmTunableOp_float_NN,nn_1_1_1"]
    (tmp_path / "untuned.csv").write_text("\n".join([sliced, *others]))
    (tmp_path / "trace.json").write_text(
        trace(event("mm", [[1000, 512], [512, 1024]], [[768, 1], [1, 512]], dtype="c10::BFloat16"))
    )
    call("workload", "untuned.csv", "--output", "listed.csv")
    for problems in ("untuned.csv", "trace.json", "listed.csv"):
        stderr = export("tunableop", "--like", like, problems=problems).err
        assert ("its bias is 1" in stderr) == (problems != "trace.json")
        assert loaders.tunableop(path, VALIDATORS) == {
            sliced: f"Gemm_Hipblaslt_{index_of(SHAPES[0])}"
        }
    like.write_text(validators(VALIDATORS | {"HIPBLASLT_VERSION": "100201-fedcba98"}))
    assert "another kernel in each build" in export("tunableop", "--like", like, "--force").err


def test_a_faster_kernel_that_may_fail_does_not_displace_the_pick(workspace):
    table = timings(150, kernels=[f"Gemm_Hipblaslt_{index}" for index in range(100, 118)])
    is_flaky = table["kernel"] >= "Gemm_Hipblaslt_112"
    fails = is_flaky & (np.random.default_rng(0).random(len(table)) < 0.35)
    kind = {"op_type": "gemm_universal", "dtype": "bf16", "layout": "rcr"}
    drop(workspace, "a.csv", table.assign(is_valid=~fails), **kind)
    catch_up(workspace)
    shapes = timings(40, seed=5)[list("mnk")].drop_duplicates()
    shapes.to_csv("shapes.csv", index=False)
    Path("like.txt").write_text(validators())
    assert export("tunableop", "--like", "like.txt", "--force").code == 0
    ranked = Selector.load().rank_many(shapes, top=None).query("in_range").groupby("problem")
    assert (ranked["predicted_ms"].min() < ranked["predicted_ms"].first()).any()
    written = loaders.tunableop(Path("out.txt"), VALIDATORS)
    assert sorted(written.values()) == sorted(ranked["kernel"].first())


def timed(*groups, arch="gfx942"):
    """Prints some shapes for each group: its kind of call, and a time for each index."""
    return build_samples.opening(arch) + "".join(
        build_samples.block(Gemm(m, 512, 512, **kind), index, us * m / 512)
        for kind, times in groups
        for m in (256, 512, 1024)
        for index, us in times.items()
    )


def problems_in(folder, text):
    table = normalize(folder, text)
    return len(table.rows.drop_duplicates(table.problem_columns))


def rows_for(form, *calls, like=None):
    Path("app.log").write_text(build_samples.log(calls))
    Path("like.txt").write_text(
        like or (validators() if form == "tunableop" else build_samples.opening())
    )
    Path("out.txt").unlink(missing_ok=True)
    if export(form, "--like", "like.txt", problems="app.log").code:
        return {}
    if form == "tunableop":
        return loaders.tunableop(Path("out.txt"), VALIDATORS)
    return loaders.hipblaslt(Path("out.txt"), samples.REVISION)


def test_a_plain_call_never_gets_a_solution_for_swizzled_weights(workspace, tmp_path):
    text = timed(({}, {100: 9, 101: 8}), ({"swizzle": True}, {900: 3, 901: 2}))
    assert problems_in(tmp_path, text) == 6
    train(workspace, text)
    for m in (512, 640):  # measured, and predicted
        plain, swizzled = Gemm(m, 512, 512), Gemm(m, 512, 512, swizzle=True)
        for more, wanted in (({}, ["101", "100"]), ({"swizzleA": True}, ["901", "900"])):
            ranked = Selector.load().rank({"m": 512, "n": m, "k": 512} | more)
            assert [pick.kernel[:3] for pick in ranked] == wanted
        assert [*rows_for("hipblaslt", plain).values()] == [[101]]
        assert [*rows_for("hipblaslt", swizzled, plain).values()] == [[101, 901]]
        assert [*rows_for("tunableop", swizzled, plain).values()] == ["Gemm_Hipblaslt_101"]
        assert rows_for("tunableop", swizzled) == {}
    with pytest.raises(NothingFits, match="its swizzle_b is on"):
        Selector.load().best({"m": 512, "n": 512, "k": 512, "swizzle_b": 1})


@pytest.mark.parametrize("kind", [{"swizzle": True}, {"out": "f32_r"}, {"bias": "f32_r"}], ids=str)
def test_a_model_of_one_kind_of_call_has_no_pick_for_a_plain_one(workspace, kind):
    train(workspace, timed((kind, {900: 3, 901: 2})))
    assert Selector.load().rank({"m": 512, "n": 512, "k": 512}) == []
    assert rows_for("hipblaslt", Gemm(512, 512, 512)) == {}
    assert [*rows_for("hipblaslt", Gemm(512, 512, 512, **kind)).values()] == [[901]]


def test_a_solutions_name_tells_what_the_benchmark_has_no_column_for(tmp_path):
    marks = ("", "_STA", "_AuxH", "_GradH")
    blocks = (
        build_samples.block(Gemm(8, 8, 8), n, 1, f"Cijk_Alik_Bljk_HHS{x}_MT8x8x8")
        for n, x in enumerate(marks)
    )
    text = build_samples.opening() + "".join(blocks).replace("swizzle_a", "unknown")
    assert problems_in(tmp_path, text) == len(marks)


def test_fp8_is_spelt_as_the_loader_reads_it_and_a_tuning_cache_gets_usual_rows(workspace):
    kind = {"dtype": "f8_fnuz_r", "scales": 1}
    train(workspace, timed((kind, {500: 3, 501: 2})))
    assert index_of({"m": 512, "n": 512, "k": 512}) == 501
    gemm = Gemm(512, 512, 512, **kind)
    header = f"schema_version,{','.join(loaders.KEY)},gcnArchName,CUs,solution_index,kernel_name"
    row = f"1,{loaders.hipblaslt_key(gemm)},gfx942,304,7,x"
    cache = f"Git Version: {samples.REVISION}\n{header}\n{row}\n"
    for like in (
        build_samples.opening(),
        build_samples.opening() + build_samples.log([gemm]),
        timed((kind, {1: 1})),
        cache,
    ):
        assert rows_for("hipblaslt", gemm, like=like) == {loaders.hipblaslt_key(gemm): [501]}
        assert Path("out.txt").read_text().count(",") == 2 * 36
    before_ocp = gemm._replace(dtype="f8_r")
    like = build_samples.opening() + build_samples.block(before_ocp, 1, 1)
    assert rows_for("hipblaslt", gemm, like=like) == {loaders.hipblaslt_key(before_ocp): [501]}
    for scales in (0, 2, 3):
        assert rows_for("hipblaslt", gemm._replace(scales=scales)) == {}


def test_block_scales_whose_order_the_loader_cannot_tell_get_no_row(workspace):
    kinds = [{"dtype": "f8_fnuz_r", "scales": mode} for mode in (3, 1001, 6)]
    train(
        workspace, timed(*((kind, {kind["scales"]: 1, 2000 + kind["scales"]: 2}) for kind in kinds))
    )
    assert index_of({"m": 512, "n": 512, "k": 512, "scaleA": 1001, "scaleB": 1001}) == 1001
    assert [*rows_for("hipblaslt", *(Gemm(512, 512, 512, **k) for k in kinds)).values()] == [[6]]


def test_a_solution_that_is_wrong_with_a_bias_is_not_written_under_the_key_that_it_shares(
    workspace,
):
    text = build_samples.opening()
    for m in (256, 512, 1024):
        for index, bias in ((1, ""), (2, ""), (1, "bf16_r"), (2, "bf16_r")):
            header, row, *about = build_samples.block(
                Gemm(m, 512, 512, bias=bias), index, index
            ).split("\n")
            error = 0.9 if bias and index == 1 else 0.001
            text += "\n".join([f"{header},norm_error", f"{row},{error}", *about])
    train(workspace, text)
    assert index_of({"m": 512, "n": 512, "k": 512}) == 1
    assert [*rows_for("hipblaslt", Gemm(512, 512, 512)).values()] == [[2]]


def test_another_librarys_model_still_serves_a_programs_biased_calls(workspace):
    train(workspace, timings(20).assign(dtype="bf16", layout="rcr").to_csv(index=False), "a.csv")
    kinds = ({"bias": "bf16_r", "pad": 8}, {"swizzle": True}, {"activation": "gelu"})
    Path("app.log").write_text(build_samples.log(Gemm(512, 512, 512, **kind) for kind in kinds))
    called = call("select", "--problems", "app.log")
    assert called.table["bias_vector"].tolist() == [1]
    assert "left out 2 problems" in called.err


def random_call(rng, kind, sizes):
    transposes, dtype, out = kind
    bias = rng.choice(["", "", "bf16_r", "f32_r"])
    special = rng.choice([{}, {}, {}, {"swizzle": True}, {"amax": True}, {"batch": 4}, {"pad": 64}])
    activation = rng.choice(["none", "gelu"]) if bias else "none"
    scales = rng.choice([1, 2]) if "8" in dtype else 0
    more = special or {"bias": bias, "activation": activation}
    return Gemm(*sizes, transposes, dtype=dtype, out=out, scales=scales, **more)


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "fp8"), [("gfx942", "f8_fnuz_r"), ("gfx950", "f8_r")])
def test_every_blas_row_is_found_by_a_call_and_can_run(workspace, tmp_path, arch, fp8):
    rng = random.Random(arch)
    kinds = [("TN", fp8, "bf16_r"), (rng.choice(["NN", "NT", "TT"]), "bf16_r", "bf16_r")]
    library = build_samples.build(kinds)

    def calls(count, kinds_a_shape):
        shapes = ([8 * rng.choice([8, 16, 25, 64, 100, 256]) for _ in "mnk"] for _ in range(count))
        pairs = ((rng.choice(kinds), sizes) for sizes in shapes)
        return [random_call(rng, *pair) for pair in pairs for _ in range(kinds_a_shape)]

    measured = calls(90, 1)
    (workspace.inbox / "bench.log").write_text(build_samples.bench(measured, library, arch))
    catch_up(workspace)
    built = VALIDATORS | {"GCN_ARCH_NAME": arch}
    Path("like.csv").write_text(validators(built))
    for is_listed in (False, True):
        program = rng.sample(measured, 15) + calls(30, 4)
        Path("app.log").write_text(build_samples.log(program))
        problems = "listed.csv" if is_listed else "app.log"
        call("workload", "app.log", "--output", "listed.csv")

        assert export("hipblaslt", problems=problems).code == 0
        rows = loaders.hipblaslt(tmp_path / "out.txt", samples.REVISION)
        ran = {
            (loaders.hipblaslt_key(c), loaders.hipblaslt_runs(rows, c, library)) for c in program
        }
        assert {(key, index) for key, indices in rows.items() for index in indices} <= ran
        assert all(loaders.hipblaslt_runs(rows, gemm, library) for gemm in program[:15])
        assert len(rows) > 30 and any(fp8 in key for key in rows)

        keyed = [(key, gemm) for gemm in program if (key := loaders.tunableop_key(gemm))]
        Path("untuned.csv").write_text("".join(f"{key}\n" for key, _ in keyed))
        for source in (problems, "untuned.csv"):
            assert (
                export("tunableop", "--like", "like.csv", problems=source, output="t.csv").code == 0
            )
            rows = loaders.tunableop(tmp_path / "t.csv", built)
            assert len(rows) > 10 and rows.keys() <= dict(keyed).keys()
            assert any("Scaled" in key for key in rows) == (source == "untuned.csv")
            for key, gemm in keyed:
                assert key not in rows or loaders.tunableop_can_run(rows[key], gemm, library), key


def test_a_librarys_file_is_a_baseline_only_in_its_own_build(workspace, tmp_path):
    train(workspace, samples.hipblaslt(12))
    log = workspace.inbox / "mi300x" / "timings.txt"
    (tmp_path / "like.csv").write_text(validators())
    export("tunableop", "--like", "like.csv", problems=log)
    assert "1.00× as fast" in call("evaluate", log, "--baseline", "out.txt").out
    (tmp_path / "other.txt").write_text(samples.tuning_file("fedcba98"))
    assert "mean other kernels" in call("evaluate", log, "--baseline", "other.txt").err


def test_indices_of_an_unknown_build_need_force(workspace, tmp_path):
    train(workspace, samples.hipblaslt(20).partition("\n")[2])
    (tmp_path / "like.txt").write_text(samples.tuning_file())
    assert "git revision" in export("hipblaslt").err
    assert "toolchain: hipBLASLt 0123abcd" in export("hipblaslt", "--like", "like.txt").err
    assert not (tmp_path / "out.txt").exists()
    assert export("hipblaslt", "--like", "like.txt", "--force").code == 0


def test_the_exports_folder_follows_the_workload_and_the_target(workspace, tmp_path):
    train(workspace, samples.hipblaslt(20))
    like = workspace.root / "assets_config" / "results.csv"
    like.write_text(validators())
    settings = {"formats": ["tunableop", "json", "miopen"], "like": {"tunableop": "results.csv"}}
    configure(workspace, exports=settings, workload={"files": [str(tmp_path / "shapes.csv")]})
    key = Selector.load().key
    path = workspace.root / "exports" / key / "tunableop_results0.csv"

    def published(wanted):
        run_until(Workspace.open(workspace.root), EXPORT)
        return loaders.tunableop(path, wanted)

    assert len(published(VALIDATORS)) == 2
    assert sorted(file.name for file in path.parent.iterdir()) == [
        "exports.json",
        "picks.json",
        path.name,
    ]
    newer = VALIDATORS | {"PT_VERSION": "2.10.0"}
    like.write_text(validators(newer))
    assert len(published(newer)) == 2
    pd.DataFrame(SHAPES[:1]).to_csv("shapes.csv", index=False)
    assert len(published(newer)) == 1
    like.write_text(validators(VALIDATORS | {"HIPBLASLT_VERSION": "1-fedcba98"}))
    record = publish(Workspace.open(workspace.root), key, print)
    assert record.is_behind and "another kernel in each build" in record.problem


def test_tunableops_own_rows_stay_among_the_picks(workspace):
    train(workspace, samples.hipblaslt(40))
    key = "GemmTunableOp_BFloat16_TN,tn_{n}_{m}_{k}_ld_{k}_{k}_{n}"
    tuned, new = (key.format(**shape) for shape in SHAPES)
    (path := Path("tuned.csv")).write_text(f"{validators()}{tuned},Gemm_Rocblas_7,0.0198\n")
    flags = ["--problems", "shapes.csv", "--into", path]
    assert call("export", "--format", "tunableop", *flags).code == 0
    assert loaders.tunableop(path, VALIDATORS) == {
        tuned: "Gemm_Rocblas_7",
        new: f"Gemm_Hipblaslt_{index_of(SHAPES[1])}",
    }
