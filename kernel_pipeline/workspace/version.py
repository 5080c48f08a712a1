"""The record of a model version. It never changes once it is decided on."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, model_validator

from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.runtime.model_file import VersionInfo
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import (
    BARRED_ORACLES,
    CUT_PICKS,
    Metrics,
    has_figure,
    is_partial,
)


class ParentModel(BaseModel, frozen=True):
    """The related model that a version started from. The version holds its own copy."""

    key: str
    version: int
    share: float
    """Its part of each predicted log time."""


class Version(BaseModel, defer_build=True):
    key: str
    model_key: ModelKey | None = None
    """The parts of `key`. They are not known of every pruned version."""
    number: int
    created_at: datetime
    inputs_digest: str = ""
    """Digests the data and settings that it was trained on."""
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
    is_comparable: bool = True
    """Its held-out picks were chosen as `select` chooses, so the gate can compare them."""
    settles_roles: bool = True
    """Its drops were merged with one role for each column, and not each with its own fields."""
    follows_drops: bool = True
    """It leaves service when its drops feed another key, even if no person changed them."""
    picks_timed: float | None = None
    """The share of the held-out picks that were measured on their problem."""
    partial: bool = False
    """The oracle is only the best of some of the kernels that apply."""
    winners_only: bool = False
    toolchains: list[str] = []
    """Oldest first."""
    behind: int | None = None
    """The best earlier version, if this one did not reach it. The gate keeps that one in view."""
    files: dict[str, str] = {}
    """The checksum of each file in the version's folder."""
    scored: int = 0
    """The held-out problems whose pick has a result, even if they are too few for figures."""
    space: int = 0
    """How many kernels its family has, or 0 if that is not known. A family's file tells anew."""

    @model_validator(mode="after")
    def _withhold_thin_figures(self) -> Self:
        if self.figures:
            self.scored = self.figures.problems
        if not has_figure(self.scored):
            self.figures = None
        self.baselines = {
            name: figures
            for name, figures in self.baselines.items()
            if self.figures and has_figure(figures.problems)
        }
        return self

    @property
    def lacks_kernels(self) -> bool:
        """Whether it knows only a part of its family, so that no oracle of its is true."""
        return is_partial(self.space - self.kernels - len(self.retired), self.space)

    @property
    def has_partial_oracles(self) -> bool:
        return self.partial or self.lacks_kernels

    @property
    def at_most(self) -> bool:
        """Whether its figures are upper bounds: by their oracles, or by assumed times."""
        return self.has_partial_oracles or not {CUT_PICKS, BARRED_ORACLES}.isdisjoint(self.note_ids)

    def notes_of(self, note_id: str) -> list[str]:
        """Returns the texts of the notes with this id."""
        return [
            text for kind, text in zip(self.note_ids, self.notes, strict=True) if kind == note_id
        ]

    @classmethod
    def from_info(cls, info: VersionInfo) -> Self:
        """Returns the record that a selector carries."""
        return cls.model_validate(info.record)

    def info(self) -> VersionInfo:
        """Returns what a selector tells of this version."""
        shortlist = (self.figures and self.figures.shortlist) or self.kernels
        record = self.model_dump(mode="json")
        return VersionInfo(self.key, self.number, shortlist, self.caveat(), record)

    @property
    def newest_toolchain(self) -> str | None:
        named = self.toolchains or [drop.toolchain for drop in self.drops if drop.toolchain]
        return named[-1] if named else None

    def caveat(self) -> str | None:
        """Returns what must be said wherever this version's figures are shown, if anything."""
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
        if self.partial and self.picks_timed is not None and self.picks_timed < 0.995:
            reasons.append(f"only {self.picks_timed:.0%} of the held-out picks had a timing")
        if self.figures and CUT_PICKS in self.note_ids:
            reasons.append("some picks were cut from the table, and their times are assumed")
        if not reasons:
            return None
        text = f"partial figures: {', and '.join(reasons)}"
        if self.figures:
            text += f". Its efficiency is {efficiency_text(self.figures.mean, self.at_most)}"
        return text

    def by_method(self) -> dict[str, Metrics]:
        """Returns the figures of what is served, and then those of the baselines."""
        return ({self.predictor: self.figures} if self.figures else {}) | self.baselines
