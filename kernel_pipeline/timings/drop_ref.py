"""A reference to one drop, as a version and a merge see it."""

from datetime import datetime

from pydantic import BaseModel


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
