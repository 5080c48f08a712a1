"""A reference to one drop, as a version and a merge see it."""

from datetime import datetime

from pydantic import BaseModel

FEEDBACK_PREFIX = "validation_failures_"
NOT_ONE_PAIR = "(the kernel failed on several problems, and is barred from all)"
"""A validation ends a reason with this, so that none of the kernel's earlier timings count."""


class DropRef(BaseModel, frozen=True):
    id: str
    name: str
    time: datetime
    toolchain: str | None
    valid_rows: int

    @property
    def is_feedback(self) -> bool:
        """Tells whether a validation wrote it, to tell of pairs that failed on the device."""
        return not self.valid_rows and self.name.rpartition("/")[2].startswith(FEEDBACK_PREFIX)
