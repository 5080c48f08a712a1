"""How much `autotune` times on a new shape, with made-up timings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import triton

import kernel_pipeline
from kernel_pipeline import Selector, autotune
from kernel_pipeline.runtime.autotune.budget import Distance, configs_to_time
from kernel_pipeline.runtime.constraints import Suspects
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline_tests.runtime.autotune.helpers import (
    drops,
    efficiency,
    forget_winners,
    timings_spent,
)
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS, KEY, count, shapes
from kernel_pipeline_tests.stand_ins.triton_driver import Tensor, made_up_ms
from kernel_pipeline_tests.support import catch_up

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*has no model")
ALL = len(CONFIGS)
SOURCE = {"op_type": "count", "dtype": "fp16", "device": "h100", "family": "autotune"}
SPANNING = [(32, 32), (8192, 8192), *shapes(58, 0)]


def tuner(gpu, configs=CONFIGS, **options):
    return autotune(configs, KEY, **options)(gpu.skip_compiler(triton.jit(count.fn)))


def name_of(config):
    settings = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return custom_name("count", config.kwargs | settings)


def table(shapes, configs=CONFIGS):
    rows = [
        (name_of(config), *shape, made_up_ms(*shape, config.kwargs["BLOCK"], config.num_warps))
        for shape in shapes
        for config in configs
    ]
    return pd.DataFrame(rows, columns=["kernel", *KEY, "latency_ms"])


def drop(workspace, name, rows):
    """Adds the timings of many shapes at once, which is quicker than a drop for each."""
    rows.to_csv(workspace.inbox / f"{name}.csv", index=False)
    sidecar = SOURCE | {"problem_columns": KEY, "measured_at": name}
    (workspace.inbox / f"{name}.csv.source.yaml").write_text(str(sidecar))


def record(problems=100, top_k=(0.995, 0.999, 1, 1), worst=0.9, shortlist=None, **others):
    means = dict(zip(("1", "3", "5", "10"), top_k, strict=True))
    figures = {"problems": problems, "top_k": means, "worst": worst, "shortlist": shortlist}
    return {"figures": figures} | others


def with_figures(selector, **figures):
    file = selector.file
    version = replace(file.version, record=file.version.record | record(**figures))
    return Selector(replace(file, version=version))


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (record(), 1),
        (record(30, (1, 1, 1, 1), worst=1), 1),
        (record(29, (1, 1, 1, 1), worst=1), 10),
        (record(9, (1, 1, 1, 1), worst=1), 100),
        (record(30, (0.985, 0.999, 1, 1)), 2),  # the same figure suffices with more shapes
        (record(300, (0.985, 0.999, 1, 1)), 1),
        (record(100, (0.9, 0.95, 0.99, 1)), 5),
        (record(100, (0.9, 0.95, 0.96, 0.97), shortlist=40), 40),
        (record(100, (0.7, 0.7, 0.7, 0.7), worst=0, shortlist=1), 100),
        (record(partial=True), 100),
        (record(winners_only=True), 100),
        (record(note_ids=["cut_picks"]), 1),
        (record(note_ids=["cut_picks"], family="table"), 100),
        (record(figures=None), 100),
    ],
)
def test_the_count_follows_the_held_out_figures(version, expected):
    family = version.get("family", "autotune")
    assert configs_to_time(version, family, Distance.WITHIN, 100) == expected


def test_more_doubt_never_means_fewer_timings():
    random = np.random.default_rng(0)
    for _ in range(300):
        loss = np.sort(random.uniform(0, 1, 4) ** 6)[::-1]
        scored, shortlist = (int(number) for number in random.integers(1, 200, 2))
        counts = [
            configs_to_time(
                record(problems, 1 - scale * loss, 0.5, shortlist), "autotune", distance, 150
            )
            for problems, scale, distance in [
                (2 * scored, 0.5, Distance.WITHIN),
                (scored, 0.5, Distance.WITHIN),
                (scored, 1, Distance.WITHIN),
                (scored, 1, Distance.OUTSIDE),
                (scored, 1, Distance.FAR),
            ]
        ]
        assert counts == sorted(counts)
        assert 1 <= counts[0] <= counts[-1] == 150


def test_a_model_of_two_shapes_replaces_no_timing_but_on_those_two(gpu, workspace, tmp_path):
    ends = [(32, 32), (65536, 8192)]
    between = [(65536, 64), (60000, 128), (50000, 256), (40000, 1024)]
    timings_spent(gpu, tuner(gpu), ends)
    catch_up(workspace)
    Selector.load().save(file := tmp_path / "count.kpmodel")
    for tuned in (tuner(gpu), tuner(gpu, model=file)):
        forget_winners(workspace)
        for shape in [*ends, *between]:
            assert timings_spent(gpu, tuned, [shape]) == [0 if shape in ends else ALL]
            assert efficiency(gpu.launches[-1]) > 0.985
    catch_up(workspace)
    assert Selector.load().record.problems == 6
    forget_winners(workspace)
    assert timings_spent(gpu, tuner(gpu), between) == [0, 0, 0, 0]
    assert timings_spent(gpu, tuner(gpu, top=3), between) == [3, 3, 3, 3]


def test_tiny_and_huge_shapes_earn_no_trust_between_them_or_far_beyond(gpu, workspace):
    tiny = [(32 + n, 32 + n) for n in range(20)]
    huge = [(60000 + 200 * n, 8000 + n) for n in range(20)]
    selector = kernel_pipeline.train(table(tiny + huge), problem_columns=KEY, **SOURCE)
    assert selector.figures["mean"] > 0.999
    calls = [(61001, 8005), (40, 45), (50000, 256), (40, 20000), (24, 40)]
    within, small, between, far, outside = timings_spent(gpu, tuner(gpu, model=selector), calls)
    assert (within, small, between, far) == (0, 0, ALL, ALL)
    assert outside >= 10


@pytest.mark.slow
def test_a_middling_model_gains_whole_shapes_and_its_shortlists_are_in_no_figure(gpu, workspace):
    drop(workspace, "2020-01-01", table(SPANNING))
    catch_up(workspace)
    middling = with_figures(Selector.load(), top_k=(0.9, 0.95, 0.99, 1))
    new = shapes(12, seed=3)
    spent = timings_spent(gpu, tuner(gpu, model=middling), new)
    assert set(spent) == {5, ALL}
    catch_up(workspace)
    version = Selector.load().record
    assert (version.problems, version.partial) == (len(SPANNING) + len(new), False)
    assert version.figures.problems == len(SPANNING) + spent.count(ALL)
    forget_winners(workspace)
    still_middling = with_figures(Selector.load(), top_k=(0.9, 0.95, 0.99, 1))
    assert set(timings_spent(gpu, tuner(gpu, model=still_middling), new)) == {0}


def test_unmarked_shortlists_and_a_changed_list_do_not_make_the_figure_partial(gpu, workspace):
    drop(workspace, "2020-01-01", table(SPANNING[:40], CONFIGS[1:]))
    drop(workspace, "2020-01-02", table(shapes(5, seed=1), CONFIGS[:8]))
    drop(workspace, "2020-01-03", table(SPANNING[40:45], CONFIGS[:-1]))
    catch_up(workspace)
    version = Selector.load().record
    assert (version.problems, version.figures.problems, version.partial) == (50, 45, False)


def test_an_added_configuration_is_timed_until_enough_shapes_have_it(gpu, workspace):
    added = triton.Config({"BLOCK": 512}, num_warps=2)
    configs = [*CONFIGS, added]
    for tries, is_timed in ((3, True), (12, False)):
        rows = pd.concat([table(SPANNING), table(SPANNING[:tries], [added])])
        selector = with_figures(kernel_pipeline.train(rows, problem_columns=KEY, **SOURCE))
        tuned = tuner(gpu, configs, model=selector)
        assert timings_spent(gpu, tuned, SPANNING[:1]) == [0]
        timings_spent(gpu, tuned, [(500, 500)])
        assert (added in getattr(tuned, "configs_timings", ())) == is_timed
        if is_timed:
            forget_winners(workspace)


@pytest.fixture(scope="module")
def of_one_mode():
    rows = table(SPANNING[:12]).assign(mode="silu", flag=0)
    with pytest.warns(UserWarning, match="too little data"):
        return kernel_pipeline.train(rows, problem_columns=[*KEY, "mode", "flag"], **SOURCE)


def with_modes(gpu, configs=CONFIGS, **options):
    def count(out, rows, cols, mode, flag, BLOCK):
        return

    kernel = gpu.skip_compiler(triton.jit(count))
    return autotune(configs, [*KEY, "mode", "flag"], **options)(kernel)


def test_another_computation_is_timed_in_full_and_saved_with_no_warning(
    gpu, workspace, of_one_mode
):
    tuned = with_modes(gpu, model=with_figures(of_one_mode))
    calls = [(*SPANNING[2], *rest) for rest in (("silu", 0), ("gelu", 0), ("silu", 1), (None, 0))]
    assert timings_spent(gpu, tuned, calls) == [0, ALL, ALL, ALL]
    assert sum(len(pd.read_csv(path)) for path in drops(workspace)) == 3 * ALL


@pytest.mark.parametrize("call", [(500, 500, "silu"), (10**6, 500, "silu"), (500, 500, "gelu")])
def test_a_configuration_that_gave_wrong_results_runs_only_if_no_other_does(gpu, of_one_mode, call):
    wrong = Suspects({name_of(config): [] for config in CONFIGS[2:]})
    file = with_figures(of_one_mode).file
    selector = Selector(replace(file, model=replace(file.model, suspects=wrong)))
    with_modes(gpu, model=selector, top=5, cache_results=True)[(1,)](Tensor(), *call, 0)
    launched = {(entry["BLOCK"], entry["num_warps"]) for entry in gpu.launches}
    assert launched == {(64, 1), (64, 2)}

    def refuse_the_right_ones(arguments):
        if arguments["BLOCK"] == 64:
            raise triton.OutOfResources(2, 1, "shared memory")

    configs = [
        triton.Config(entry.kwargs, entry.num_warps, pre_hook=refuse_the_right_ones)
        for entry in CONFIGS
    ]
    tuned = with_modes(gpu, configs, model=selector)
    with pytest.warns(UserWarning, match="launches a barred configuration"):
        tuned[(1,)](Tensor(), *call, 0)
    assert tuned.best_config.kwargs["BLOCK"] > 64


def test_a_value_that_few_shapes_had_is_not_covered_by_the_figure(gpu, workspace):
    rows = table(SPANNING).assign(mode="silu", flag=64)
    rows.loc[: ALL - 1, "mode"] = "gelu"
    rows.loc[30 * ALL :, "flag"] = 128
    selector = kernel_pipeline.train(rows, problem_columns=[*KEY, "mode", "flag"], **SOURCE)
    tuned = with_modes(gpu, model=with_figures(selector))
    calls = [(500, 500, *rest) for rest in (("silu", 128), ("gelu", 64), ("silu", 96))]
    usual, rare_text, new_number = timings_spent(gpu, tuned, calls)
    assert (usual, rare_text) == (0, ALL)
    assert new_number >= 10
    assert timings_spent(gpu, tuned, [(*SPANNING[0], "gelu", 64)]) == [0]


def test_odd_keys_neither_stop_the_pipeline_nor_mislead_the_model(gpu, workspace):
    def count(k, M, N, K, cap, rows, cols, BLOCK):
        return

    def spent(*keys):
        tuned = autotune(CONFIGS, ["M", "N", "K", "cap"])(gpu.skip_compiler(triton.jit(count)))
        return timings_spent(gpu, tuned, [(m, 64, 64, cap, m, 64) for m, cap in keys])

    spent((0, 1.0), (99, np.inf), *((64 * n, 30.0) for n in range(1, 9)))
    catch_up(workspace)
    assert Selector.load().record.problems == 9
    forget_winners(workspace)
    assert spent((99, np.inf), (200, 30.0), (0, 1.0)) == [0, ALL, ALL]


def test_sizes_outside_the_key_are_learned_beside_older_timings_of_the_key_alone(gpu, workspace):
    def tuned():
        return autotune(CONFIGS, ["rows"])(gpu.skip_compiler(triton.jit(count.fn)))

    old = table([(rows, 64) for rows in (64, 128, 256)]).drop(columns="cols")
    old.to_csv(workspace.inbox / "old.csv", index=False)
    sidecar = SOURCE | {"problem_columns": ["rows"], "measured_at": "2020-01-01"}
    (workspace.inbox / "old.csv.source.yaml").write_text(str(sidecar))
    catch_up(workspace)
    assert timings_spent(gpu, tuned(), [(64, 64)]) == [0]

    timings_spent(gpu, tuned(), SPANNING)
    catch_up(workspace)
    forget_winners(workspace)
    selector = Selector.load()
    assert set(selector.features.problem_columns) == set(KEY)
    assert selector.record.problems > len({rows for rows, _ in SPANNING})
    for cols in (60, 6000):
        assert timings_spent(gpu, tuned(), [(700, cols)]) == [0]
        assert efficiency(gpu.launches[-1]) > 0.95


def test_arguments_whose_names_differ_in_case_alone_are_two_fields(gpu, workspace):
    def count(out, N, n, rows, cols, BLOCK):
        return

    def spent():
        tuned = autotune(CONFIGS, ["N"])(gpu.skip_compiler(triton.jit(count)))
        return timings_spent(gpu, tuned, [(size, 3 * size, 64, 64) for size in (64, 128)])

    assert spent() == [ALL, ALL]
    catch_up(workspace)
    forget_winners(workspace)
    assert spent() == [0, 0]
