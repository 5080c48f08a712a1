"""A user's family for the tests. Its commands really run, but its times are made up."""

import shutil
from pathlib import Path

import pandas as pd
import yaml

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline_tests import stand_ins
from kernel_pipeline_tests.support import call, catch_up, model_status

BENCH = {
    "op": "scan",
    "runs_on": "host",
    "problem": {"rows": {"min": 16, "max": 2048}, "cols": [24, 100, 1024]},
    "parameters": {"BLOCK": [8, 32, 128]},
    "sources": ["bench.c"],
    "build": ["cc", "-DBLOCK={BLOCK}", "bench.c", "-o", "{output}"],
    "run": ["{output}", "{rows}", "{cols}"],
}
FUNCTION = {"sources": None, "build": None, "run": None, "python": "mine.py:set_up"}
ONCE = {"budget_ms": 1, "min_repeats": 3, "max_repeats": 3}


def family(workspace, name="mine", **changes):
    folder = workspace.root / "assets_config" / "families"
    folder.mkdir(exist_ok=True)
    if not (folder / "bench.c").exists():
        shutil.copy(Path(stand_ins.__file__).with_name("bench.c"), folder)
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(BENCH | changes, sort_keys=False))
    return folder


def problems(tmp_path, count=1, start=20):
    sizes = [(start + 37 * n, (24, 100, 1024)[n % 3]) for n in range(count)]
    pd.DataFrame(sizes, columns=["Rows", "cols"]).to_csv(tmp_path / "p.csv", index=False)
    return ["--problems", tmp_path / "p.csv"]


def sweep(*flags, name="mine"):
    called = call("sweep", "--family", name, *flags)
    assert called.code == 0, called.err
    return pd.read_csv(called.out.strip(), keep_default_na=False)


def swept_family(workspace):
    """Sweeps the family and trains on it. Pass it to the fixture `stored`."""
    family(workspace)
    sweep(*problems(workspace.root.parent, 33))
    catch_up(workspace)


def verdict(workspace, **options):
    return validate_model(workspace, model_status()["key"], Observer(), **options).validation
