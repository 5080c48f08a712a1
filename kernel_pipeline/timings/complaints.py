"""Refuses a file that tells of a wrong result without saying whose it is."""

import re
from collections.abc import Collection

from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import PipelineError, some_of

COMPLAINT = re.compile(
    r"(?i)incorrect results?!|(verification|validation|check) failed"
    r"|^(error: *)?(mismatch|wrong result|incorrect result)\b"
)
"""How a line of a tool's own output, which is no row, tells of a wrong result."""


def refuse_loose_complaints(lines: Collection[int], advice: str) -> None:
    """Raises if there are such lines, since any kernel that seems valid may be the wrong one."""
    if lines:
        raise PipelineError(
            f"{counted(len(lines), 'complaint')} of a wrong result cannot be matched to a kernel"
            f" and a problem (line {some_of(sorted(lines))}), so no timing here can be trusted:"
            f" {advice}"
        )
