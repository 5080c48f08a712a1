"""Made-up timings and short cuts for the tests. No figure here is a measurement."""

import contextlib
import io
import json
import multiprocessing
import os
import re
import socket
import sys
import time
from dataclasses import dataclass
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import yaml

from kernel_pipeline import Selector
from kernel_pipeline.cli.main import main
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import normalize_file
from kernel_pipeline.pipeline.stages import INGEST, TRAIN, run_until
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.report.status import model_notes, ship_answer
from kernel_pipeline.timings.sidecar import Sidecar

KEY = "gemm_universal.fp16.rcr.mi300x.triton"
TILES = list(product((32, 64, 128), (32, 64, 128), (32, 64)))
KERNELS = [f"triton_gemm_fp16_rcr_{m}x{n}x{k}_w4_s2" for m, n, k in TILES]
CK_GEMM = "gemm_universal_bf16_rcr_{pipeline}_cshuffle_intrawave_{pads}_False_{tile}_2x2x1_32x32x16"
PROGRESS = re.compile(r"step \d of 5|training |copying: |reading: |waiting for the files")
SMALL_MODELS = {"trees": 40, "learning_rate": 0.2, "networks": 1, "network_steps": 300, "folds": 3}
TINY_MODELS = SMALL_MODELS | {"trees": 16, "learning_rate": 0.4, "network_steps": 100}
_clock = [1_750_000_000.0]
_END_OF_MADE_UP_TIME = 1_760_000_000


def ck_gemm(tile="128x128x64", pipeline="compv3", padded=False):
    return CK_GEMM.format(pipeline=pipeline, tile=tile, pads="_".join([str(padded)] * 3))


def slow_but_the_first(cases):
    """Marks a test's cases, so that one of them stays among the quick tests."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]


REAL_TIMINGS = {"good": 0.01, "drift": 1e9}
"""Validation settings under which a busy machine changes neither the verdict nor the sample."""


def configure(workspace, **files):
    """Writes settings files. With none given, it makes the models tiny, for speed."""
    files = files or {"training": TINY_MODELS, "validation": {}}
    (workspace.root / "assets_config").mkdir(exist_ok=True)
    for name, content in files.items():
        if name == "validation":  # made-up timings always drift, and waiting would not change that
            content = {"drift_wait_seconds": 0, **content}
        (workspace.root / "assets_config" / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return workspace


def timings(problems=60, seed=0, *, night=0, kernels=KERNELS):
    """Makes a GEMM table by a simple law. `seed` sets the problems, and `night` the noise."""
    sizes = np.exp(np.random.default_rng(seed).uniform(np.log(2), np.log(100), (problems, 3)))
    rows = [
        (name, *size, *tile)
        for size in np.unique(sizes.astype(int) * 64, axis=0)
        for name, tile in zip(kernels, TILES, strict=False)
    ]
    table = pd.DataFrame(rows, columns=["kernel", "m", "n", "k", "tm", "tn", "tk"])
    tm, tn, tk = (table.pop(name) for name in ("tm", "tn", "tk"))
    rounds = np.ceil(np.ceil(table.m / tm) * np.ceil(table.n / tn) / 304)
    step = tm * tn * tk / 1.5e9 + (tm + tn) * tk / 5e7 + 2e-5
    noise = np.random.default_rng([seed, night]).lognormal(0, 0.003, len(table))
    return table.assign(latency_ms=(rounds * np.ceil(table.k / tk) * step + 0.003) * noise)


def drop(workspace, name, table, **sidecar):
    """Writes a table into the inbox, with a later time than the one before."""
    path = workspace.inbox / "mi300x" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    # A stored workspace may have been filled by another process, whose clock is further on.
    earlier = (file.lstat().st_mtime for file in workspace.inbox.rglob("*"))
    stamp = max([_clock[0], *(time for time in earlier if time < _END_OF_MADE_UP_TIME)]) + 60
    _clock[0] = stamp
    os.utime(path, (stamp, stamp))
    if sidecar:
        path.with_name(f"{path.name}.source.yaml").write_text(yaml.safe_dump(sidecar))
    return path


def scrambled(table):
    """Shuffles each problem's times among its kernels."""
    random = np.random.default_rng(0)
    times = table.groupby(list("mnk"))["latency_ms"]
    return table.assign(latency_ms=times.transform(lambda ms: random.permutation(ms.to_numpy())))


def ingest(workspace):
    """Ingests what is waiting, and returns each drop's result."""
    return [result for batch in run_until(workspace, INGEST) for result in batch.drops.values()]


def catch_up(workspace):
    """Ingests and trains, and returns the decisions."""
    return [decision for decisions in run_until(workspace, TRAIN) for decision in decisions]


def train_versions(workspace, count=1):
    """Trains versions on one drop of new problems each. Pass it to the fixture `stored`."""
    for seed in range(count):
        drop(workspace, f"night{seed + 1}.csv", timings(seed=seed))
        catch_up(workspace)


def tick(definitions, name, instance, cursor=None):
    """Evaluates a sensor once, as the daemon would."""
    import dagster as dg  # not at the top: processes that tests start import this file too

    context = dg.build_sensor_context(
        instance, cursor, definitions=definitions, instance_ref=instance.get_ref()
    )
    return definitions.resolve_sensor_def(name).evaluate_tick(context)


def normalize(tmp_path, content, name="timings.csv", **source):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return normalize_file(path, Sidecar(**{"device": "mi300x", **source}), Settings())


@dataclass
class Called:
    code: int
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


def call(*arguments):
    """Runs the command line in this process."""
    out = io.StringIO()
    err = io.StringIO()
    argv = mock.patch.object(sys, "argv", ["kernel-pipeline", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return Called(int(stop.code or 0), out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.3)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def best_of(table, count):
    """Keeps each problem's fastest few rows."""
    return table[table.groupby(list("mnk"))["latency_ms"].rank(method="first") <= count]


def true_efficiency(truth, selector=None):
    """Returns the served picks' mean efficiency on a full table."""
    problems = truth.drop_duplicates(list("mnk"))[list("mnk")].reset_index(drop=True)
    picks = problems.join((selector or Selector.load()).rank_many(problems)["kernel"])
    best = truth.groupby(list("mnk"))["latency_ms"].transform("min")
    return truth.assign(efficiency=best / truth["latency_ms"]).merge(picks)["efficiency"].mean()


def two_stages(values=("up", "down")):
    """Makes a table where half of the kernels serve each stage, and the first are far faster."""
    table = timings(80)
    second = table.index // 18 % 2 == 1
    serves_stage = (table.index % 2 == 1) == second
    ms = table["latency_ms"] * np.where(second, 5, 1)
    return table.assign(stage=np.where(second, values[1], values[0]), latency_ms=ms)[serves_stage]


def model_status():
    (model,) = json.loads(call("status", "--json").out)["models"]
    return model


def note_texts(workspace, note_id):
    """Returns the only model's notes that have this id."""
    (model,) = read_snapshot(workspace).models
    return [note.text for note in model_notes(model) if note.id == note_id]


def ship_rule(workspace):
    (model,) = read_snapshot(workspace).models
    return ship_answer(model).rule


def ends_in_a_fork(work):
    """Whether a forked child does the work, and neither fails nor hangs."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0
