"""The record of a model's exports, and their figures."""

from pydantic import BaseModel

from kernel_pipeline.export.figures import CurvePoint, HeaderFigure


class Published(BaseModel):
    version: int
    stamp: str
    options: dict[str, str | float | None] = {}
    formats: list[str] | None = None
    """Those that the folder holds. An earlier release did not note them."""
    files: list[str] = []
    checksums: dict[str, str] = {}
    header: HeaderFigure | None = None
    shortlist: int = 0
    kernels: list[str] = []
    chosen_by: str | None = None
    curve: list[CurvePoint] = []
    problem: str | None = None
    """Why the header, or everything, was not exported."""
    is_behind: bool = False
    """No complete set could take this one's place, so it is not what `stamp` calls for."""


class FailedExport(BaseModel):
    stamp: str
    """Of the exports that were wanted."""
    cause: str
