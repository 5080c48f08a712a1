"""From a log to a library's file: `workload --rank`, `sweep --commands` and `export --into`."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import kernel_pipeline as kp
from kernel_pipeline import PipelineError, Selector
from kernel_pipeline_tests.exporting.helpers import train
from kernel_pipeline_tests.libraries import blas_loaders, loaders
from kernel_pipeline_tests.libraries.aiter_loader import Table
from kernel_pipeline_tests.manual import ROOT
from kernel_pipeline_tests.stand_ins import hipblaslt_bench as bench
from kernel_pipeline_tests.stand_ins import miopen_driver as driver
from kernel_pipeline_tests.support import call, catch_up, configure, normalize

pytestmark = pytest.mark.usefixtures("amd_tools", "without_jobs")
EXAMPLES = ROOT / "examples"
FIND_DB = Path(driver.FIND_DB)
KNOWN = driver.layers(100, 0)
NEW = [driver.layer(1, 128, 48, 256, 3), driver.layer(2, 256, 48, 64, 1)]
AITER_TABLE = "a8w8_blockscale_tuned_gemm.csv"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def two_directions(workspace):
    train(workspace, driver.find_db(KNOWN, (1, 2)), driver.FIND_DB)


@pytest.fixture
def miopen(stored):
    FIND_DB.write_text(driver.find_db(KNOWN, (1, 2)))
    Path("app.log").write_text("".join(driver.logged(p, forw) for p in NEW for forw in (1, 2)))
    return stored(two_directions)


def follow(*flags, problems="app.log", output="time.sh"):
    """Runs the commands that `sweep` tells its user to run."""
    called = call("sweep", "--shortlist", "--problems", problems, "--commands", output, *flags)
    assert called.code == 0, called.err
    *timing, run = re.split("all but the last on .*:\n", called.err)[1].splitlines()
    subprocess.run("\n".join(timing), shell=True, capture_output=True)
    ran = call(*shlex.split(run)[1:])
    assert ran.code == 0, ran.err
    return ran


def into(form, file, *more, problems="app.log"):
    return call("export", "--format", form, "--problems", problems, "--into", file, *more)


def printed_by_driver(problem, *flags):
    words = [word for name, value in problem.items() for word in (f"-{name}", str(value))]
    command = ["MIOpenDriver", "convfp16", *words, "-F", "1", *flags]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_a_find_db_gains_the_timed_winners_of_all_its_models(miopen):
    before = FIND_DB.read_text()
    FIND_DB.chmod(0o640)
    follow(output="it's $here.sh")
    assert "4 picks, 4 measured" in into("miopen", FIND_DB).err
    assert FIND_DB.read_text().startswith(before) and FIND_DB.stat().st_mode & 0o777 == 0o640
    for problem in NEW:
        for forw in (1, 2):
            real = driver.solvers(problem, forw)
            solver, scratch = loaders.miopen(FIND_DB, driver.find_key(problem, forw))
            assert real[solver][0] <= 1.015 * min(real.values())[0] and scratch == real[solver][1]


def test_no_guess_replaces_a_row_that_anyone_measured(miopen):
    guessing = [Selector.load(direction) for direction in ("forward", "bwd_data")]
    key = driver.find_key(NEW[0])
    theirs = f"{key}=ConvOfTheirs:9.5,0,miopenConvolutionFwdAlgoDirect\n"
    Path("theirs.ufdb.txt").write_text(theirs)
    with pytest.raises(PipelineError, match=r"--into theirs\.ufdb\.txt"):
        kp.export(guessing, "miopen", problems="app.log", into="theirs.ufdb.txt")
    FIND_DB.write_text(theirs)
    assert "3 picks, 0 measured" in kp.export(guessing, "miopen", problems="app.log", into=FIND_DB)
    assert FIND_DB.read_text().startswith(theirs)

    follow()
    assert "4 picks, 4 measured" in into("miopen", FIND_DB).err
    measured = FIND_DB.read_text()
    assert len(measured.splitlines()) == 4 and "ConvOfTheirs" not in measured
    assert "0 picks" in kp.export(guessing, "miopen", problems="app.log", into=FIND_DB)
    assert FIND_DB.read_text() == measured
    assert not normalize(Path(), measured, "again.ufdb.txt").rows["is_valid"].any()


def test_a_row_yields_to_a_slower_solver_once_its_own_was_wrong(miopen):
    ragged = driver.layer(1, 36, 64, 64, 3)
    FIND_DB.write_text(driver.find_db([ragged]))
    assert loaders.miopen(FIND_DB, driver.find_key(ragged))[0] == driver.WINOGRAD
    Path("app.log").write_text(log := driver.logged(ragged))
    follow(output="app.sh")
    assert "1 pick, 1 measured" in into("miopen", FIND_DB).err
    assert driver.WINOGRAD not in FIND_DB.read_text() and Path("app.log").read_text() == log


def test_timings_of_another_build_replace_no_row(miopen):
    follow()
    theirs = (
        f"{driver.find_key(NEW[0])}=ConvDirectNaiveConvFwd:9,0,miopenConvolutionFwdAlgoDirect\n"
    )
    (other := Path(FIND_DB.name.replace("3_5_1", "3_5_2"))).write_text(theirs)
    assert "3 picks" in into("miopen", other).err and other.read_text().startswith(theirs)


def test_into_refuses_another_kind_of_file_and_with_output_leaves_it_alone(miopen):
    Path(notes := "gfx942130.HIP.3_5_1_other.ufdb.txt").write_text("my notes\n")
    assert "no find-db" in into("miopen", notes).err and Path(notes).read_text() == "my notes\n"
    assert into("miopen", "missing.txt").code == into("json", FIND_DB).code == 2
    before = FIND_DB.read_text()
    assert into("miopen", FIND_DB, "--output", "out").code == 0
    assert FIND_DB.read_text() == before
    assert Path("out", FIND_DB).read_text().startswith(before + driver.find_key(NEW[0])[:3])


def test_the_drivers_failures_count_as_what_they_are(tmp_path):
    ragged, timed = driver.layer(1, 36, 8, 64, 3), ("-t", "1", "-S")
    log = printed_by_driver(ragged, *timed, driver.WINOGRAD)
    log += printed_by_driver(ragged, *timed, "GemmFwd1x1_0_1")
    log += printed_by_driver(ragged, *timed, "GemmFwdRest")
    log += printed_by_driver(NEW[1], *timed, "ConvOfAnotherRelease")
    log += printed_by_driver(NEW[0], "--nonsense", "1", *timed, "GemmFwdRest")
    rows = normalize(tmp_path, log, "time.log").rows
    verdicts = rows["error"].astype("str").fillna("").str.partition(":")[0]
    assert list(zip(rows["kernel_name"], verdicts, strict=True)) == [
        (driver.WINOGRAD, "wrong result"),
        ("GemmFwd1x1_0_1", "failed"),
        ("GemmFwdRest", ""),
        ("GemmFwd1x1_0_1", ""),
        ("GemmFwdRest", "not measured"),
    ]
    assert rows["workspace_bytes"][2] == driver.solvers(ragged, 1)["GemmFwdRest"][1]
    first, second = (printed_by_driver(p, *timed, "0").partition("\n") for p in NEW)
    with pytest.raises(PipelineError, match="one after another"):
        normalize(tmp_path, "\n".join([first[0], second[0], first[2], second[2]]), "mixed.log")


def test_the_costliest_problem_comes_first_with_todays_solver_and_its_saving(miopen):
    naive = "ConvDirectNaiveConvFwd"
    configure(miopen, workload={"baseline": naive})
    rare, common = sorted(KNOWN[:2], key=lambda p: -driver.solvers(p, 1)[naive][0])
    Path("app.log").write_text(driver.logged(rare) + driver.logged(common) * 5000)
    ranked = call("workload", "app.log", "--rank")
    real = [driver.solvers(p, 1) for p in (common, rare)]
    savings = [n * (s[naive][0] - min(s.values())[0]) for n, s in zip((5000, 1), real, strict=True)]
    assert ranked.table["predicted_saving_ms"].tolist() == pytest.approx(savings, rel=1e-3)
    assert "tuning is predicted to save" in ranked.err
    flags = ["--problems", "app.log", "--first", 1, "--limit", 1, "--commands", "-"]
    lines = call("sweep", "--shortlist", *flags).out.splitlines()[2:]
    assert [line.split("--solution ")[1].split()[0] for line in lines] == [
        next(iter(real[0])),
        naive,
    ]
    assert all(f"--in_channels {common['c']} " in line for line in lines)


@pytest.mark.filterwarnings("ignore:the table's rows of other models")
def test_a_find_db_is_evaluated_and_listed_as_one(miopen):
    Path("test", FIND_DB).parent.mkdir()
    Path("test", FIND_DB).write_text(driver.find_db(driver.layers(12, 7), (1, 2)))
    selectors = [Selector.load(direction) for direction in ("forward", "bwd_data")]
    table = kp.read(Path("test", FIND_DB), device="mi300x")
    whole, *parts = (kp.evaluate(chosen, table) for chosen in (selectors, *selectors))
    totals = [result["results"][0]["total_ms"] for result in (whole, *parts)]
    assert whole["problems"] == 24 and totals[0] == pytest.approx(sum(totals[1:]))
    assert "24 problems" in call("evaluate", Path("test", FIND_DB)).out
    assert call("sweep", "--shortlist", "--problems", "app.log", "--pairs", "pairs.csv").code == 0
    counts = pd.read_csv("pairs.csv").groupby(["variant", "C"]).size()
    assert len(counts) == 4 and counts.min() >= 2


def test_hipblaslts_override_file_gains_only_solutions_that_ran_right(workspace):
    shutil.copy(EXAMPLES / "hipblaslt/made_up_bench.log.gz", workspace.inbox)
    catch_up(workspace)
    log = EXAMPLES / "hipblaslt/app.log"
    assert call("export", "--format", "hipblaslt", "--problems", log, "--output", "mine").code == 0
    before = blas_loaders.hipblaslt(Path("mine"), bench.REVISION)
    line = log.read_text().splitlines()[-1].replace("7168", "4100").replace("-n 2048", "-n 1777")
    Path("app.log").write_text(line + " --bias_vector --bias_type bf16_r\n" + line)
    assert "1777" not in Path("mine").read_text()
    follow()
    assert "1 pick, 1 measured" in into("hipblaslt", "mine", "--output", "new").err
    header, row = Path("new").read_text().splitlines()[-2:]
    scaled = row.replace("f32_r,0,0,", "f32_r,2,2,")
    Path("scaled").write_text(f"Git Version: {bench.REVISION}\n{header}\n{scaled}\n")
    assert "1 row kept" in into("hipblaslt", "scaled").err and scaled in Path("scaled").read_text()
    assert "1 pick, 1 measured" in into("hipblaslt", "mine").err
    after = blas_loaders.hipblaslt(Path("mine"), bench.REVISION)
    ((index,),) = (indices for key, indices in after.items() if key not in before)
    assert before.items() < after.items()
    assert index not in (bench.NEEDS_WHOLE_K, bench.WRONG_ON_ODD_N)


def test_a_solution_that_does_not_support_its_call_is_told_of(tmp_path):
    flags = "-k 100 --algo_method index --print_kernel_info --solution_index"
    script = "".join(f"hipblaslt-bench {flags} {index} 2>&1\n" for index in (500, 504, 501))
    log = subprocess.run(script, shell=True, capture_output=True, text=True).stdout
    table = normalize(tmp_path, log, "time.log")
    assert len(table.rows) == 2 and "1 run timed nothing" in " ".join(table.warnings)


def test_aiters_shipped_table_gains_no_key_that_a_models_file_has(workspace):
    shipped = (EXAMPLES / "aiter/made_up_tuned_gemm.csv").read_text()
    train(workspace, shipped, AITER_TABLE)
    log = EXAMPLES / "aiter/server.log"
    follow(problems=log, output="lists")
    header, theirs, *_ = Path("lists/a8w8_blockscale_profile_gemm.csv").read_text().splitlines()
    Path("configs/model_configs").mkdir(parents=True)
    Path("configs/model_configs", f"llm_{AITER_TABLE}").write_text(f"{header}\n{theirs}\n")
    (table := Path("configs", AITER_TABLE)).write_text(shipped)
    assert "name the table itself" in into("aiter", "configs", problems=log).err
    assert "11 picks, 11 measured" in into("aiter", table, problems=log).err
    assert table.read_text().startswith(shipped)
    assert theirs.split(",ck,")[0] not in table.read_text() and Table(table).find(8, 2560, 5120)

    Path("untuned.csv").write_text("M,N,K\n1,2,3\n")
    refused = call("sweep", "--shortlist", "--problems", log, "--commands", "untuned.csv")
    assert refused.code == 1 and Path("untuned.csv").read_text() == "M,N,K\n1,2,3\n"
