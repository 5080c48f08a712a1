"""The header, compiled and run."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.exporting.cpp.header import string_literal
from kernel_pipeline.libraries import FORMATS as EXPORT_FORMATS
from kernel_pipeline.pipeline.export import Exporter, FormatOptions
from kernel_pipeline.runtime.columns import take
from kernel_pipeline_tests.stand_ins import CK_HEADER
from kernel_pipeline_tests.support import (
    TILES,
    call,
    catch_up,
    ck_gemm,
    drop,
    slow_but_the_first,
    timings,
    two_stages,
)
from kernel_pipeline_tests.timings.samples import FORMATS

CK_NAMES = [ck_gemm(f"{m}x{n}x{k}", padded=k == 32) for m, n, k in TILES]


def compiled(folder, body, stdin="", *, as_in_a_library=False):
    """Runs a program. In a library, the header follows CK's, and two translation units have it."""
    first = f'"{CK_HEADER}"' if as_in_a_library else "<iostream>"
    (folder / "main.cpp").write_text(
        f'#include {first}\n#include "s.hpp"\n#include "s.hpp"\nint main() {{ {body} }}'
    )
    (folder / "other.cpp").write_text('#include "s.hpp"\n')
    build = ["-O2", "main.cpp", "other.cpp"] if as_in_a_library else ["-O0", "main.cpp"]
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["c++", *flags, *build, "-o", "main"], cwd=folder, check=True)
    return subprocess.run(
        [folder / "main"], input=stdin.encode(), capture_output=True, check=True
    ).stdout.decode()


def with_failures():
    table = timings()
    return table.assign(
        is_valid=~(table["kernel"].str.contains("_128x") & (table["k"] < 700))
    ).to_csv(index=False)


CASES = {
    "learned failures": with_failures(),
    "CK's rules": timings(kernels=CK_NAMES).query("n % 128 == 0").to_csv(index=False),
    "stages by name": two_stages().to_csv(index=False),
    "stages by number": two_stages((1, 2)).to_csv(index=False),
    "strided backward conv": FORMATS["rocMLIR conv"][0].replace("fwd", "bwd"),
    **{name: FORMATS[name][0] for name in ("conv bwd_data 3-D", "FMHA", "find-db")},
}


@pytest.mark.parametrize("case", slow_but_the_first(CASES))
@pytest.mark.usefixtures("good_models")
def test_the_header_picks_as_python_does_on_10000_problems(workspace, tmp_path, case):
    (workspace.inbox / "mi300x").mkdir()
    (workspace.inbox / "mi300x" / "a").write_text(CASES[case])
    catch_up(workspace)
    selector = Selector.load()
    random = np.random.default_rng(0)
    # So little data may serve a fixed ranking, which would test nothing.
    learned = replace(selector.model, predictor=selector.model.predictor.for_times())
    selector = Selector(replace(selector.file, model=learned))
    exporter = Exporter(workspace, selector, selector.choose(None), FormatOptions("my::ns"))
    (tmp_path / "s.hpp").write_text(exporter.export(EXPORT_FORMATS["cpp"]).content)
    known = workspace.model(selector.key).out_of_fold(selector.record).problems
    problems = known.sample(10_000, replace=True, random_state=0).reset_index(drop=True)
    free = [
        name for name in known if name in selector.features.op.fields and known[name].nunique() > 1
    ]
    for name in free:
        unit = random.choice([1, 8, 64, 128, 128], len(problems))
        problems[name] = unit * np.maximum(
            1, (problems[name] * random.lognormal(0, 1, len(problems)) / unit).round()
        ).astype(int)
    if "stride_h" in problems:
        problems["stride_h"] = random.integers(1, 4, len(problems))
    numbers = [name for name in problems if name in selector.features.op.fields]
    texts = [name for name in ("mask", "stage") if name in selector.model.domain.levels]
    numbers += [name for name in ("stage",) if name in known and name not in texts]
    mask = "".join(f"std::string {n}; std::cin >> {n}; p.{n} = {n}.c_str();" for n in texts)
    body = f"my::ns::Problem p; while (std::cin >> {' >> '.join(f'p.{n}' for n in numbers)}) {{ {mask} auto pick = my::ns::select(p); auto all = my::ns::ranked(p);"
    body += 'if (pick != (all.empty() ? nullptr : all[0])) return 1; std::cout << (pick ? pick : "null") << " " << my::ns::in_range(p) << "\\n"; }'
    lines = compiled(
        tmp_path,
        body,
        problems[numbers + texts].to_csv(sep=" ", header=False, index=False),
        as_in_a_library=case == "CK's rules",
    )
    picks, inside = zip(*map(str.split, lines.splitlines()), strict=True)
    fields = selector.read_problems(problems)
    student = exporter.distillation.student
    for row, name in enumerate(student.picks(fields)):
        if picks[row] != (name or "null"):  # the header's single precision may tip a tie
            (cost,) = student.costs(take(student.encoder.encode(fields), np.s_[[row], None]))
            assert cost[student.names.index(picks[row])] - cost.min() < 1e-5
    assert [flag == "1" for flag in inside] == selector.model.domain.contains(
        fields, selector.features.op
    ).tolist()
    assert len(set(picks)) > 1

    full = selector.rank_many(problems.head(1000), top=None)
    picked_ms = full.merge(
        pd.DataFrame({"problem": range(1000), "kernel": picks[:1000]})
    ).set_index("problem")["predicted_ms"]
    best = full.groupby("problem")["predicted_ms"].min()
    assert (best / picked_ms).fillna(0).mean() > 0.95
    if case.startswith(("CK's rules", "stages")):
        assert (
            {index for index, name in enumerate(picks[:1000]) if name != "null"}
            == set(picked_ms.index)
            == set(best.index)
        )


@pytest.mark.slow
def test_from_a_model_to_a_confined_header_with_cks_adapter(workspace, tmp_path):
    table = timings(kernels=CK_NAMES)
    drop(workspace, "a.csv", table)
    catch_up(workspace)
    assert (
        "held-out"
        in call(
            "export", "--format", "kernel-set", "--top", 3, "--output", tmp_path / "set.json"
        ).out
    )
    call("export", "--format", "decl", "--top", 3, "--output", tmp_path / "set.inc")
    names = json.loads(call("kernels", "--config", tmp_path / "set.json", "--json").out)["kernels"]
    assert len(set(names) & set(CK_NAMES)) == 3
    assert (tmp_path / "set.inc").read_text().count(".add(") == 3
    call(
        "export",
        "--format",
        "cpp",
        "--namespace",
        "ns",
        "--candidates",
        tmp_path / "set.inc",
        "--output",
        tmp_path / "s.hpp",
    )
    body = "for (const char* name : ns::ranked(512, 512, 512)) std::cout << name << ' ';"
    body += "std::cout << ns::model_version << !ns::select(0, 8, 8) << !ns::select(8, 1, 8) << ns::in_range(512, 512, 512);"
    *ranked, flags = compiled(tmp_path, body, as_in_a_library=True).split()
    assert set(ranked) <= set(names)
    assert len(ranked) > 1
    assert " heuristic =" not in (tmp_path / "s.hpp").read_text()
    assert flags == "1111"
    assert workspace.model(Selector.load().key).state().kept == [1]

    (tmp_path / "p.csv").write_text("M,N,K\n512,512,512\n8,1,8\n")
    called = call(
        "export",
        "--format",
        "pairs",
        "--problems",
        tmp_path / "p.csv",
        "--top",
        2,
        "--output",
        tmp_path / "pairs.json",
    )
    expected = [
        pick.kernel.replace("_universal", "")
        for pick in Selector.load().rank(dict.fromkeys("mnk", 512))[:2]
    ]
    assert json.loads((tmp_path / "pairs.json").read_text()) == {"512x512x512": expected}
    assert "line 3" in called.err


def test_hostile_names_stay_text(workspace, tmp_path):
    names = ['a"); */ #error x \\', "=1+1 ??/ é\t7"]
    rows = [
        (name, size, "*/\\", 1 + (size > 20) * place + (size <= 20) * (1 - place))
        for size in range(1, 41)
        for place, name in enumerate(names)
    ]
    drop(
        workspace,
        "a.csv",
        pd.DataFrame(rows, columns=["kernel", "class", "EOF;", "latency_ms"]),
        op_type='op"*/\n',
    )
    catch_up(workspace)
    call("export", "--format", "cpp", "--namespace", "ns", "--output", tmp_path / "s.hpp")
    body = 'ns::Problem p; for (int size : {3, 38}) { p.class_field = size; std::cout << ns::select(p) << "\\n"; }'
    assert compiled(tmp_path, body).splitlines() == names[::-1]
    assert call("select", "--problem", "class=3").table["kernel"][0] == "'" + names[1]
    assert string_literal("\x001") == '"\\0001"'
