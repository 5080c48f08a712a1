"""MIOpen's find-db and perf-db, read as MIOpen reads them."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.libraries.miopen.picks import PerfDb
from kernel_pipeline_tests.exporting.helpers import SHAPES, assert_is_no_measurement, export, train
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.libraries import loaders
from kernel_pipeline_tests.support import call, catch_up

NEW_KEY = "600-30-30-3x3-64-30-30-8-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-F"
NEW_CONV = "N=8,C=600,K=64,Hi=30,Wi=30,Y=3,X=3,pad=1"
WINOGRAD = "ConvBinWinogradRxSf2x3"
PERF_DB = samples.FIND_DB.replace("ufdb", "udb")
IM2COL = 600 * 9 * 30 * 30 * 2


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def test_miopen_gets_its_name_real_workspaces_and_a_fallback(workspace, tmp_path):
    backward = samples.find_db().replace("-F=", "-B=").replace("Fwd", "Bwd")
    only_gemm = "\n".join(
        line.split("=")[0] + "=" + line.split(";")[1] for line in backward.split()
    )
    strided = "64-15-15-3x3-600-30-30-8-1x1-2x2-1x1-0-NHWC-NHWC-NHWC-FP16-B_g2"
    only_gemm += f"\n{strided}=GemmBwdRest:0.5,{IM2COL},miopenConvolutionBwdDataAlgoGEMM"
    train(workspace, samples.find_db() + only_gemm + "\n", samples.FIND_DB)
    command = (
        "MIOpenDriver convfp16 -n 8 -c 600 -H 30 -W 30 -k 64 -p 1 -q 1 -I NHWC -f NHWC -O NHWC"
    )
    (tmp_path / "calls.txt").write_text(f"{command} -F 1\n{command} -F 2 -u 2 -v 2 -g 2\n")
    assert export("miopen", problems="calls.txt", output="db").code == 0
    path = tmp_path / "db" / samples.FIND_DB
    assert loaders.miopen(path, NEW_KEY) == ("GemmFwdRest", IM2COL)
    assert loaders.miopen(path, NEW_KEY, IM2COL - 1) == ("ConvBinWinogradRxSf2x3", 0)
    assert loaders.miopen(path, strided, 0) == ("ConvDirectNaiveConvBwd", 0)
    assert_is_no_measurement(path)
    assert f"only under the name {samples.FIND_DB}" in export("miopen", problems="calls.txt").err

    path.write_text(samples.find_db())
    assert "holds measured" in export("miopen", problems="calls.txt", output="db").err
    assert path.read_text() == samples.find_db()
    unlisted = shutil.copy(path, "gfx1150_6.HIP.3_3_0_.ufdb.txt")
    assert "holds measured" in export("miopen", problems="calls.txt", output=unlisted).err
    for name, code in (("gfx942130.HIP.3_6_0_.ufdb.txt", 0), ("gfx950100.HIP.3_6_0_.ufdb.txt", 1)):
        shutil.copy(path, name)
        assert export("miopen", "--like", name, problems="calls.txt", output="new").code == code
        assert (tmp_path / "new" / name).exists() != code


def convolutions(count, seed):
    """Yields each one's driver command, find-db key, perf-db key and work."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        n, c, k, side = (int(8 * random.integers(1, 9)) for _ in range(4))
        taps, stride = int(random.choice([1, 3])), int(random.choice([1, 1, 2, 3]))
        pad = taps // 2
        out = (side + 2 * pad - taps) // stride + 1
        flags = f"-n {n} -c {c} -k {k} -H {side} -W {side} -y {taps} -x {taps} -p {pad} -q {pad}"
        steps = f"{pad}x{pad}-{stride}x{stride}-1x1-0"
        yield (
            f"MIOpenDriver convfp16 {flags} -u {stride} -v {stride} -F 1",
            f"{c}-{side}-{side}-{taps}x{taps}-{k}-{out}-{out}-{n}-{steps}-NCHW-FP16-F",
            f"2x{c}x{side}x{side}x1x{taps}x{taps}x1x{k}x{n}x{pad}x{pad}x0x{stride}x{stride}x0"
            "x1x1x0x0x1xNCHWxFP16xF",
            n * c * k * (out * taps) ** 2,
        )


def miopen_files(folder, *, tuned=None):
    """Writes a find-db, in which the choosiest solver is the fastest, and a perf-db beside it."""
    solvers = {"GemmFwd1x1_0_1": "GEMM", WINOGRAD: "Winograd", "GemmFwdRest": "GEMM"}
    records, parameters = [], []
    for _, key, perf_key, work in convolutions(80, 0):
        entries = (
            f"{solver}:{(0.01 + work / 1e10) * place:.5g},0,miopenConvolutionFwdAlgo{algorithm}"
            for place, (solver, algorithm) in enumerate(solvers.items(), 1)
            if loaders.applies(solver, key)
        )
        records.append(f"{key}={';'.join(entries)}\n")
        parameters += [f"{perf_key}={tuned}:304\n"] * bool(tuned and loaders.applies(tuned, key))
    folder.mkdir(exist_ok=True)
    (folder / samples.FIND_DB).write_text("".join(records))
    if tuned:
        (folder / PERF_DB).write_text("".join(parameters))
    return folder / samples.FIND_DB


def test_every_record_is_found_and_opens_with_a_solver_that_applies(workspace, tmp_path):
    miopen_files(workspace.inbox / "mi300x")
    catch_up(workspace)
    listed = list(convolutions(120, 1))
    huge = "MIOpenDriver convfp16 -n 8 -c 8 -k 8 -H 999 -W 999 -F 1"
    (tmp_path / "calls.txt").write_text("\n".join([huge, *(conv[0] for conv in listed)]))
    assert "out of the model's range" in export("miopen", problems="calls.txt", output="db").err
    (path,) = (tmp_path / "db").iterdir()
    records = dict(line.split("=") for line in path.read_text().splitlines())
    assert len(records) > 100 and set(records) <= {conv[1] for conv in listed}
    for key, record in records.items():
        assert loaders.miopen(path, key)[0] == record.partition(":")[0]


def test_a_solvers_time_is_the_same_whether_or_not_it_is_known_to_apply(workspace):
    path = miopen_files(workspace.inbox / "mi300x")
    records = path.read_text().splitlines()
    records[::3] = [record.rsplit(";", 1)[0] for record in records[::3]]  # by no rule
    path.write_text("\n".join(records) + "\n")
    catch_up(workspace)
    file = Selector.load().file
    # A fixed ranking is served for so plain a table, and it has no penalty.
    model = replace(file.model, predictor=file.model.predictor.for_times())
    selector = Selector(replace(file, model=model))
    problem = {"N": 9, "C": 64, "K": 64, "Hi": 28, "Wi": 28, "Y": 3, "X": 3, "padding": 1}
    guessed = {pick.kernel: pick.predicted_ms for pick in selector.rank(problem)}
    listed = {pick.kernel: pick.predicted_ms for pick in selector.rank(problem, guessed)}
    assert len(guessed) > 1
    assert guessed == pytest.approx(listed)


@pytest.mark.usefixtures("without_jobs")
def test_a_tuned_time_is_not_promised_for_an_untuned_problem(workspace, tmp_path):
    assert call("run", miopen_files(tmp_path / "old", tuned=WINOGRAD), "--no-validate").code == 0
    known, new = list(convolutions(10, 0)), list(convolutions(20, 1))
    (tmp_path / "calls.txt").write_text("\n".join(conv[0] for conv in known + new))
    assert "`sh tune.sh` tunes just" in export("miopen", problems="calls.txt", output="db").err
    path, perf_db = tmp_path / "db" / samples.FIND_DB, tmp_path / "db" / PERF_DB
    taken = {conv: (loaders.miopen(path, conv[1]) or [None])[0] for conv in known + new}
    assert all(taken[conv] for conv in known)
    tuned = [conv for conv in taken if taken[conv] == WINOGRAD]
    assert tuned and all(f"{conv[2]}={WINOGRAD}:304" in perf_db.read_text() for conv in tuned)

    (tmp_path / "bin").mkdir()
    driver = tmp_path / "bin" / "MIOpenDriver"
    driver.write_text('echo "$MIOPEN_USER_DB_PATH $MIOPEN_DEBUG_FIND_ONLY_SOLVER MIOpenDriver $*"')
    driver.chmod(0o755)
    environment = {"PATH": f"{driver.parent}:{os.environ['PATH']}"}
    ran = subprocess.check_output(["sh", "db/tune.sh"], env=environment, text=True)
    assert {tuple(line.split()[:2]) for line in ran.splitlines()} == {(str(path.parent), WINOGRAD)}
    left = [conv for conv in new if not taken[conv]]
    (tmp_path / "ran.txt").write_text(ran)
    (tmp_path / "left.txt").write_text("\n".join(conv[0] for conv in left))
    commanded, wanted = (call("workload", name).table for name in ("ran.txt", "left.txt"))
    assert len(commanded.merge(wanted)) == len(commanded) > 3

    with perf_db.open("a") as file:
        file.writelines(f"{conv[2]}={WINOGRAD}:64\n" for conv in left)
    assert "tune.sh" not in export("miopen", problems="calls.txt", output="db").err
    assert perf_db.read_text().count(":64") == len(left)
    assert "MIOpenDriver" not in (tmp_path / "db" / "tune.sh").read_text()

    (tmp_path / "old" / PERF_DB).write_text(f"{tuned[0][2]}=ConvOther:1\n")
    export("miopen", "--like", f"old/{samples.FIND_DB}", problems="calls.txt", output="new")
    assert f"{tuned[0][2]}={WINOGRAD}:304;ConvOther:1" in (tmp_path / "new" / PERF_DB).read_text()


def test_of_perf_dbs_that_several_models_share_the_last_counts():
    (key,) = (convolution[2] for convolution in convolutions(1, 0))
    old, new = f"{key}=B:1;A:1\n", f"{key}=C:2;B:2\n"
    for texts in ([old, new, old, new], [new, old, new]):
        assert PerfDb.of(texts).records == {key: "B:2;A:1;C:2"}


def test_select_shows_each_solvers_workspace_and_takes_a_limit(workspace):
    train(workspace, samples.find_db(), samples.FIND_DB)

    def picks(*more):
        table = call("select", "--problem", NEW_CONV, "--top", 2, *more).table
        return table[["rank", "kernel", "workspace_bytes"]].values.tolist()

    assert picks() == [[1, "GemmFwdRest", IM2COL], [2, "ConvBinWinogradRxSf2x3", 0]]
    assert picks("--max-workspace", IM2COL) == picks()
    assert picks("--max-workspace", "9MiB") == [[1, "ConvBinWinogradRxSf2x3", 0]]
    assert call("select", "--problem", NEW_CONV, "--max-workspace", "1,5GB").code == 2
