"""`autotune`, through the real Triton and its compiler, on a stand-in driver."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline_tests.support import ends_in_a_fork

pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import triton

import kernel_pipeline
from kernel_pipeline import Selector, autotune
from kernel_pipeline.workspace import migrations
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests import stand_ins
from kernel_pipeline_tests.runtime.autotune import kernels
from kernel_pipeline_tests.runtime.autotune.helpers import drops, edited, efficiency, forget_winners
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS, KEY, count, shapes, with_mode
from kernel_pipeline_tests.stand_ins.triton_driver import Driver, Tensor, made_up_ms
from kernel_pipeline_tests.support import call, catch_up, configure, model_status
from kernel_pipeline_tests.surface import unpack_workspace

MODEL = "count.fp16.h100.autotune"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


@contextmanager
def attached(cache, driver):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(cache))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton warns
        triton.runtime.driver.set_active(driver)  # it stays, to unload kernels that are freed later
        yield driver


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("triton")


@pytest.fixture
def gpu(cache):
    with attached(cache, Driver()) as driver:
        yield driver


def fresh(kernel=count):
    """Returns the kernel as a new process has it."""
    return triton.jit(kernel.fn, do_not_specialize=KEY)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cache):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    with attached(cache, Driver()):
        tuned = autotune(CONFIGS, KEY, workspace=workspace.root, model=False)(fresh())
        for rows, cols in [(32, 32), (8192, 8192), *shapes(38, 0)]:
            tuned[(1,)](Tensor(), rows, cols)
    catch_up(workspace)
    forget_winners(workspace)
    return workspace.root


def program(cache, *arguments, **environment):
    folders = [Path(stand_ins.__file__).parent, *environment.pop("paths", ())]
    paths = os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "TRITON_CACHE_DIR": str(cache)}
    environment["TRITON_DEFAULT_FP_FUSION"] = "1"
    command = [sys.executable, kernels.__file__, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_with_no_model_it_tunes_as_triton_does_and_keeps_every_timing(gpu, workspace):
    gpu.most_threads = 128
    stock = triton.autotune(CONFIGS, KEY)(fresh())
    stock[(1,)](Tensor(), 100, cols=3000)
    stock_launches = list(gpu.launches)
    tuned = autotune(CONFIGS, KEY)(fresh())
    with pytest.warns(UserWarning, match="has no model of it for fp16 on NVIDIA H100") as caught:
        for rows in (100, 100, 200):
            tuned[(1,)](Tensor(), rows, cols=3000)
    assert len(caught) == 1
    launches = gpu.launches[len(stock_launches) : 2 * len(stock_launches)]
    assert [launch | {"out": 0} for launch in launches] == [
        launch | {"out": 0} for launch in stock_launches
    ]
    assert stock.cache.items() <= tuned.cache.items()
    table = pd.concat(map(kernel_pipeline.read, drops(workspace)))
    assert len(table) == 2 * len(CONFIGS)
    assert set(table.loc[~table["is_valid"], "num_warps"]) == {8}
    row = table[table["is_valid"]].iloc[5]
    assert row["latency_ms"] == pytest.approx(made_up_ms(*row[[*KEY, "BLOCK", "num_warps"]]), 1e-5)


def test_several_processes_write_at_once_and_the_next_one_uses_the_model(cache, trained, tmp_path):
    for process in [program(cache, seed) for seed in (1, 2, 3)]:
        out, errors = process.communicate()
        assert out.split()[:2] == [str(5 * len(CONFIGS)), "False"], errors
    workspace = configure(Workspace.open(tmp_path / "workspace"))
    catch_up(workspace)
    assert (model_status()["key"], model_status()["problems"]) == (MODEL, 15)
    forget_winners(workspace)
    assert program(cache, 2).communicate() == ("0 False True\n", "")


def test_with_a_model_it_compiles_and_launches_only_its_pick(gpu, served):
    kernel = fresh()
    tuned = autotune(CONFIGS, KEY)(kernel)
    tuned[(1,)](Tensor(), 500, 500)
    assert len(kernel.device_caches[0][0]) == 1
    for rows, cols in 2 * shapes(20, seed=9):
        tuned[(1,)](Tensor(), rows, cols)
    assert (len(gpu.launches), gpu.timed, len(drops(served))) == (41, 0, 1)
    assert np.mean(list(map(efficiency, gpu.launches))) > 0.95
    pick = Selector.load().best({"rows": rows, "cols": cols}).parameters
    assert (tuned.best_config.kwargs["BLOCK"], tuned.best_config.num_warps) == (
        pick["BLOCK"],
        pick["num_warps"],
    )


def test_top_times_a_shortlist_and_a_shape_far_out_of_range_them_all(gpu, served):
    tuned = autotune(CONFIGS, KEY, top=3)(fresh())
    tuned[(1,)](Tensor(), 500, 500)
    assert gpu.timed == 3
    assert efficiency(gpu.launches[-1]) == max(map(efficiency, gpu.launches))
    autotune(CONFIGS, KEY)(fresh())[(1,)](Tensor(), 100_000, 500)
    assert gpu.timed - 3 == len(CONFIGS)
    catch_up(served)
    assert Selector.load().best({"rows": 100_000, "cols": 500}).in_range
    assert Selector.load().figures["problems"] == 41  # the shortlist is no oracle


@pytest.mark.parametrize("top", [1, 2])
def test_a_pick_that_cannot_launch_or_compile_gives_way_to_the_next(gpu, served, top):
    ranked = Selector.load().rank({"rows": 5000, "cols": 5000})
    assert ranked[0].parameters["num_warps"] > 1
    gpu.most_threads = 32
    autotune(CONFIGS, KEY, top=top)(fresh())[(1,)](Tensor(), 5000, 5000)
    usable = [pick.parameters["BLOCK"] for pick in ranked if pick.parameters["num_warps"] == 1]
    assert {launch["BLOCK"] for launch in gpu.launches} == set(usable[:top])


@pytest.mark.parametrize("top", [1, 2])
def test_an_error_that_is_not_the_configurations_is_raised_at_once(gpu, served, top):
    tried = []

    def grid(meta):
        tried.append(meta)
        raise MemoryError

    tuned = autotune(CONFIGS, KEY, top=top)(fresh())
    with pytest.raises(MemoryError):
        tuned[grid](Tensor(), 500, 500)
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        tuned[(1,)](Tensor(), 500, 500, BLOCK=64)
    assert (len(tried), tuned.cache, len(drops(served))) == (1, {}, 1)


def test_what_the_model_never_saw_is_timed(gpu, served):
    added = triton.Config({"BLOCK": 512}, num_warps=2)
    tuned = autotune([*CONFIGS, added], KEY)(fresh())
    tuned[(1,)](Tensor(), 500, 500)
    assert (gpu.timed, added in tuned.configs_timings) == (2, True)
    gpu.timed = 0
    tuned = autotune(CONFIGS, KEY)(gpu.skip_compiler(fresh()))
    tuned.arg_names = ["out", "rows", "cols", "more"]
    tuned[(1,)](Tensor(), 500, 500, more=Tensor())
    assert gpu.timed == 0
    tuned[(1,)](Tensor(), 500, 500, more=Tensor(dtype="torch.int8"))
    assert gpu.timed == len(CONFIGS)


def test_threads_store_their_timings_under_their_own_shapes(gpu, workspace):
    tuned = autotune(CONFIGS, KEY, model=False)(fresh())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda shape: tuned[(1,)](Tensor(), *shape), 2 * shapes(4, 0)))
    table = pd.concat(map(kernel_pipeline.read, drops(workspace)))
    assert len(table) == 4 * len(CONFIGS)
    expected = [made_up_ms(*row) for row in table[[*KEY, "BLOCK", "num_warps"]].to_numpy()]
    assert list(table["latency_ms"]) == pytest.approx(expected, 1e-5)


def test_the_first_model_that_fits_is_used_and_each_dtype_has_its_warning(gpu, served):
    tuned = autotune(CONFIGS[:2], KEY, model=["no/such.kpmodel", "nothing", "count"])(fresh())
    tuned[(1,)](Tensor(), 500, 500)
    assert gpu.timed == 0
    for dtype in ("float32", "bfloat16"):
        with pytest.warns(UserWarning, match="another dtype"):
            tuned[(1,)](Tensor(dtype=f"torch.{dtype}"), 500, 500)


@pytest.mark.parametrize("fault", ["damaged", "missing", "device", "dtype", "source", "words"])
def test_a_model_that_cannot_serve_means_one_warning_and_plain_tuning(gpu, served, tmp_path, fault):
    Selector.load().save(model := tmp_path / "count.kpmodel")
    kernel = fresh()
    tensor = Tensor(dtype="torch.float32" if fault == "dtype" else "torch.float16")
    if fault == "damaged":
        model = None
        (path,) = served.root.glob("models/*/v1/model/*.kpmodel")
        path.write_bytes(path.read_bytes()[:-9])
    elif fault == "missing":
        model.unlink()
    elif fault == "device":
        gpu._product = "NVIDIA H200"
    elif fault == "source":
        kernel = edited(tmp_path, "rows + cols", "rows - cols")
    elif fault == "words":
        model = "nothing_like_it"
    tuned = autotune(CONFIGS[:3], KEY, model=model)(kernel)
    cause = {"missing": "No such file", "source": "outdated", "words": "no model matches"}
    cause["damaged"] = "is cut short"
    with pytest.warns(UserWarning, match=cause.get(fault, fault)) as caught:
        for rows in (100, 200):
            tuned[(1,)](tensor, rows, 100)
    assert (len(caught), gpu.timed) == (1, 6)


def test_another_triton_release_times_until_a_model_has_learned_from_it(
    gpu, served, tmp_path, monkeypatch
):
    def spent(shape, model=None):
        before = gpu.timed
        autotune(CONFIGS, KEY, model=model)(fresh())[(1,)](Tensor(), *shape)
        return gpu.timed - before

    Selector.load().save(file := tmp_path / "count.kpmodel")
    assert spent((32, 32)) == spent((8192, 8192), file) == 0
    monkeypatch.setattr(triton, "__version__", "99.0.0")
    for model in (None, file):
        with pytest.warns(UserWarning, match="its timings are of Triton .* this is 99.0.0"):
            assert spent((32, 32), model) == len(CONFIGS)
        forget_winners(served)
    assert [decision.action for decision in catch_up(served)] == ["promoted"]
    assert Selector.load(MODEL).record.problems == 1
    assert spent((32, 32)) == spent((32, 32), [file, MODEL]) == 0
    assert spent((8192, 8192)) == len(CONFIGS)


def test_no_trouble_of_ours_reaches_a_program_that_makes_errors_of_warnings(gpu, tmp_path, capsys):
    (tmp_path / "taken").touch()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        autotune(CONFIGS, KEY, workspace=tmp_path / "taken")(fresh())[(1,)](Tensor(), 9, 9)
    assert gpu.timed == len(CONFIGS)
    assert "saves nothing" in capsys.readouterr().err


@pytest.mark.parametrize("top", [1, 3])
@pytest.mark.parametrize("option", ["reset_to_zero", "restore_value"])
def test_a_buffer_ends_as_it_would_under_triton(gpu, served, top, option):
    values = []
    for decorate in (triton.autotune, lambda *a, **k: autotune(*a, top=top, **k)):
        tuned = decorate(CONFIGS, KEY, **{option: ["out"]})(fresh())
        out = Tensor(10)
        for _ in range(2):
            tuned[(1,)](out, 500, 500)
        values.append(out.value)
    assert values == 2 * [2 if option == "reset_to_zero" else 12]


def test_hooks_pruning_and_heuristics_keep_their_meaning(gpu, served):
    seen = []
    configs = [
        triton.Config(
            c.kwargs, c.num_warps, pre_hook=lambda arguments: seen.append(arguments["BLOCK"])
        )
        for c in CONFIGS
    ]
    kernel = triton.heuristics({"cols": lambda arguments: arguments["cols"] + arguments["BLOCK"]})(
        fresh()
    )
    tuned = autotune(
        configs,
        KEY,
        {"early_config_prune": lambda among, *_, **__: among[4:8]},
        pre_hook=lambda _, reset_only=False: seen.append("reset" if reset_only else "before"),
        post_hook=lambda _, exception: seen.append("after"),
        top=2,
    )(kernel)
    for _ in range(2):
        tuned[(1,)](Tensor(), 5000, cols=5000)
    assert seen == [*4 * [256, "before", "after"], "reset", 256, 256]
    assert {launch["cols"] for launch in gpu.launches} == {5256}


def test_a_model_of_a_users_own_table_serves_by_its_parameters(gpu, tmp_path):
    rows = [
        (f"k{n}", *shape, c.kwargs["BLOCK"], c.num_warps)
        for shape in [(32, 32), (8192, 8192), *shapes(30, 0)]
        for n, c in enumerate(CONFIGS)
    ]
    table = pd.DataFrame(rows, columns=["kernel", "ROWS", "COLS", "BLOCK", "num_warps"])
    table["latency_ms"] = [made_up_ms(*row[1:]) for row in rows]
    configure(Workspace.open(tmp_path / "workspace"))
    selector = kernel_pipeline.train(table, device="h100", kernel_parameters=["BLOCK", "num_warps"])
    autotune(CONFIGS, KEY, model=selector)(fresh())[(1,)](Tensor(), 700, 900)
    (launch,) = gpu.launches
    assert selector.best({"ROWS": 700, "COLS": 900}).parameters.items() <= launch.items()


def test_the_python_export_serves_with_no_workspace_and_survives_damage(cache, served, tmp_path):
    assert call("export", "--format", "python", "--output", tmp_path / "src" / "picker").code == 0
    shutil.rmtree(served.root)
    assert program(cache, 7, "picker", paths=[tmp_path / "src"]).communicate() == (
        "0 False False\n",
        "",
    )
    (tmp_path / "src" / "picker" / "model.kpmodel").write_bytes(b"cut")
    out, errors = program(cache, 7, "picker", paths=[tmp_path / "src"]).communicate()
    assert out.split()[0] == str(5 * len(CONFIGS))
    assert errors.count("is cut short") == 1
    assert not served.root.exists()


@pytest.mark.parametrize("how", ["named", "copied"])
def test_tritons_own_cache_trains_a_model_that_the_decorator_uses(
    cache, trained, workspace, tmp_path, how
):
    def fresh():
        return edited(tmp_path)

    folder = shutil.copytree(cache, workspace.root.parent / "cache")
    with attached(folder, Driver()) as gpu:
        gpu.most_threads = 128
        stock = triton.autotune(CONFIGS, KEY, cache_results=True)(fresh())
        for rows, cols in shapes(12, 0):
            stock[(1,)](Tensor(), rows, cols)
        autotune(CONFIGS, KEY, model=False)(fresh())[(1,)](Tensor(), 77, 77)
        known = 13 if how == "named" else 12  # with no names, that drop cannot join them
        if how == "named":
            (folder / "source.yaml").write_text("problem_columns: [rows, cols]")
            result = call("run", folder, "--device", "h100", "--no-validate")
            assert (result.code, "earlier" in result.err) == (0, False)
            assert len(kernel_pipeline.read(folder, device="h100")) == 12 * len(CONFIGS)
        else:
            shutil.copytree(folder, workspace.inbox / "h100" / "cache")
            assert "13 of 13 drops" in call("run", "--no-validate").out + call("status").out
        assert (model_status()["key"], model_status()["problems"]) == (MODEL, known)
        gpu.launches.clear()
        forget_winners(workspace)
        autotune(CONFIGS, KEY)(fresh())[(1,)](Tensor(), rows, cols)
        assert len(gpu.launches) == 1
        autotune(CONFIGS, KEY)(fresh())[(1,)](Tensor(), 100_000, cols)
        assert call("run", "--no-validate").code == 0
        selector = Selector.load()
        assert (selector.record.problems, len(selector.features.problem_columns)) == (known + 1, 2)
        with pytest.warns(UserWarning, match="outdated"):
            kernel = edited(tmp_path, "rows + cols", "rows - cols")
            autotune(CONFIGS[:3], KEY)(kernel)[(1,)](Tensor(), rows, cols)
        catch_up(workspace)
        assert Selector.load().record.problems == 1


def test_a_child_that_is_forked_while_a_thread_tunes_can_tune(gpu, workspace):
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def bench(launch, **_):
        if os.getpid() == parent:
            inside.set()
            forked.wait(60)
        return [1.0] * 3

    tuned = autotune(CONFIGS[:2], KEY, do_bench=bench, model=False)(fresh())
    with ThreadPoolExecutor() as pool:
        pool.submit(tuned[(1,)], Tensor(), 100, 100)
        inside.wait(60)
        try:
            assert ends_in_a_fork(lambda: tuned[(1,)](Tensor(), 200, 200))
        finally:
            forked.set()


def test_a_key_that_looks_like_a_formula_is_read_back_as_it_was_given(gpu, workspace):
    tuned = autotune(CONFIGS[:2], ["rows", "MODE"], model=False)(with_mode)
    tuned[(1,)](Tensor(), 64, 64, MODE="+bias")
    assert set(kernel_pipeline.read(drops(workspace)[0])["MODE"]) == {"+bias"}


def test_timings_reach_the_real_inbox_of_a_workspace_in_an_overlay(gpu, tmp_path, monkeypatch):
    def denied(path, **_):
        raise OSError(errno.EACCES, "Permission denied", str(path))

    root = unpack_workspace(2, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FileLock", denied)
        assert Workspace.at(root).overlay
        autotune(CONFIGS[:2], KEY, model=False, workspace=root)(fresh())[(1,)](Tensor(), 9, 9)
    assert [path.parent.name for path in drops(Workspace.open(root))].count("count") == 1
