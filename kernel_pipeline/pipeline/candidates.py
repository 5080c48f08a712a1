"""A model's candidates, from a user's file or a named kernel set."""

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.workspace import Workspace


def read_candidates(
    selector: Selector, given: str | None, workspace: Workspace, warn: Warn
) -> Candidates:
    if given is None:
        return selector.choose(None)
    key = selector.features.key
    context = context_of(key.op_type, key.dtype, key.layout, selector.features.device.arch)
    chosen = selector.choose(read_kernels(workspace, given, context, warn, selector.proven))
    for reason, passed in chosen.passed_over.items():
        warn(f"{given}: not ranked ({reason}): {some_of(passed)}")
    return chosen
