"""Verdicts on made-up devices: a clock is all that stands in."""

from itertools import count

import numpy as np
import pytest

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.comparison import PickComparison, PickTrial, confirmed_drift
from kernel_pipeline.measure.device_worker import time_in_turns
from kernel_pipeline.measure.messages import Failure, ProblemSpec, RepeatLimits
from kernel_pipeline.measure.runner import Kernel, Measurement, Runner, shuffled_turns
from kernel_pipeline.pipeline.validation.validate import compare

SETTINGS = Settings().validation


class Device(Runner):
    def __init__(self, speeds, warming=0.0, noise=0.0):
        self.speeds = speeds
        self.warming = warming
        self.noise = noise
        self.launches = count()
        self.random = np.random.default_rng(1)

    def clock(self, calls):
        return [
            call()
            * (1 + np.exp(-self.warming * next(self.launches)))
            / 2
            * self.random.lognormal(0, self.noise)
            for call in calls
        ]

    def measure(self, problem, kernels, timing):
        names = [kernel.name for kernel in kernels]
        working = [name for name in names if not isinstance(self.speeds[name], Failure)]
        calls = [lambda name=name: self.speeds[name] for name in working]
        samples = iter(
            time_in_turns(self.clock, calls, RepeatLimits(**timing.model_dump())) if calls else []
        )
        return [
            Measurement(next(samples))
            if name in working
            else Measurement(failure=self.speeds[name])
            for name in names
        ]


def comparisons_of(matches, recorded=None):
    problems = [{"m": 64 * (i + 1), "n": 64, "k": 64} for i in range(len(matches))]
    return [
        PickComparison(
            PickTrial(
                p,
                pick and Kernel.named(pick),
                None,
                [*map(Kernel.named, candidates)],
                recorded or {},
            ),
            ProblemSpec("gemm", "fp16", "rcr", p),
        )
        for p, (pick, candidates) in zip(problems, matches, strict=True)
    ]


def verdict_on(device, *matches):
    return compare([device], comparisons_of(matches), SETTINGS, Observer())


def drift(device, recorded):
    comparisons = comparisons_of([("a", "a")] * 6, {Kernel.named("a"): recorded})
    verdict = compare([device], comparisons, SETTINGS, Observer())
    return confirmed_drift([device], comparisons, verdict.noise_floor, SETTINGS)


@pytest.mark.parametrize("match", [("a", "b"), ("b", "a")])
def test_equal_kernels_tie_on_a_device_that_speeds_up(match):
    device = Device({"a": 1.0, "b": 1.0}, warming=0.01)
    verdict = verdict_on(device, match)
    assert device.clock([lambda: 1.0])[0] < 0.7
    assert verdict.efficiency_mean > 0.99
    assert verdict.results[0].pick.latency_ms == pytest.approx(
        verdict.results[0].oracle.latency_ms, rel=0.01
    )


@pytest.mark.parametrize(
    ("slower", "grade", "status"),
    [(1.03, "excellent", "passed"), (1.08, "good", "passed"), (1.2, "failed", "failed")],
)
def test_grades(slower, grade, status):
    verdict = verdict_on(Device({"a": 1.0, "b": slower}, noise=0.002), *[("b", "a")] * 100)
    assert verdict.grade == grade
    assert verdict.status == status
    assert not verdict.unclear
    assert verdict.interval[0] <= 1 / slower <= verdict.interval[1]
    assert 0 < verdict.noise_floor < 0.005


def test_a_close_call_gets_more_repeats_and_says_so_if_it_stays_close():
    clear, close = (
        verdict_on(Device({"a": 1.0, "b": b}, noise=0.03), ("b", "a")) for b in (1.5, 1 / 0.9)
    )
    assert close.results[0].repeats > 3 * clear.results[0].repeats
    assert not clear.results[0].unclear
    assert close.results[0].unclear


def test_a_failed_pick_counts_0_and_a_failed_oracle_is_set_apart():
    device = Device(
        {"a": 1.0, "x": Failure("crash", "SIGSEGV"), "y": Failure("wrong result", "3 differ")}
    )
    verdict = verdict_on(device, ("a", "a"), ("x", "a"), ("y", "y"), ("a", "x"), (None, "a"))
    assert verdict.problems == 4
    assert verdict.efficiency_mean == 0.25
    assert verdict.failed_picks == {"crash": 1, "wrong result": 1, "unsupported": 1}
    assert "its oracle failed (crash" in verdict.results[3].left_out


@pytest.mark.parametrize("kind", ["wrong result", "crash", "timeout", "launch"])
def test_one_such_pick_in_a_hundred_fails_the_validation(kind):
    verdict = verdict_on(
        Device({"a": 1.0, "x": Failure(kind, "…")}), ("x", "a"), *[("a", "a")] * 99
    )
    assert verdict.efficiency_mean == 0.99
    assert verdict.status == verdict.grade == "failed"
    assert kind in verdict.reason


def test_one_graded_problem_of_twenty_is_no_verdict():
    verdict = verdict_on(
        Device({"a": 1.0, "x": Failure("build", "…")}), ("a", "a"), *[("a", "x")] * 19
    )
    assert verdict.status == "not_run"
    assert "only 1 of 20" in verdict.reason


def test_the_interval_covers_the_choice_of_problems():
    verdict = verdict_on(Device({"a": 1.0, "b": 2.0}), *[("b", "a")] * 3, *[("a", "a")] * 17)
    assert verdict.interval[0] < 0.85
    assert verdict.interval[1] > 0.97
    assert verdict.unclear


def test_nothing_that_builds_is_no_verdict():
    assert (
        verdict_on(Device({"a": Failure("build", "no compiler")}), ("a", "a")).status == "not_run"
    )


def test_a_fresh_problem_finds_its_oracle_among_all_kernels():
    speeds = dict(zip("abcdefg", (3, 2.5, 1.0, 2, 1.25, 4, 5), strict=True))
    (result,) = verdict_on(Device(speeds), ("e", "abcdefg")).results
    assert result.oracle.kernel == "c"
    assert result.efficiency == 0.8


class BusyDevice(Runner):
    """Times like a command: in few rounds, with spikes, and bursts that outlast launches."""

    def __init__(self, speeds, seed):
        self.speeds = speeds
        self.random = np.random.default_rng(seed)
        self.in_burst = False

    def measure(self, problem, kernels, timing):
        samples = [[] for _ in kernels]
        for turn in shuffled_turns(len(kernels), timing):
            self.in_burst ^= self.random.random() < (0.2 if self.in_burst else 0.1)
            spike = 4 if self.random.random() < 0.1 else 1
            noise = self.random.lognormal(0, 0.03) * spike * (2 if self.in_burst else 1)
            samples[turn].append(self.speeds[kernels[turn].name] * noise)
        return [Measurement(sample) for sample in samples]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("pick_ms", "status"), [(1.04, "passed"), (1.2, "failed")])
def test_a_busy_machine_neither_fails_a_good_pick_nor_passes_a_poor_one(seed, pick_ms, status):
    speeds = {f"rival{n}": 1.0 for n in range(40)} | {"pick": pick_ms}
    verdict = verdict_on(BusyDevice(speeds, seed), *[("pick", list(speeds))] * 20)
    assert verdict.status == status
    assert verdict.efficiency_mean == pytest.approx(1 / pick_ms, abs=0.03)


@pytest.mark.parametrize(
    ("now", "then", "stale"), [(1, 1.01, False), (1, 1.3, True), (0.005, 0.006, False)]
)
def test_drift_from_the_recorded_timings(monkeypatch, now, then, stale):
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert drift(Device({"a": now}), then).stale == stale


def test_a_slow_spell_of_the_machine_is_no_drift(monkeypatch):
    device = Device({"a": 1.4})
    waited = []

    def wait(seconds):
        waited.append(seconds)
        if sum(waited) > 5:
            device.speeds["a"] = 1.0

    monkeypatch.setattr("time.sleep", wait)
    assert not drift(device, 1.0).stale
    assert sum(waited) > 5
