"""What `dagster dev` and `kernel-pipeline ui` load."""

from kernel_pipeline.defs.assembly import assemble
from kernel_pipeline.store.workspace import Workspace

defs = assemble(Workspace.at())
