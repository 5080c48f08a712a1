"""`exec` and `patch_triton`, on programs that use the real Triton and a stand-in driver."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from textwrap import dedent

import pytest

pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import triton

from kernel_pipeline import Selector
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests import stand_ins
from kernel_pipeline_tests.runtime.autotune.helpers import drops, forget_winners
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS, shapes
from kernel_pipeline_tests.stand_ins.triton_driver import made_up_ms
from kernel_pipeline_tests.support import catch_up, configure

pytestmark = pytest.mark.slow
EXEC = [sys.executable, "-m", "kernel_pipeline", "exec"]
ONE_CALL = "import library; library.launch()"


def best(rows=8000, cols=8000):
    choices = [(config.kwargs["BLOCK"], config.num_warps) for config in CONFIGS]
    return "{}x{}".format(*min(choices, key=lambda choice: made_up_ms(rows, cols, *choice)))


RACED, UNTIMED = f"{best()}:raced", f"{best()}:untimed"


def start(command, **variables):
    paths = os.pathsep.join([str(Path(stand_ins.__file__).parent), str(Path(__file__).parent)])
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": paths} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    return out.split(), errors


def under_exec(code, *flags, python=sys.executable, **variables):
    command = [*EXEC, *map(str, flags), "--", python, "-c", dedent(code)]
    return finish(start(command, **variables))


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    sizes = [(32, 32), (8192, 8192), *shapes(60, 0)]
    code = f"import library\nfor shape in {sizes}: library.launch(*shape)"
    under_exec(code, "--by-size", "--workspace", workspace.root)
    catch_up(workspace)
    forget_winners(workspace)
    return workspace.root


def test_a_key_is_timed_once_in_all_processes_and_each_ends_with_one_line(workspace):
    assert finish(start([sys.executable, "-c", ONE_CALL])) == ([f"{best()}:stock"], "")
    code = "import library\nfor rows in [8000, *range(1, 30), 8000]: library.launch(rows)"
    first, said = under_exec(code)
    assert (first[0], first[-1]) == (RACED, UNTIMED)
    line = r"kernel-pipeline: tuned 1 kernel on 30 keys in [0-9.]+ s: 30 {}\n"
    assert re.fullmatch(line.format(r"timed \(480 configurations\)"), said)
    written = {path.name for path in (workspace.root / "autotune").iterdir()}
    assert written == {"winners.txt", "timings.jsonl"}

    again, said = under_exec(code)
    assert again == [choice.replace("raced", "untimed") for choice in first]
    assert re.fullmatch(line.format("tuned before"), said)
    assert len(drops(workspace)) == 1
    catch_up(workspace)
    assert Selector.load().record.problems == 30


def test_another_source_list_dtype_or_gpu_is_timed_again(tmp_path):
    code = """
        from library import *
        from kernels import with_mode
        def again(configs=CONFIGS, source=kernel):
            launch(tuner=triton.autotune(configs, ["rows"])(source()))
        launch()
        again()
        again(CONFIGS[::-1])
        again(CONFIGS[1:])
        again(source=lambda: gpu.skip_compiler(triton.jit(with_mode.fn)))
        Tensor.__init__.__defaults__ = (0, "torch.float32")
        again()
        gpu._product = "NVIDIA H200"
        again()
    """
    assert under_exec(code)[0] == [RACED, UNTIMED, UNTIMED, *[RACED] * 4]


def test_a_line_that_a_kill_cut_short_spoils_no_other(workspace):
    under_exec(f"{ONE_CALL}; library.launch(7000)")
    for path in (workspace.root / "autotune").iterdir():
        path.write_bytes(path.read_bytes()[:-3])
    choices, _ = under_exec(f"{ONE_CALL}; library.launch(7000)")
    assert choices == [UNTIMED, f"{best(7000)}:raced"]
    catch_up(workspace)
    assert Selector.load().record.problems == 2


def test_the_first_length_decides_for_all_unless_sizes_are_told_apart():
    code = "import library\nfor cols in (60, 8000, 7000, 50): library.launch(8000, cols)"
    short = best(cols=60)
    assert short != best()
    assert under_exec(code)[0] == [f"{short}:raced", *[f"{short}:untimed"] * 3]
    choices, said = under_exec(ONE_CALL)
    assert (choices, "1 tuned before at far other sizes" in said) == ([f"{short}:untimed"], True)
    by_size = [f"{short}:untimed", RACED, UNTIMED, f"{short}:untimed"]
    assert under_exec(code, "--by-size")[0] == by_size
    assert under_exec(ONE_CALL)[0] == [UNTIMED]  # the winner of the nearest sizes


def test_a_new_size_never_clears_what_a_kernel_has_summed():
    code = """
        from library import *
        summing = triton.autotune(CONFIGS, ["rows"], reset_to_zero=["out"])(kernel())
        summing[(1,)](Tensor(), 8000, 60)
        summing[(1,)](out := Tensor(7), 8000, 8000)
        print(out.value)
    """
    assert under_exec(code, "--by-size")[0] == ["7"]


def test_a_winner_is_of_its_own_hook_and_clock():
    code = """
        from library import *
        def slow(_): gpu._now += 1
        hooked = [triton.Config({"BLOCK": 64}, pre_hook=hook) for hook in (slow, lambda _: None)]
        launch(tuner=(tuner := triton.autotune(hooked, ["rows"])(kernel())))
        assert tuner.best_config is hooked[1]
    """
    assert [under_exec(code)[0][0] for _ in range(2)] == ["64x4:raced", "64x4:untimed"]
    code = """
        from library import *
        launch()
        def by_block(call, quantiles): return call() or gpu.launches[-1]["BLOCK"]
        launch(tuner=triton.autotune(CONFIGS, ["rows"], do_bench=by_block)(kernel()))
    """
    assert under_exec(code)[0] == [RACED, "64x1:raced"]


def test_an_empty_call_takes_a_recorded_winner_and_records_none():
    empty = "import library; library.Tensor.shape = (0, 8); library.launch(8000, 0)"
    full = "import library; library.Tensor.shape = (9, 8); library.launch()"
    choices = [under_exec(code)[0][0] for code in (empty, full, empty)]
    assert choices == ["64x1:raced", RACED, UNTIMED]


def test_frozen_ranks_that_cannot_record_a_winner_take_the_first_configuration(workspace):
    (workspace.root / "autotune" / "winners.txt").mkdir(parents=True)
    choices, said = under_exec(ONE_CALL, "--frozen")
    assert (choices, "takes its first configuration" in said) == (["64x1:raced"], True)


def test_a_model_picks_by_the_sizes_that_the_key_leaves_out(served):
    assert set(Selector.load().features.problem_columns) == {"rows", "cols"}
    choices, said = under_exec("import library; library.launch(5000, 60); library.launch(5001)")
    assert choices == [f"{best(5000, 60)}:untimed", f"{best(5001)}:untimed"]
    assert said.endswith("2 picked by a model\n")


@pytest.mark.parametrize("has_model", [False, True])
def test_frozen_ranks_agree_though_their_clocks_and_lengths_differ(request, has_model):
    if has_model:
        request.getfixturevalue("served")
    code = """
        import random, sys, library
        library.gpu._disturbance = lambda _: random.uniform(1, 30)
        for rows in (50, 500, 5000, 10**6):
            library.launch(rows, int(sys.argv[1]))
    """
    command = [*EXEC, "--frozen", "--", sys.executable, "-c", dedent(code)]
    ranks = [start([*command, cols]) for cols in ("60", "700", "8000")]
    outputs = [[choice.split(":") for choice in finish(rank)[0]] for rank in ranks]
    assert len({tuple(choice for choice, _ in output) for output in outputs}) == 1
    timers = {timer for output in outputs for _, timer in output}
    assert ("raced" in timers) != has_model


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_children_of_every_kind_are_switched(tmp_path, method):
    (script := tmp_path / "parent.py").write_text(
        dedent(f"""
        import multiprocessing, subprocess, sys
        import kernel_pipeline
        def work():
            {ONE_CALL}
        if __name__ == "__main__":
            kernel_pipeline.patch_triton("elsewhere")
            assert "triton" not in sys.modules
            child = multiprocessing.get_context("{method}").Process(target=work)
            child.start()
            child.join()
            subprocess.run(["sh", "-c", '"$0" -c "$1"', sys.executable, "{ONE_CALL}"])
        """)
    )
    choices, said = finish(start([sys.executable, script]))
    assert (choices, said.count("tuned 1 kernel")) == ([RACED, UNTIMED], 2)
    assert len(drops(Workspace.open("elsewhere"))) == 1


def test_kernels_that_exist_subclasses_and_wrappers_are_all_reached():
    code = """
        import functools, kernel_pipeline
        from library import *
        Autotuner = triton.runtime.Autotuner
        class Cached(Autotuner):
            def run(self, *args, **kwargs):
                print("subclass")
                self.cache[1, "torch.float16"] = CONFIGS[0]
                return super().run(*args, **kwargs)
        def locked(run):
            @functools.wraps(run)
            def wrapper(self, *args, **kwargs):
                print("wrapper")
                return run(self, *args, **kwargs)
            return wrapper
        Autotuner.run = locked(Autotuner.run)
        cached = Cached(kernel(), tuned.arg_names, CONFIGS, ["rows"], None, None)
        kernel_pipeline.patch_triton()
        kernel_pipeline.patch_triton(by_size=True)
        launch(tuner=cached)
        launch(1, tuner=cached)
        assert set(cached.cache) == {(8000, "torch.float16"), (1, "torch.float16")}
    """
    choices, _ = finish(start([sys.executable, "-c", dedent(code)]))
    assert choices == ["subclass", "wrapper", RACED, "subclass", "wrapper", "64x1:untimed"]


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_library_that_replaces_the_tuner_prevails(order):
    code = f"""
        import kernel_pipeline, library
        def first_config(self, *args, **kwargs):
            self.best_config = self.configs[0]
            self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())
        if {order == "after"}: kernel_pipeline.patch_triton()
        library.triton.runtime.Autotuner.run = first_config
        if {order == "before"}: kernel_pipeline.patch_triton()
        library.launch()
    """
    choices, said = finish(start([sys.executable, "-c", dedent(code)]))
    assert (choices, "has replaced Triton's" in said) == (["64x1:untimed"], order == "before")


def test_the_decorator_can_stand_in_for_tritons_and_uses_the_workspace_of_exec(tmp_path):
    code = """
        import kernel_pipeline, triton
        triton.autotune = kernel_pipeline.autotune
        import library
        library.launch()
    """
    choices, said = under_exec(code, "--workspace", "named")
    assert (choices, said.count("1 timed")) == ([RACED], 1)
    assert len(list(tmp_path.glob("named/inbox/**/*.csv"))) == 1
    assert not (tmp_path / "workspace").exists()


def test_tritons_disk_cache_is_read_and_written(tmp_path):
    code = dedent("""
        from library import *
        import sys
        launch(int(sys.argv[1]), tuner=triton.autotune(CONFIGS, ["rows"], cache_results=True)(kernel()))
    """)
    stock, switched = [sys.executable, "-c", code], [*EXEC, "--", sys.executable, "-c", code]
    runs = [(stock, "8000"), (switched, "8000"), (switched, "7000"), (stock, "7000")]
    timers = [finish(start([*command, rows]))[0][0].split(":")[1] for command, rows in runs]
    assert timers == ["stock", "untimed", "raced", "untimed"]


def environment_with(folder, *packages):
    venv.create(folder, symlinks=True)
    ours = Path(triton.__file__).parents[1]
    theirs = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for package in packages:
        for path in ours.glob(f"{package}*"):
            (theirs / path.name).symlink_to(path)
    return folder / "bin" / "python", theirs


def test_a_program_with_only_numpy_and_triton_uses_the_model_and_sees_nothing_of_ours(
    served, tmp_path
):
    python, packages = environment_with(tmp_path / "other", "numpy", "triton")
    (packages / "sitecustomize.py").write_text("print('own')")
    code = """
        import importlib.util, library
        library.launch(5001)
        library.launch(10**6)
        assert not any(map(importlib.util.find_spec, ["pydantic", "kernel_pipeline"]))
    """
    choices, said = under_exec(code, python=python)
    assert choices == ["own", f"{best(5001)}:untimed", f"{best(10**6)}:raced"]
    assert len(said.splitlines()) == 1


def test_a_program_with_no_numpy_is_told_and_runs_as_ever(tmp_path):
    python, _ = environment_with(tmp_path / "other", "triton")
    _, said = under_exec("import triton", python=python)
    assert "Triton tunes by itself" in said
    assert "numpy" in said


@pytest.mark.parametrize("fault", ["workspace", "model", "journal"])
def test_no_fault_of_the_workspace_stops_the_program(served, fault):
    if fault == "workspace":
        shutil.rmtree(served.root)
        served.root.touch()
    elif fault == "model":
        next(served.root.glob("models/*/v1/model/*.kpmodel")).write_bytes(b"cut")
    else:
        for name in ("winners.txt", "timings.jsonl"):
            (served.root / "autotune" / name).mkdir()
    choices, said = under_exec("import library; library.launch(10**6)", PYTHONWARNINGS="error")
    assert choices == [f"{best(10**6)}:raced"]
    assert "warning" in said
    assert "Traceback" not in said


def test_runs_that_cannot_write_the_list_of_models_share_one_temporary_copy(served, tmp_path):
    (served.root / "autotune" / "served.json").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    for _ in range(2):
        _, said = under_exec("import library; library.launch(5001)", TMPDIR=str(temporary))
        assert said.endswith("1 picked by a model\n")
    assert len(list(temporary.glob("*/served.json"))) == 1


def test_arguments_status_and_signals_are_the_programs_own():
    process = start([*EXEC, "--", "sh", "-c", 'echo "$@"; exit 7', "sh", "--help", "$HOME", "--"])
    assert (process.communicate(), process.returncode) == (("--help $HOME --\n", ""), 7)

    # Dagster gives SIGTERM the handler of SIGINT, which a background job ignores.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    process = start([*EXEC, "--", "sh", "-c", "echo ready; exec sleep 200"])
    process.stdout.readline()
    process.terminate()
    assert (process.communicate()[1], process.returncode) == ("", -signal.SIGTERM)

    process = start([*EXEC, "--", "no-such-program"])
    assert ("cannot run 'no-such-program'" in process.communicate()[1], process.returncode) == (
        True,
        127,
    )


def test_a_kernel_that_dynamo_took_is_named_once():
    code = """
        import sys, types, library
        table = types.SimpleNamespace(id_to_kernel={0: library.tuned, 1: library.kernel()})
        wrap = types.SimpleNamespace(kernel_side_table=table)
        sys.modules["torch._higher_order_ops.triton_kernel_wrap"] = wrap
    """
    (line,) = under_exec(code)[1].splitlines()
    assert "torch.compile tuned count by itself" in line
    assert "torch.library.custom_op" in line


def test_a_journal_of_workspace_format_3_is_read(workspace):
    """The stand-in driver's timings, under Triton 3.9.0. Never make these files again."""
    shutil.copytree(Path(__file__).with_name("journal"), workspace.root / "autotune")
    assert under_exec(f"import triton; triton.__version__ = '3.9.0'; {ONE_CALL}")[0] == [UNTIMED]
    catch_up(workspace)
    assert Selector.load().best({"rows": 8000, "cols": 8000}).parameters["BLOCK"] == 4096
