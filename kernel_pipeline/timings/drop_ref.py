"""A reference to one drop, as a version and a merge see it."""

from datetime import datetime

from pydantic import BaseModel

NOT_ONE_PAIR = "(the kernel failed on several problems, and is barred from all)"
"""A validation ends a reason with this, so that none of the kernel's earlier timings count."""


class DropRef(BaseModel, frozen=True):
    id: str
    name: str
    time: datetime
    toolchain: str | None
    valid_rows: int
    is_feedback: bool = False
    """A validation wrote it, to list the pairs that failed on the device."""
    barred_kernels: tuple[str, ...] = ()
    """The kernels that failed so often that none of their earlier timings count."""
