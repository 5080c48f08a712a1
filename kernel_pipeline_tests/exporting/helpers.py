"""What the tests of exports share."""

import re

from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline_tests.support import KEY, call, catch_up, drop, normalize, timings

SHAPES = [{"m": 48, "n": 1024, "k": 512}, {"m": 4096, "n": 4096, "k": 256}]


def train(workspace, text, name="timings.txt"):
    (workspace.inbox / "mi300x").mkdir(exist_ok=True)
    (workspace.inbox / "mi300x" / name).write_text(text)
    catch_up(workspace)


def publish_two_versions(workspace):
    for seed in (0, 1):
        drop(workspace, f"{seed}.csv", timings(40, seed=seed))
        catch_up(workspace)
    publish(workspace, KEY, print)


def export(form, *more, problems="shapes.csv", output="out.txt"):
    return call("export", "--format", form, "--problems", problems, "--output", output, *more)


def assert_is_no_measurement(path):
    text = path.read_text()
    rounded = re.sub(r"[0-9]+\.[0-9]{5,}", lambda time: f"{float(time[0]):.4f}", text)
    assert rounded != text
    for content in (rounded, text):
        table = normalize(path.parent, content, path.name)
        assert not table.rows["is_valid"].any()
        assert "predicted" in table.warnings[0]
