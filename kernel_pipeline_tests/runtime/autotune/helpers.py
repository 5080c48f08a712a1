"""What the tests of `autotune` share."""

import linecache
from pathlib import Path

from kernel_pipeline.pipeline.autotuning import collect_timings
from kernel_pipeline_tests.runtime.autotune import kernels
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS
from kernel_pipeline_tests.stand_ins.triton_driver import Tensor, made_up_ms

SOURCE = Path(kernels.__file__).read_text()


def defined(path, source, module=None):
    """Writes a source file, and returns its globals as a new process has them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    linecache.clearcache()
    scope = {"__name__": module or path.stem}
    exec(compile(source, path, "exec"), scope)
    return scope


def edited(tmp_path, old="", new=""):
    assert old in SOURCE
    return defined(tmp_path / "edited.py", SOURCE.replace(old, new))["count"]


def drops(workspace):
    """Lists the inbox, as it is once the tuning processes have ended."""
    collect_timings(workspace)
    return sorted(workspace.inbox.rglob("*.csv"))


def forget_winners(workspace):
    """Leaves each choice to the model."""
    (workspace.root / "autotune" / "winners.txt").unlink()


def efficiency(launch):
    times = [
        made_up_ms(launch["rows"], launch["cols"], c.kwargs["BLOCK"], c.num_warps) for c in CONFIGS
    ]
    return min(times) / made_up_ms(*(launch[n] for n in ("rows", "cols", "BLOCK", "num_warps")))


def timings_spent(gpu, tuned, shapes):
    """Calls a kernel on each shape, and counts the configurations that were timed on each."""
    counts = []
    for shape in shapes:
        gpu.timed = 0
        tuned[(1,)](Tensor(), *shape)
        counts.append(gpu.timed)
    return counts
