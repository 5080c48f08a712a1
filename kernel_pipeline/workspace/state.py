"""The decisions about one model: which version serves, which drops are held back, and why."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.runtime.constraints import Suspects

Action = Literal["promoted", "refused", "held", "rolled back", "released", "withdrawn"]
Decider = Literal["gate", "validation", "person"]
NOTHING_VALID = "no valid timing is left: each kernel failed, gave wrong results, or is retired"


class Decision(BaseModel, defer_build=True):
    time: datetime
    action: Action
    version: int | None
    by: Decider
    reason: str
    rule: str = ""
    """The id of the gate's rule that decided. Code goes by it, so a reason's wording may change."""

    def describe(self) -> str:
        action = "rolled back to" if self.action == "rolled back" else self.action
        return f"{action}{f' version {self.version}' if self.version else ''}: {self.reason}"


class Contradiction(BaseModel, defer_build=True):
    """Newer timings put a version's picks below the pass mark."""

    time: datetime
    efficiency: float


class Acceptance(BaseModel, defer_build=True):
    """A person has accepted that a drop is slower."""

    time: datetime
    reason: str


class ModelState(BaseModel, defer_build=True):
    """One model's decisions. It is one file, so a decision and its effects land together."""

    key: str
    served: list[int] = []
    """Versions in the order that they went into service, less those that were rolled back."""
    pinned: bool = False
    awaiting_validation: int | None = None
    validated: list[int] = []
    """Versions for which hardware validation was tried, whatever came of it."""
    contradicted: dict[int, Contradiction] = {}
    """By version, of those that had passed on hardware."""
    latest: int = 0
    trained_on: str = ""
    """The digest of the data and settings that need no more training."""
    needs_retraining: bool = False
    """Another version is to be trained, although the data and settings are the same."""
    quarantined: dict[str, str] = {}
    """The reason, by drop."""
    awaiting_date: dict[str, str] = {}
    """By drop in quarantine, the undated drop that keeps its build from being ordered."""
    released: list[str] = []
    suspects: Suspects = Suspects()
    """What today's drops bar. It binds every version, also one that is pinned."""
    kept: list[int] = []
    """Versions that were pinned or exported, or whose failure held another back. Never pruned."""
    decisions: list[Decision] = []
    accepted: dict[str, Acceptance] = {}
    """By drop. Later ones are compared with its times."""
    retrained_instead_of: int | None = None
    """The damaged version in whose place another was trained."""
    is_lost: bool = False
    """The record was lost, and nobody has said since which version should serve."""

    @property
    def served_version(self) -> int | None:
        return self.served[-1] if self.served else None

    @property
    def to_validate(self) -> int | None:
        """The version that waits for validation, or else the served one."""
        return self.awaiting_validation or self.served_version

    @property
    def fallback(self) -> int | None:
        return self.served[-2] if len(self.served) > 1 else None

    @property
    def last_move(self) -> Decision | None:
        """Finds the decision that put the served version in service."""
        moves = [move for move in self.decisions if move.action in ("promoted", "rolled back")]
        return moves[-1] if moves else None

    def record(
        self, action: Action, version: int | None, by: Decider, reason: str, rule: str = ""
    ) -> Decision:
        now = datetime.now(UTC)
        self.decisions.append(
            Decision(time=now, action=action, version=version, by=by, reason=reason, rule=rule)
        )
        return self.decisions[-1]

    def promote(self, version: int, by: Decider, reason: str, rule: str = "") -> Decision:
        self.served = [*(other for other in self.served if other != version), version]
        self.awaiting_validation = None
        self.is_lost = False
        if by == "person":  # a retraining must not undo their choice
            self.needs_retraining = False
        return self.record("promoted", version, by, reason, rule)

    def roll_back(self, version: int, by: Decider, reason: str) -> Decision:
        """Puts `version` back in service. What served after it is no fallback any more."""
        position = self.served.index(version) if version in self.served else -1
        self.served = [*self.served[:position], version]
        self.awaiting_validation = None
        self.is_lost = False
        self.needs_retraining = False
        return self.record("rolled back", version, by, reason)

    def keep(self, version: int) -> None:
        self.kept = sorted({*self.kept, version})
