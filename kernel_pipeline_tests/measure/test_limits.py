"""A family's commands stay within their limits, and its `where` loses nothing."""

import math
import shlex
import sys
import tracemalloc

import pytest
import yaml
from filelock import FileLock

from kernel_pipeline.measure.builds import BuildRequest
from kernel_pipeline.measure.families.command_builder import build
from kernel_pipeline.measure.families.user.file import FamilyFile
from kernel_pipeline.measure.families.user.space import sample_configurations
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import run_command
from kernel_pipeline_tests.support import slow_but_the_first


def space(parameters, where):
    file = {"op": "t", "runs_on": "host", "problem": {"n": 8}, "run": ["true"]}
    text = yaml.safe_dump(file | {"parameters": parameters, "where": where}, sort_keys=False)
    return FamilyFile.model_validate(yaml.load(text, yaml.BaseLoader))


@pytest.mark.parametrize(
    "wrapper", slow_but_the_first(["timeout 60", "setsid", "timeout 60 env -i"])
)
def test_a_benchmark_dies_at_its_time_limit_however_it_is_wrapped(tmp_path, wrapper):
    hang = """import fcntl, pathlib, time
held = open("card.lock", "w"); fcntl.flock(held, fcntl.LOCK_EX)
pathlib.Path("started").touch(); time.sleep(60)"""
    command = f"{wrapper} {shlex.join([sys.executable, '-Sc', hang])}; echo done"
    with pytest.raises(Failure, match="timeout"):
        run_command(["sh", "-c", command], {}, tmp_path, 2)
    assert (tmp_path / "started").exists()
    FileLock(tmp_path / "card.lock").acquire(blocking=False).lock.release()


def test_a_loud_build_is_not_held_in_memory_and_gives_its_first_error():
    loud = "echo 'a.c:3: error: the first'; yes 'error: another' | head -c 50000000; exit 1"
    tracemalloc.start()
    try:
        with pytest.raises(Failure, match="error: the first"):
            build(BuildRequest({"command": ["sh", "-c", loud]}, "unused"))
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_narrow_where_keeps_every_configuration():
    axis = {"min": 1, "max": 1024}
    sample = sample_configurations(space({"A": axis, "B": axis}, "A * B == 1024"), 1000)
    assert [drawn["A"] for drawn in sample.configurations] == [2**n for n in range(11)]
    assert sample.is_counted


def test_a_space_too_large_for_a_float_is_drawn_from():
    axes = {f"P{n}": {"min": 1, "max": 10**9} for n in range(36)}
    sample = sample_configurations(space(axes, "P0 < P1"), 5)
    assert [drawn["P0"] < drawn["P1"] for drawn in sample.configurations] == [True] * 5
    assert sample.allowed / math.prod([10**9] * 36) == pytest.approx(0.5, 0.05)
