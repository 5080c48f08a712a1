"""Reads a sheet of an Excel workbook as CSV, so that it meets the same readers as any table."""

import csv
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, time
from pathlib import Path
from typing import Any

from kernel_pipeline.common import limits
from kernel_pipeline.runtime.errors import PipelineError, Unreadable, some_of


def is_workbook(path: Path) -> bool:
    """Goes by the content, since a drop's copy has no suffix."""
    try:
        with path.open("rb") as file:
            return file.read(2) == b"PK" and "xl/workbook.xml" in zipfile.ZipFile(file).namelist()
    except (OSError, zipfile.BadZipFile):  # reading it will give the cause
        return False


@contextmanager
def as_text_file(
    path: Path, is_wanted: Callable[[Path], bool], advice: str, sheet: str | None = None
) -> Iterator[Path]:
    """Yields a file as it is, or of a workbook the named sheet, or else the one that `is_wanted`.

    A row keeps its number as its line's. `advice` says what to do if several are wanted.
    """
    if not is_workbook(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
        sheets = {each.title: each for each in _load(path).worksheets}
        if sheet is not None and sheet not in sheets:
            raise PipelineError(f"it has no sheet {sheet!r}, only {some_of(sheets, 20)}")
        files = {
            title: _write(own, Path(folder, f"{place}.csv"))
            for place, (title, own) in enumerate(sheets.items())
            if sheet in (None, title)
        }
        wanted = [title for title, file in files.items() if len(files) == 1 or is_wanted(file)]
        if len(wanted) > 1:
            raise PipelineError(f"the sheets {some_of(wanted, 20)} could each be meant: {advice}")
        # If none is wanted, the largest gives the most telling refusal.
        yield files[wanted[0]] if wanted else max(files.values(), key=lambda p: p.stat().st_size)


def _load(path: Path) -> Any:
    import openpyxl  # a slow import

    with path.open("rb") as file, warnings.catch_warnings():
        if sum(e.file_size for e in zipfile.ZipFile(file).infolist()) > limits.MAX_WORKBOOK_BYTES:
            most = limits.MAX_WORKBOOK_BYTES // limits.MIB
            raise PipelineError(f"the workbook unpacks to more than {most} MiB: save it as CSV")
        warnings.simplefilter("ignore")  # of styles and extensions that it does not keep
        try:
            book = openpyxl.load_workbook(file, data_only=True, keep_links=False)
        except MemoryError:
            raise
        except Exception as error:  # of zip, XML or openpyxl, each with its own kinds
            if isinstance(error, OSError) and error.errno:
                raise Unreadable(f"cannot be read: {error.strerror}") from None
            raise PipelineError(f"the workbook is damaged: {str(error)[:200]}") from None
    if not book.worksheets:
        raise PipelineError("the workbook has no sheet of cells")
    return book


def _write(sheet: Any, path: Path) -> Path:
    # Going through the rows would make every empty cell up to the last one that has a style.
    cells = {place: cell.value for place, cell in sheet._cells.items() if cell.value is not None}
    for merged in sheet.merged_cells.ranges:
        if (value := cells.get((merged.min_row, merged.min_col))) is not None:
            # It holds for each row that it spans. Across columns it is a title.
            rows = range(merged.min_row, merged.max_row + 1)
            cells |= {(row, merged.min_col): value for row in rows}
    height, width = (max((place[axis] for place in cells), default=0) for axis in (0, 1))
    if width > limits.MAX_COLUMNS or height * width > limits.MAX_SHEET_CELLS:
        raise PipelineError(
            f"sheet {sheet.title!r} spans more than {limits.MAX_COLUMNS:,} columns or"
            f" {limits.MAX_SHEET_CELLS:,} cells"
        )
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [_text(cells.get((row, column), "")) for column in range(1, width + 1)]
            for row in range(1, height + 1)
        )
    return path


def _text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return " ".join(str(value).splitlines())
