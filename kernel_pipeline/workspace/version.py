"""The record of a model version. It never changes once it is decided on."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, model_validator

from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.runtime.model_file import VersionInfo
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import (
    BARRED_ORACLES,
    CUT_PICKS,
    LEAST_SCORED,
    NEARLY_COMPLETE,
    TOO_LITTLE_DATA,
    Metrics,
)

RULES = 3
"""Under rules 1, a held-out pick was chosen only among the kernels timed on its problem, a timing
outranked a newer failure, and toolchains were ordered by all their digits. Under rules 2, a wrong
result barred only its own pair, and the faster of two nights' timings counted."""
_ALWAYS_STORED = (
    *(f"{name}.json" for name in ("features", "terms", "scope")),
    *(f"{name}.npy" for name in ("anchors", "reliable", "timed")),
    *(f"{name}.parquet" for name in ("kernels", "exceptions", "held_out", "problems", "newest")),
)


class ParentModel(BaseModel, frozen=True):
    """The related model that a version started from. The version holds its own copy."""

    key: str
    version: int
    share: float
    """Its part of each predicted log time."""


class Version(BaseModel):
    key: str
    number: int
    created_at: datetime
    fingerprint: str
    settings: dict[str, Any]
    drops: list[DropRef]
    """Oldest first."""
    retired: list[str]
    problems: int
    kernels: int
    pairs: int
    serves_fixed_ranking: bool
    figures: Metrics | None
    """Of what is served, from out-of-fold picks. None with fewer than LEAST_SCORED."""
    baselines: dict[str, Metrics]
    notes: list[str]
    note_ids: list[str] = []
    """One for each note. Code goes by these, so a note's wording may change."""
    predictor: str = ""
    """The name of the one that is served."""
    source: ParentModel | None = None
    rules: int = 1
    """How its data was merged and its picks were judged. See RULES."""
    picks_timed: float | None = None
    """The share of the held-out picks that were measured on their problem."""
    partial: bool = False
    """The oracle is only the best of some of the kernels that apply."""
    winners_only: bool = False
    toolchains: list[str] = []
    """Oldest first."""
    behind: int | None = None
    """The best earlier version, if this one did not reach it. The gate keeps that one in view."""
    has_own_namespace: bool = False
    """As in the model's record, which may be lost."""
    files: dict[str, str] = {}
    """The checksum of each file in the version's folder."""
    scored: int = 0
    """The held-out problems whose pick has a result, even if they are too few for figures."""
    space: int = 0
    """How many kernels its family has, or 0 if that is not known. A family's file tells anew."""

    @model_validator(mode="after")
    def _qualify_rules_1(self) -> Self:
        """Marks the figures of rules 1 as partial, unless the data was dense."""
        if self.rules == 1:
            self.partial = self.pairs < NEARLY_COMPLETE * self.problems * self.kernels
            self.winners_only = self.kernels > 1 and self.pairs < 1.1 * self.problems
            self.picks_timed = 1.0 if self.figures and not self.partial else None
            if self.figures and self.partial:
                self.figures.shortlist = None
        return self

    @model_validator(mode="after")
    def _fill_in_format_1(self) -> Self:
        """Works out what a record of workspace format 1 does not say."""
        self.predictor = self.predictor or ("fixed" if self.serves_fixed_ranking else "model")
        if not self.note_ids:
            self.note_ids = [
                TOO_LITTLE_DATA if text.startswith("too little data") else "" for text in self.notes
            ]
        return self

    @model_validator(mode="after")
    def _withhold_thin_figures(self) -> Self:
        if self.figures:
            self.scored = self.figures.problems
        if self.scored < LEAST_SCORED:
            self.figures = None
        self.baselines = {
            name: each
            for name, each in self.baselines.items()
            if self.figures and each.problems >= LEAST_SCORED
        }
        return self

    @property
    def lacks_kernels(self) -> bool:
        """Tells whether it knows only a part of its family, so that no oracle of its is true."""
        return self.kernels + len(self.retired) < NEARLY_COMPLETE * self.space

    @property
    def has_partial_oracles(self) -> bool:
        return self.partial or self.lacks_kernels

    @property
    def at_most(self) -> bool:
        """Tells whether its figures are upper bounds: by their oracles, or by assumed times."""
        return self.has_partial_oracles or not {CUT_PICKS, BARRED_ORACLES}.isdisjoint(self.note_ids)

    def notes_of(self, note_id: str) -> list[str]:
        """Gives the texts of the notes with this id."""
        return [text for own, text in zip(self.note_ids, self.notes, strict=True) if own == note_id]

    @classmethod
    def from_info(cls, info: VersionInfo) -> Self:
        """Gives back the record that a selector carries."""
        return cls.model_validate(info.record)

    def info(self) -> VersionInfo:
        """Gives what a selector tells of this version."""
        shortlist = (self.figures and self.figures.shortlist) or self.kernels
        record = self.model_dump(mode="json")
        return VersionInfo(self.key, self.number, shortlist, self.caveat(), record)

    @property
    def newest_toolchain(self) -> str | None:
        named = self.toolchains or [drop.toolchain for drop in self.drops if drop.toolchain]
        return named[-1] if named else None

    def expected_files(self) -> dict[str, str]:
        """Gives each file's checksum. Rules 1 kept none, so the record must tell what exists."""
        if self.files:
            return self.files
        one_network = self.problems >= 2500 and self.kernels <= 24
        networks = range(1 if one_network else self.settings["networks"])
        names = [*_ALWAYS_STORED, *(f"network_{number}.npz" for number in networks)]
        if self.scored:
            names.append("trees.json")
        return dict.fromkeys(["quality.json", *(f"model/{name}" for name in names)], "")

    def caveat(self) -> str | None:
        """Gives what must be said wherever this version's figures are shown, if anything."""
        if self.winners_only:
            return (
                "winners only: nearly every problem has one timed kernel, so the data cannot show"
                " how much slower another pick is"
            )
        reasons = []
        if self.lacks_kernels:
            reasons.append(f"it knows only {self.kernels:,} of its family's {self.space:,} kernels")
        if self.partial:
            reasons.append("each oracle is only the best of the kernels timed on its problem")
        if self.partial and self.picks_timed is not None:
            reasons.append(f"{self.picks_timed:.0%} of the held-out picks had a timing")
        if self.figures and CUT_PICKS in self.note_ids:
            reasons.append("some picks were cut from the table, and their times are assumed")
        if not reasons:
            return None
        text = f"partial figures: {', and '.join(reasons)}"
        if self.figures:
            text += f". Its efficiency is {efficiency_text(self.figures.mean, self.at_most)}"
        return text

    def by_method(self) -> dict[str, Metrics]:
        """Gives the figures of what is served, and then those of the baselines."""
        return ({self.predictor: self.figures} if self.figures else {}) | self.baselines
