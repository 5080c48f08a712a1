"""Names a cluster's queues, and tells whether a worker serves one."""

from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.leases import count_leases
from kernel_pipeline.store.workspace import Workspace


def queue_for(workspace: Workspace, device: str | None) -> str:
    """Names a device's queue, or with None the CPU steps'. Workspaces can share one Redis."""
    return f"{digest(str(workspace.root))[:8]}-{f'device-{safe_name(device)}' if device else 'cpu'}"


def is_served(workspace: Workspace, device: str | None) -> bool:
    return count_leases(workspace, queue_for(workspace, device))[0] > 0
