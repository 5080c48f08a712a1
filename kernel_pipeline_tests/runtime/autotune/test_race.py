"""How a key is tuned with no model: brief timings, and compiles on several cores."""

import os
import signal
import threading
from collections import Counter

import numpy as np
import pytest

pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import triton
from triton.backends.compiler import GPUTarget

from kernel_pipeline import autotune
from kernel_pipeline.runtime.autotune import precompile
from kernel_pipeline_tests.runtime.autotune.helpers import edited, efficiency
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS, KEY, count, shapes
from kernel_pipeline_tests.stand_ins.triton_driver import ClockedDriver, Tensor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def attach(*arguments, **options):
    triton.runtime.driver.set_active(driver := ClockedDriver(*arguments, **options))
    return driver


def tuner(gpu, configs=CONFIGS, **options):
    return autotune(configs, KEY, model=False, **options)(gpu.skip_compiler(triton.jit(count.fn)))


def launches_by_config(gpu):
    return Counter((launch["BLOCK"], launch["num_warps"]) for launch in gpu.launches)


def test_only_configurations_that_may_win_are_timed_for_long():
    gpu = attach()
    tuned = tuner(gpu)
    tuned[(1,)](Tensor(), 8000, 8000)
    counts = sorted(launches_by_config(gpu).values())
    assert (len(counts), counts[len(counts) // 2], gpu.timed) == (len(CONFIGS), 3, 0)
    assert counts[-1] > 10
    assert efficiency(gpu.launches[-1]) == 1
    assert min(tuned.configs_timings, key=tuned.configs_timings.get) == tuned.best_config
    assert gpu.flush_buffers == 1
    assert tuned.do_bench is gpu.get_benchmarker()


def test_noise_and_spikes_cost_the_winner_little():
    random = np.random.default_rng(0)
    gpu = attach(disturbance=lambda _: random.normal(1, 0.02) * (1 + 2 * (random.random() < 0.05)))
    tuned = tuner(gpu)
    shares = []
    for shape in shapes(60, seed=4):
        tuned[(1,)](Tensor(), *shape)
        shares.append(efficiency(gpu.launches[-1]))
    assert np.mean(shares) > 0.995
    assert min(shares) > 0.97


def test_a_leader_that_was_lucky_gives_way_to_one_that_was_passed_over():
    def lucky_at_first(launch):
        is_lucky = (launch["BLOCK"], launch["num_warps"]) == (64, 8)
        return 0.001 if is_lucky and launches_by_config(gpu)[64, 8] <= 3 else 1

    gpu = attach(disturbance=lucky_at_first)
    tuner(gpu)[(1,)](Tensor(), 8000, 8000)
    assert efficiency(gpu.launches[-1]) == 1


def test_a_callers_own_clock_decides_and_is_asked_once_a_configuration():
    gpu = attach()

    def do_bench(launch, quantiles):
        launch()
        return [-gpu.launches[-1]["BLOCK"] * gpu.launches[-1]["num_warps"] + 10**6] * 3

    tuned = tuner(gpu, do_bench=do_bench)
    tuned[(1,)](Tensor(), 100, 100)
    assert (tuned.best_config, len(gpu.launches)) == (CONFIGS[-1], len(CONFIGS) + 1)


def test_a_wrapper_of_the_default_clock_sees_each_brief_timing():
    gpu, seen = attach(), []

    def do_bench(launch, quantiles):
        seen.append(triton.runtime.driver.active.get_benchmarker()(launch, quantiles=quantiles))
        return seen[-1]

    tuner(gpu, do_bench=do_bench)[(1,)](Tensor(), 8000, 8000)
    assert (gpu.timed, len(seen) > len(CONFIGS), efficiency(gpu.launches[-1])) == (0, True, 1)


@pytest.mark.parametrize("how", ["listed", "pruned"])
@pytest.mark.parametrize("release", ["3.7.1", "3.8.0"])
def test_a_lone_configuration_is_launched_once_with_the_buffer_as_under_triton(
    how, release, monkeypatch
):
    monkeypatch.setattr(triton, "__version__", release)
    value = 0 if (how, release) == ("pruned", "3.7.1") else 7
    gpu = attach()
    pruning = {"early_config_prune": lambda configs, *_, **__: configs[:1]}
    configs = CONFIGS[:1] if how == "listed" else CONFIGS
    tuned = tuner(gpu, configs, prune_configs_by=pruning, reset_to_zero=["out"])
    tuned[(1,)](out := Tensor(7), 100, 100)
    assert (len(gpu.launches), out.value, tuned.best_config) == (1, value, CONFIGS[0])


def test_nothing_is_timed_during_capture_and_that_choice_does_not_last():
    gpu = attach()
    tuned = tuner(gpu, reset_to_zero=["out"])
    gpu.is_capturing = True
    with pytest.warns(UserWarning, match="Call it once before the capture"):
        tuned[(1,)](out := Tensor(7), 8000, 8000)
    tuned[(1,)](out, 8000, 8000)
    assert (len(gpu.launches), out.value, tuned.cache) == (2, 7, {})
    gpu.is_capturing = False
    tuned[(1,)](out, 8000, 8000)
    assert efficiency(gpu.launches[-1]) == 1


def test_an_error_in_a_hook_is_the_callers_and_not_the_configurations():
    def restore(*_, **__):
        raise RuntimeError("a leaf Variable is being used in an in-place operation")

    gpu = attach()
    with pytest.raises(RuntimeError, match="leaf"):
        tuner(gpu, post_hook=restore)[(1,)](Tensor(), 100, 100)
    assert len(gpu.launches) == 1


def test_after_a_warm_up_a_call_is_launched_once():
    gpu = attach()
    tuned = tuner(gpu)
    triton.heuristics({})(tuned).run(Tensor(), 100, 100, grid=(1,), warmup=True)
    tuned[(1,)](Tensor(), 100, 100)
    assert len(gpu.launches) == 1


def test_a_hook_may_launch_a_kernel_that_another_thread_is_about_to_tune():
    gpu, inside = attach(), threading.Event()
    inner = tuner(gpu)

    def hook(*_, **__):
        if not inside.is_set():
            inside.set()
            other.join(0.2)
        inner[(1,)](Tensor(), 9, 9)

    other = threading.Thread(target=lambda: inside.wait() and inner[(1,)](Tensor(), 9, 9))
    outer = threading.Thread(target=tuner(gpu, pre_hook=hook)[(1,)], args=(Tensor(), 9, 9))
    for thread in (other, outer):
        thread.daemon = True
        thread.start()
    for thread in (other, outer):
        thread.join(30)
        assert not thread.is_alive()


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Lists the process of each compile that missed the disk cache. There seem to be four cores."""
    log = tmp_path / "compiles"
    log.touch()

    def listener(*, cache_hit, **_):
        with log.open("a") as file:
            file.write("" if cache_hit else f"{os.getpid()}\n")

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton warns
    monkeypatch.setenv("KERNEL_PIPELINE_CORES", "4")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(triton.knobs.compilation, "listener", listener)
    return lambda: list(map(int, log.read_text().split()))


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, GPUTarget("hip", "gfx942", 64)], ids=["sm_90", "gfx942"])
def test_workers_compile_each_configuration_once_and_a_warm_cache_needs_none(
    compiles, tmp_path, monkeypatch, target
):
    gpu = attach(target)
    autotune(CONFIGS, KEY, model=False)(edited(tmp_path))[(1,)](Tensor(), 8000, 8000)
    assert len(compiles()) == len(CONFIGS)
    assert os.getpid() not in compiles()
    assert len(set(compiles())) > 1
    assert efficiency(gpu.launches[-1]) == 1

    monkeypatch.setattr(os, "fork", pytest.fail)
    autotune(CONFIGS, KEY, model=False)(edited(tmp_path))[(1,)](Tensor(), 8000, 8000)
    assert len(compiles()) == len(CONFIGS)


@pytest.mark.slow
def test_a_configuration_that_cannot_compile_loses_and_if_none_can_the_error_is_tritons(
    compiles, tmp_path
):
    def tuned(condition):
        kernel = edited(
            tmp_path, "    tl.store", f"    tl.static_assert({condition})\n    tl.store"
        )
        return autotune(CONFIGS[::4], KEY, model=False)(kernel)

    gpu = attach()
    tuned("BLOCK < 1024")[(1,)](Tensor(), 8000, 8000)
    assert {launch["BLOCK"] for launch in gpu.launches} == {64, 256}
    with pytest.raises(triton.compiler.errors.CompileTimeAssertionFailure):
        tuned("BLOCK < 0")[(1,)](Tensor(), 8000, 8000)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["dies", "hangs", "no fork"])
def test_what_the_workers_leave_undone_is_compiled_by_the_program(
    compiles, tmp_path, monkeypatch, fault
):
    def work(*_):
        if fault == "hangs":
            os.read(os.pipe()[0], 1)
        os._exit(1)

    def no_memory():
        raise OSError(12, "Cannot allocate memory")

    monkeypatch.setattr(precompile, "_work", work)
    monkeypatch.setattr(precompile, "_STALL_SECONDS", 0.2)
    if fault == "no fork":
        monkeypatch.setattr(os, "fork", no_memory)
    gpu = attach()
    autotune(CONFIGS[:3], KEY, model=False)(edited(tmp_path))[(1,)](Tensor(), 8000, 8000)
    assert (compiles(), len(launches_by_config(gpu))) == ([os.getpid()] * 3, 3)


def test_a_watchdogs_exception_reaches_the_program_while_workers_compile(
    compiles, tmp_path, monkeypatch
):
    def watchdog(*_):
        raise TimeoutError

    def work(*_):
        os.read(os.pipe()[0], 1)

    def waiting(_):
        yield signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(precompile, "_work", work)
    monkeypatch.setattr(precompile, "_numbers", waiting)
    attach()
    before = signal.signal(signal.SIGUSR1, watchdog)
    try:
        with pytest.raises(TimeoutError):
            autotune(CONFIGS, KEY, model=False)(edited(tmp_path))[(1,)](Tensor(), 8000, 8000)
    finally:
        signal.signal(signal.SIGUSR1, before)
