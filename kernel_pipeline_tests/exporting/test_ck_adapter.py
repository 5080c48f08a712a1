"""The header, wired into the stand-ins for CK's two dispatchers. One program runs every case."""

import json
import subprocess
from collections import defaultdict

import pandas as pd
import pytest

from kernel_pipeline.libraries.ck.header import spellings
from kernel_pipeline.runtime.names.ck.tile import dispatcher_name, registered_names
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.stand_ins import CK_HEADER
from kernel_pipeline_tests.support import call, catch_up, configure, drop
from kernel_pipeline_tests.timings.samples import FORMATS, NAMES, TABLE

BODY = "bf16_rcr_mem_default_intrawave_True_True_True_False_64x64x64_2x2x1_32x32x16"
RENAMED = {
    NAMES[1]: NAMES[0] + "_streamk_tree",
    NAMES[3]: NAMES[3].replace("False_False_False", "True_True_True", 1) + "_vec4_4_8",
}
GEMMS = [RENAMED.get(name, name) for name in NAMES]
CONV = "grouped_conv_bwd_data_bf16_ndhwgc_3d_mem_cshuffle_interwave_{}_2x2x1_{}_gm2_dsb"
CONVS = [
    CONV.format(tile, "16x16x16" if tile == "32x64x64" else "32x32x16")
    for tile in ("32x32x32", "32x32x64", "32x64x32", "32x64x64", "32x128x32", "32x128x64")
]
PROGRAM = """
using namespace ck_tile::dispatcher;
void say(Text what, Text first, Text second = "") { std::cout << what << ' ' << first << ' ' << second << '\\n'; }

void run(Text what, const Dispatcher& dispatcher) {
    for (long m : {64, 512, 4096}) for (long n : {128, 1024, 4096}) for (long k : {128, 2048}) {
        say(what, gemm::select(m, n, k), dispatcher.select_kernel({m, n, k, 1})->get_name());
    }
}

void try_gemm(Text how, Registration registration) {
    Registry registry(registration);
    registry.register_kernel("gemm_bf16_rcr_compv1_default_intrawave_True_True_True_False_1x1x1_1x1x1_1x1x1");
    for (Text name : gemms) registry.register_kernel(name);
    Dispatcher dispatcher{&registry};
    dispatcher.set_heuristic(gemm::heuristic_for(std::as_const(registry)));
    run(how + "/heuristic_for", dispatcher);
}

void try_missing() {
    auto registry = std::make_shared<Registry>(Registration::Generated);
    for (std::size_t place = 2; place < gemms.size(); ++place) registry->register_kernel(gemms[place]);
    const auto heuristic = gemm::heuristic_for(registry);
    registry.reset();
    for (Text name : heuristic.missing()) say("missing", name);
    for (Text id : heuristic(Problem{512, 512, 512, 1})) say("offered", id);
}

void try_conv() {
    GroupedConvRegistry registry;
    for (Text name : convs) registry.kernels.push_back({name});
    registry.kernels.push_back({convs[0] + "_2stage"});
    const auto heuristic = conv::heuristic_for(registry);
    GroupedConvDispatcher dispatcher{&registry};
    dispatcher.set_heuristic(heuristic);
    dispatcher.set_strategy(GroupedConvDispatcher::SelectionStrategy::Heuristic);
    for (long n : {1, 64}) for (long c : {128, 4096}) for (long k : {128, 4096}) {
        conv::Problem p;
        p.N = n, p.C = c, p.K = k, p.Di = 2, p.Hi = 4, p.Wi = 8, p.Y = 1, p.X = 1;
        const GroupedConvProblem ck_problem{n, c, k, 1, {2, 4, 8}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
        for (const char* name : conv::ranked(p)) say("conv/ranked", name);
        for (Text name : heuristic(ck_problem)) say("conv/offered", name);
        say("conv/ran", heuristic(ck_problem)[0], dispatcher.select_kernel(ck_problem)->name());
    }
    for (Text name : heuristic.missing()) say("conv/missing", name);
    for (Text name : heuristic.ambiguous()) say("conv/ambiguous", name);
}

int main() {
    try_gemm("every_field", Registration::EveryField);
    try_gemm("generated", Registration::Generated);
    try_gemm("by_name", Registration::ByName);
    try_missing();
    try_conv();
}
"""


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """The rest of each line that the program prints, by its first word."""
    folder = tmp_path_factory.mktemp("adapter")
    workspace = configure(Workspace.open(folder / "workspace"))
    drop(workspace, "gemm.csv", TABLE.replace({"kernel": RENAMED}))
    (workspace.inbox / "mi300x" / "conv.csv").write_text(FORMATS["conv bwd_data 3-D"][0])
    catch_up(workspace)
    source = f'#include "{CK_HEADER}"\n'
    registered = {"gemm": [name.replace("_universal", "") for name in GEMMS], "conv": CONVS[:5]}
    for op, names in registered.items():
        model = "gemm_universal" if op == "gemm" else "grouped_conv"
        flags = ["--model", model, "--namespace", op, "--workspace", workspace.root, "--force"]
        assert call("export", "--format", "cpp", "--output", folder / f"{op}.hpp", *flags).code == 0
        source += f'#include "{op}.hpp"\n'
        source += f"const std::vector<std::string> {op}s = {{{json.dumps(names)[1:-1]}}};\n"
    (folder / "main.cpp").write_text(source + PROGRAM)
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["c++", *flags, "main.cpp", "-o", "main"], cwd=folder, check=True)
    lines = defaultdict(list)
    for line in subprocess.check_output([folder / "main"], text=True).splitlines():
        what, *rest = line.split()
        lines[what].append(rest if len(rest) > 1 else rest[0])
    return lines


def share_that_ran(pairs):
    table = pd.DataFrame(pairs, columns=["picked", "ran"])
    assert table["picked"].nunique() > 1
    return (table["picked"].str.replace("_universal", "") == table["ran"]).mean()


@pytest.mark.parametrize("registration", ["every_field", "generated", "by_name"])
def test_with_heuristic_for_the_dispatcher_runs_every_pick(printed, registration):
    assert share_that_ran(printed[f"{registration}/heuristic_for"]) == 1


def test_a_stream_k_budget_is_never_taken_for_the_registered_kernel():
    name = f"gemm_{BODY}_streamk"
    assert spellings(GEMM, [name, f"{name}|budget_pct=50"]) == [
        (0, name),
        (1, f"{name}|budget_pct=50"),
    ]


def test_missing_kernels_are_named_and_the_rest_offered_after_the_registry_is_gone(printed):
    assert sorted(printed["missing"]) == sorted(GEMMS[:2])
    names = printed["offered"][::2]
    keys = printed["offered"][1::2]
    assert sorted(names) == sorted(name.replace("_universal", "") for name in GEMMS[2:])
    assert keys == [name[5:].replace("False_False_False", "True_True_True", 1) for name in names]


def test_a_convolution_is_found_under_the_name_of_its_generated_header(printed):
    (missing,) = printed["conv/missing"]
    assert "32x128x64" in missing
    ranked = [name.split("_")[6] for name in printed["conv/ranked"] if name != missing]
    assert [name.split("_")[10] for name in printed["conv/offered"]] == ranked
    assert {first == ran for first, ran in printed["conv/ran"]} == {True}
    assert [name.split("_")[6] for name in printed["conv/ambiguous"]] == ["32x32x32"]


@pytest.mark.parametrize(
    ("name", "in_dispatcher"),
    [
        (f"benchmark_gemm_universal_{BODY}", f"gemm_{BODY}"),
        (f"gemm_{BODY}_vec2_2_8", f"gemm_{BODY}_vec2_2_8"),
        (f"gemm_{BODY}_streamk_linear", f"gemm_{BODY}_streamk_linear"),
        (f"gemm_{BODY.lower()}", f"gemm_{BODY}"),
        (f"batched_gemm_{BODY.replace('_False', '')}", f"gemm_{BODY}_batched"),
        (f"gemm_preshuffle_{BODY}", f"gemm_{BODY}_preshuffle"),
        (f"gemm_{BODY}_multid_MultiDAdd_d2", f"gemm_{BODY}_multid_MultiDAdd_d2"),
    ],
)
def test_a_gemms_name_in_the_dispatcher(name, in_dispatcher):
    assert dispatcher_name(name) == in_dispatcher


def test_a_convolutions_options_are_spelt_as_in_its_header():
    assert registered_names("grouped_conv_forward_fp16_2d_16x64x64_mem_intrawave_dsb_si") == [
        "grouped_conv_fwd_fp16_nhwgc_2d_mem_cshuffle_intrawave_16x64x64_1x4x1_16x16x16_dsb_large_tensor"
    ]
