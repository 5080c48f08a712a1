"""CK's classic instances and MIOpen's solvers are proposed only where they can run."""

import shutil
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.exporting.cpp.distillation import distill
from kernel_pipeline.exporting.cpp.header import header_picks, header_text
from kernel_pipeline.pipeline.tables import read_file
from kernel_pipeline.runtime.constraints import known_rules
from kernel_pipeline.runtime.errors import NothingFits
from kernel_pipeline.runtime.model_file import ModelFile, VersionInfo
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import REQUIREMENTS
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.merge import merge
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.student import fit_student

PLAIN = "DeviceGemm_Xdl_CShuffle<{}, 256, 128, 64, 32, 8, 8, 32, 32, 2, 1, {}, 1, 1>"
SPLIT = "GemmXdlSplitKCShuffle_{}_RRR_B256_Vec8x4x2_128x64x4x8|KBatch=4"
FORWARD = "DeviceGroupedConvFwdMultipleABD_Xdl_CShuffle<64, 64, 64, 32, {}, 32, 32, 2, 2, {}>"
WEIGHT = (
    "DeviceGroupedConvBwdWeight_Xdl_CShuffle<64, 64, 64, 4, Default, 8, 2, 2, 8, 4, 2, 4, 1, 1, 2>"
)
DATA = (
    "DeviceGroupedConvBwdDataMultipleD_Xdl_CShuffle_v1"
    "<64, 64, 64, 32, 8, 8, Default, 32, 32, 2, 2, 8, 4, 1, 1>"
)
XDLOPS = "ConvHipImplicitGemmForwardV4R4Xdlops"


def universal(padding, layout="RCR", vectors="8x8", pipeline="v1", tile=128):
    return (
        f"DeviceGemmXdlUniversal<{padding}, {layout}> BlkSize: 256, BlkTile: {tile}x{tile}x64,"
        f" WaveTile: 32x32, WaveMap: 2x2, VmemReadVec: {vectors}, BlkGemmPipelineScheduler:"
        f" Intrawave, BlkGemmPipelineVersion: {pipeline}, BlkGemmPipelinePrefetchStages: 2"
    )


def broken_rules(name, problem, **key):
    key = ModelKey(dtype="fp16", device="mi300x", family="mine", **key)
    device = Catalog.load(Settings()).named("mi300x").properties("fp16")
    needs = {n: v for library in REQUIREMENTS for n, v in library.columns([name], {}, key).items()}
    fields = {field: np.array([value], float) for field, value in problem.items()}
    return {rule.id for rule, mask in known_rules(key, device, fields, needs).items() if mask.any()}


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        (universal("Default"), (1001, 1000, 1024), ""),
        (universal("Default"), (1024, 1024, 1000), "pad_k"),
        (universal("Default", "RRR"), (1001, 1000, 1024), "pad_n"),
        (universal("KPadding", "CCR"), (1000, 1000, 1000), "pad_m"),
        (universal("MNKPadding", "CRR"), (1001, 1000, 1007), "vector_a"),
        (universal("MNKPadding"), (1001, 1000, 1007), "vector_a vector_b"),
        (universal("MNKPadding", vectors="2x2"), (1001, 1004, 1002), "assumed_c_8"),
        (universal("MNKPadding", vectors="1x1"), (1001, 1003, 1007), ""),
        (universal("Default") + "|KBatch=4", (128, 128, 640), "split_k"),
        (universal("KPadding") + "|KBatch=4", (128, 128, 648), ""),
        (universal("KPadding") + "|KBatch=38", (128, 128, 512), "empty_split"),
        (universal("Default", pipeline="v3"), (128, 128, 128), "k_steps"),
        (universal("Default", pipeline="v3"), (128, 128, 192), ""),
        (PLAIN.format("Default", "8, 8"), (1001, 1000, 1024), "pad_m pad_n"),
        (PLAIN.format("MNKPadding", "8, 2"), (1001, 1000, 1002), "vector_a"),
        (PLAIN.format("Default", "8, 8") + " PipelineVersion: v2", (128, 64, 96), "k_steps"),
        (SPLIT.format("MNPadding"), (1001, 1002, 1056), "split_k vector_b"),
        (SPLIT.format("MNKPadding"), (1001, 1004, 1000), ""),
        ("DeviceGemmXdl<256, 128, 64, 4, 8, 32, 32, 2, 1, 8, 8, 8, 8>", (128, 64, 48), "pad_k"),
        ("DeviceGemmMultipleD_Dl<256, 128, 128, 16, 2, 4, 4, 1>", (128, 128, 48), "pad_k"),
        ("DeviceGemmOfTomorrow<Default>", (1001, 1003, 1007), ""),
    ],
)
def test_a_gemm_instance_needs_what_its_template_tests(name, sizes, expected):
    broken = broken_rules(name, dict(zip("mnk", sizes, strict=True)), op_type="gemm", layout="rcr")
    assert broken == {f"ck_{rule}" for rule in expected.split()}


@pytest.mark.parametrize(
    ("name", "variant", "changes", "expected"),
    [
        (FORWARD.format("Default", "8, 8, 4, 1, 1, 1"), "forward", {"K": 36}, ""),
        (FORWARD.format("Default", "8, 4, 8, 1, 1, 1"), "forward", {"G": 8}, "a c"),
        (FORWARD.format("OddC", "1, 1, 8, 1, 1, 1"), "forward", {"C": 3}, ""),
        (FORWARD.format("Filter1x1Pad0", "8, 8, 8, 1, 1, 1"), "forward", {"X": 3}, "ck_filter"),
        (FORWARD.format("Filter1x1Pad0", "8, 8, 8, 1, 1, 1"), "forward", {"stride_w": 2}, ""),
        (FORWARD.format("Default", "4, 1, 1, 1, 1, 8"), "forward", {"G": 32}, ""),
        (FORWARD.format("Default", "4, 1, 1, 1, 1, 8"), "forward", {"G": 8}, "ck_merged_groups"),
        (WEIGHT, "bwd_weight", {"C": 6, "K": 12}, "a"),
        (DATA, "bwd_data", {"C": 12}, "ck_assumed_c_8"),
        ("GemmFwd1x1_0_1", "forward", {}, ""),
        ("GemmFwd1x1_0_1", "forward", {"pad_w": 1}, "miopen_plain_gemm"),
        ("GemmFwdRest", "forward", {}, "miopen_no_plain_gemm"),
        ("ConvBinWinogradRxSf3x2", "forward", {"dilation_h": 2}, "miopen_winograd"),
        (XDLOPS, "forward", {"Hi": 7, "Wi": 7}, "miopen_xdlops_grid"),
        (XDLOPS + "_Padded_Gemm", "forward", {"Hi": 7, "Wi": 7}, ""),
        (XDLOPS + "_Padded_Gemm", "forward", {}, "miopen_ragged"),
    ],
)
def test_a_convolution_kernel_needs_what_its_library_tests(name, variant, changes, expected):
    problem = {"N": 2, "C": 32, "K": 32, "Hi": 8, "Wi": 8, "Y": 1, "X": 1} | changes
    broken = broken_rules(name, problem, op_type="grouped_conv", variant=variant)
    assert broken == {f"ck_vector_{rule}" if len(rule) == 1 else rule for rule in expected.split()}


def fitted(path, **source):
    table = read_file(path, Sidecar(**source), Settings(), lambda _: None)
    ((key, part),) = table.by_key()
    data = merge(key, Catalog.load(Settings()).named(key.device), [part])
    settings = Settings().training.model_copy(update={"network_steps": 200, "trees": 20})
    model = Trainer(data, settings).fit()["model"]
    return Selector(ModelFile(model, VersionInfo(str(key), 1, 1, None, {}))), data


def ck_selector(folder, more=()):
    """Trains on aligned sizes, where the unpadded instance is the fastest."""
    costs = {
        universal("Default"): 1,
        universal("MNKPadding"): 1.5,
        universal("MNKPadding", vectors="2x2"): 3,
    }
    sizes = [*product((512, 2048), (512, 1024, 4096), (512, 2048)), *more]
    rows = [
        (name, m, n, k, cost * (0.01 + m * n * k / 1e11))
        for m, n, k in sizes
        for name, cost in costs.items()
    ]
    path = folder / "timings.csv"
    pd.DataFrame(rows, columns=["kernel", "m", "n", "k", "latency_ms"]).to_csv(path, index=False)
    return fitted(path, device="mi300x", dtype="fp16", family="mine", op_type="my_product")


ODD = [{"m": 1001, "n": 1000, "k": k} for k in (1024, 1000, 1002, 1007)]
ODD_PICKS = [universal("Default"), universal("MNKPadding"), universal("MNKPadding", vectors="2x2")]


def test_odd_sizes_get_a_padded_instance_or_none_under_any_family(tmp_path):
    selector, _ = ck_selector(tmp_path)
    selector.save(tmp_path / "model.kpmodel")
    selector = Selector.from_file(tmp_path / "model.kpmodel")
    assert [selector.best(problem).kernel for problem in ODD[:3]] == ODD_PICKS
    with pytest.raises(NothingFits, match="vector width"):
        selector.best(ODD[3])
    never_timed = [universal("Default", tile=64), universal("KPadding", tile=64)]
    assert [pick.kernel for pick in selector.rank(ODD[1], never_timed)] == never_timed[1:]
    # Only the names are stored, so a model from before a rule obeys it too.
    assert not any(name.startswith("ck_") for name in selector.features.kernel_columns)


def test_a_timing_waives_an_assumed_width_no_further_than_it_shows(tmp_path):
    selector, _ = ck_selector(tmp_path, more=[(512, 1004, 512)])
    assert selector.rank({"m": 512, "n": 2004, "k": 512})
    assert not selector.rank({"m": 512, "n": 2002, "k": 512})


def picks_of_header(selector, data, problems, folder):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    student = distill(
        selector, selector.read_problems(data.problems), selector.choose(None), fit_student
    )
    version = SimpleNamespace(key=selector.key, number=1)
    (folder / "selector.hpp").write_text(header_text(student, version, "picks", ""))
    fields = selector.read_problems(problems)
    return header_picks(folder / "selector.hpp", fields, selector.features.op)[0]


def test_the_header_obeys_the_same_rules(tmp_path):
    assert picks_of_header(*ck_selector(tmp_path), ODD, tmp_path) == [*ODD_PICKS, ""]


def convolutions(seed, count):
    random = np.random.default_rng(seed)
    sizes = {"N": random.integers(1, 65, count), "Hi": random.integers(4, 40, count)}
    sizes |= {name: 16 * random.integers(1, 20, count) for name in "CK"}
    taps = random.choice([1, 3], count)
    return (
        pd.DataFrame(sizes)
        .assign(Wi=sizes["Hi"], Y=taps, X=taps, pad_h=taps // 2)
        .assign(pad_w=taps // 2)
    )


def applying(p):
    """Returns the relative time of each solver that applies. No rule knows the first one's test."""
    times = {"ConvChoosy": 1} if p.N * p.Hi * p.Wi % 32 == 0 else {}
    return times | ({"GemmFwd1x1_0_1": 2} if p.Y == 1 else {}) | {"ConvDirectNaiveConvFwd": 9}


def test_a_solver_is_picked_only_where_it_divides_the_problem(tmp_path):
    path = tmp_path / "gfx90a68.HIP.fdb.txt"
    lines = (
        f"{p.C}-{p.Hi}-{p.Wi}-{p.Y}x{p.X}-{p.K}-{p.Hi}-{p.Wi}-{p.N}-{p.pad_h}x{p.pad_w}-1x1-1x1-0"
        "-NCHW-FP16-F="
        + ";".join(
            f"{name}:{cost * (0.01 + p.N * p.C * p.K * (p.Hi * p.Y) ** 2 / 1e10)},0,algorithm"
            for name, cost in applying(p).items()
        )
        for p in convolutions(0, 200).itertuples()
    )
    path.write_text("\n".join(lines))
    selector, data = fitted(path)
    selector.save(tmp_path / "model.kpmodel")
    unseen = convolutions(1, 200)
    loaded = Selector.from_file(tmp_path / "model.kpmodel")
    picks = loaded.rank_many(unseen)["kernel"].tolist()
    times = [(applying(p), pick) for p, pick in zip(unseen.itertuples(), picks, strict=True)]
    assert all(pick in by_solver for by_solver, pick in times)
    assert np.mean([min(by_solver.values()) / by_solver[pick] for by_solver, pick in times]) > 0.95
    assert loaded.best(unseen.iloc[0].to_dict()).kernel == picks[0]
    in_header = picks_of_header(selector, data, unseen, tmp_path)
    assert "GemmFwd1x1_0_1" not in np.array(in_header)[unseen["Y"] == 3]
