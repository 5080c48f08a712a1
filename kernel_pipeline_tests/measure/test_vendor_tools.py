"""The files in examples/tools, against scripts that print as those tools do. The times are made up."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline_tests.support import call, catch_up, configure

_TOOLS = {
    "MIOpenDriver": """
        case "$5" in
            ConvDirectNaiveConvBwd) ms=9.0 ;;
            "ConvBinWinogradRxSf2x3<2-1>") ms=0.25 ;;
            *) echo "The supplied solution id: $5 is not applicable to the current problem" >&2; exit 3 ;;
        esac
        echo "GPU Kernel Time Backward Data Conv. Elapsed: $ms ms (average)"
        echo "Backward Convolution Data ${VERDICT:-Verifies OK on GPU reference}"
    """,
    "rocmlir-gen": 'for last; do :; done; echo module > "$last"',
    "rocmlir-tuning-driver": """
        test -s "$2" || exit 1
        case "$1" in *v3:32,*) ns=1.25e+05 ;; *v3:64,*) ns=4e+05 ;; *) ns=N/A ;; esac
        printf '%s\\t%s\\n' "${1#*=}" "$ns"
    """,
    "hipblaslt-bench": """
        for last; do :; done
        test "$last" = 0 || { echo "error: NO solution found!"; exit 1; }
        echo "[0]:transA,transB,grouped_gemm,batch_count,m,n,k,hipblaslt-Gflops,hipblaslt-GB/s,us"
        echo "    T,N,0,1,512,16,256,83.9,5.1,50.5"
    """,
}


@pytest.fixture
def commands(workspace, mi300x, tmp_path, monkeypatch):
    """Installs the files and the tools, and returns the commands that were run."""
    examples = Path(__file__).parents[2] / "examples" / "tools"
    shutil.copytree(examples, workspace.root / "assets_config" / "families")
    configure(workspace, validation={"timing": {"min_repeats": 3}, "problems": 10})
    log = tmp_path / "commands"
    (tmp_path / "bin").mkdir()
    for name, body in _TOOLS.items():
        tool = tmp_path / "bin" / name
        tool.write_text(f'#!/bin/sh\necho "$HIP_VISIBLE_DEVICES $*" >> {log}\n{body}\n')
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return lambda: log.read_text().splitlines()


def validated(workspace, name, text, **options):
    (workspace.inbox / "mi300x").mkdir(exist_ok=True)
    (workspace.inbox / "mi300x" / name).write_text(text)
    catch_up(workspace)
    return validate_model(workspace, Selector.load().key, Observer(), **options).validation


def test_miopens_picks_are_validated_through_its_driver(workspace, commands, monkeypatch):
    solvers = "ConvDirectNaiveConvBwd:9,0,direct;ConvBinWinogradRxSf2x3:0.25,0,winograd"
    lines = "".join(
        f"64-14-14-3x3-32-14-14-{batch}-1x1-1x1-1x1-0-NHWC-FP16-B={solvers}\n"
        for batch in range(1, 21)
    ).replace("f2x3", "f2x3<2-1>")
    validation = validated(workspace, "a.fdb.txt", lines)
    assert (validation.status, validation.efficiency_mean, validation.unchecked) == (
        "passed",
        1,
        False,
    )
    assert {line.partition(" --in_layout NHWC")[0] for line in commands()} == {
        f"0 convfp16 --forw 2 --solution {solver} --time 1 --verify 1"
        for solver in ("ConvBinWinogradRxSf2x3<2-1>", "ConvDirectNaiveConvBwd")
    }
    assert " -c 32 -k 64 -H 14 " in commands()[0]
    assert validated(workspace, "a.fdb.txt", lines, sample="fresh", problems=2).problems == 2
    planned = call(
        "sweep", "--family", "miopen", "--budget", 6, "--problems", "cnn", "--pairs", "-"
    )
    assert planned.out.count('"Conv') == 6, planned.err
    monkeypatch.setenv("VERDICT", "FAILED: 0.3 > 0.0082")
    assert validated(workspace, "a.fdb.txt", lines).is_fatal


@pytest.mark.slow
def test_rocmlirs_picks_are_validated_through_its_driver(workspace, commands):
    header = [
        "DataType",
        "OutDataType",
        "Chip",
        "numCU",
        "TransA",
        "TransB",
        "G",
        "M",
        "K",
        "N",
        "PerfConfig",
        "TFlops",
    ]
    rows = [
        [
            "f16",
            "f16",
            "gfx942",
            304,
            False,
            True,
            1,
            64 * m,
            256,
            128,
            f"v3:{tile},64,8,32,16,8,1,1,2,1,1",
            64 / tile,
        ]
        for m in range(1, 21)
        for tile in (32, 64)
    ]
    validation = validated(
        workspace, "a.tsv.debug", pd.DataFrame(rows, columns=header).to_csv(sep="\t")
    )
    assert (validation.status, validation.unchecked, validation.results[0].pick.latency_ms) == (
        "passed",
        True,
        0.125,
    )
    generated = [line for line in commands() if "--operation gemm --arch gfx942 -t f16" in line]
    assert len(generated) == 2 * validation.problems  # the pick and its rival
    assert "-transA=false -transB=true -g 1 -m " in generated[0]


def test_hipblaslt_is_swept_with_its_operands_swapped(workspace, commands, tmp_path):
    (tmp_path / "p.csv").write_text("m,n,k\n16,512,256\n")
    (tmp_path / "k.txt").write_text(
        "gemm_universal:solution_index=0\ngemm_universal:solution_index=1"
    )
    flags = ["--problems", tmp_path / "p.csv", "--config", tmp_path / "k.txt"]
    table = pd.read_csv(call("sweep", "--family", "hipblaslt", *flags).out.strip())
    assert table["latency_ms"].tolist() == [0.0505, 0]
    assert "unsupported" in table["error"][1]
    assert commands()[0].startswith("0 -m 512 -n 16 -k 256 --transA T --transB N --precision f16_r")
