"""A user's kernel pattern: what it means, and how long it may take."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common import patterns
from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline_tests.support import TILES, catch_up, drop, ingest, timings

ENDLESS = r"(?:a|aa|a\w)+\w(?<!a)_(?P<tile_m>\d+)x(?P<tile_n>\d+)x(?P<tile_k>\d+)$"
HARD_NAME = "a" * 90 + "_1x2x3!"


@pytest.fixture(autouse=True)
def _short_limit(monkeypatch):
    monkeypatch.setattr(patterns, "_LONGEST_MATCH_SECONDS", 0.1)
    patterns._limited.cache_clear()


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (r"(?i)MM_(?P<tile_m>\d{2,3})x(?P<tile_n>\d{,3})(?P<rest>_.+?)?$", "mm_128x64_s2"),
        (r"(?P<op>mm){s}_(?P<n>\d+)", "mm{s}_4"),
        (r"(?P<op>mm){e<=1}", "mx"),
        (r"(?P<op>[[:alpha:]]+)", "a]]"),
        (r"(?P<op>[]{[]+)\{{2}\N{DIGIT ONE}{}", "]{[{{1{}"),
        ("(?x) (?P<a>a)? # a [ or a {\n (?P<b>(?(a)[0-9]|c))", "a1"),
    ],
)
def test_a_pattern_means_what_it_means_to_re(pattern, name):
    actual = match_pattern(pattern, name)
    expected = re.match(pattern, name)
    assert (actual and actual.groupdict()) == (expected and expected.groupdict())


def test_an_endless_pattern_costs_only_its_file(workspace):
    drop(workspace, "a.csv", timings(2, kernels=[HARD_NAME]), kernel_pattern=ENDLESS)
    drop(workspace, "b.csv", timings(2))
    refused, ingested = ingest(workspace)
    assert refused.status == "refused"
    assert f"{ENDLESS} takes too long" in refused.reason
    assert ingested.status == "ingested"


def test_select_stops_it_on_a_new_candidate_in_any_thread(workspace):
    kernels = [f"aab_{m}x{n}x{k}" for m, n, k in TILES]
    drop(workspace, "a.csv", timings(4, kernels=kernels), kernel_pattern=ENDLESS)
    catch_up(workspace)
    problem = {"m": 512, "n": 512, "k": 512}
    selector = Selector.load()
    with ThreadPoolExecutor() as threads, pytest.raises(PipelineError, match="takes too long"):
        threads.submit(selector.best, problem, [HARD_NAME]).result()
    assert selector.best(problem, ["ab_16x16x16"]).kernel == "ab_16x16x16"


@pytest.mark.parametrize(("seconds", "matched"), [(0.09, 56), (0.001, 20_000)])
def test_a_pattern_that_is_a_little_slow_on_every_name_is_stopped_too(
    monkeypatch, seconds, matched
):
    monkeypatch.setattr(patterns.time, "thread_time", count(step=seconds).__next__)
    completed = 0
    with suppress(PipelineError):
        while completed < 20_000 and match_pattern("k", f"k{completed}"):
            completed += 1
    assert completed == matched
