"""Reasons why a kernel cannot run a problem."""

from collections.abc import Mapping
from typing import Any

Parameters = Mapping[str, Any]
"""Kernel parameters by name, as arrays that broadcast with the fields. NaN means not known."""


class Rule(str):
    """A reason, which reads as its message. Models store its `id`, so the wording may change."""

    id: str

    def __new__(cls, id: str, message: str) -> "Rule":
        rule = super().__new__(cls, message)
        rule.id = id
        return rule

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.id, str(self))


class HardRule(Rule):
    """A rule whose breach stops a program. A timing excuses only the pair that was timed."""


OTHER_DIMENSIONS = Rule("ndim", "a 2-D kernel cannot run a 3-D problem, nor the reverse")
TILES_TOO_LARGE = Rule("shared_memory", "its tiles do not fit in shared memory")
UNTRIED_AND_LARGE = Rule(
    "untried_and_large", "its stages exceed shared memory, and no timing shows that they fit"
)
RULED_OUT = Rule("where", "the `where` of its family rules it out")
EXPECTED_TO_FAIL = Rule("expected_to_fail", "the model expects it to fail, as like pairs did")
WRONG_RESULTS = Rule(
    "wrong_results", "it has given wrong results, or is implausibly fast and was never checked"
)
FAILED_BEFORE = Rule("failed_before", "it failed on this very problem")
NOT_LISTED = Rule(
    "not_listed", "the data lists every kernel that applies to this very problem, and not this one"
)
