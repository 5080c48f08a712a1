"""Reads a sheet of an Excel workbook as CSV, so that it meets the same readers as any table."""

import csv
import re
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
    """Whether a file is a workbook, by its content, since a drop's copy has no suffix."""
    try:
        with path.open("rb") as file:
            return file.read(2) == b"PK" and "xl/workbook.xml" in zipfile.ZipFile(file).namelist()
    except zipfile.BadZipFile:
        return False
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None


@contextmanager
def as_text_file(
    path: Path, is_wanted: Callable[[Path], bool], advice: str, sheet: str | None = None
) -> Iterator[Path]:
    """Yields a file as it is, or of a workbook the named sheet, or the visible one `is_wanted`.

    A row keeps its number as its line's. `advice` says what to do if several are wanted.
    """
    if not is_workbook(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
        sheets = {worksheet.title: worksheet for worksheet in _load(path, values=True).worksheets}
        if sheet is not None and sheet not in sheets:
            raise PipelineError(f"it has no sheet {sheet!r}, only {some_of(sheets, 20)}")
        shown = [title for title, worksheet in sheets.items() if worksheet.sheet_state == "visible"]
        files = {
            title: _write(sheets[title], Path(folder, f"{place}.csv"))
            for place, title in enumerate((shown or sheets) if sheet is None else [sheet])
        }
        wanted = [title for title, file in files.items() if len(files) == 1 or is_wanted(file)]
        if len(wanted) > 1:
            raise PipelineError(f"the sheets {some_of(wanted, 20)} could each be meant: {advice}")
        # If none is wanted, the largest gives the most telling refusal.
        title = wanted[0] if wanted else max(files, key=lambda name: files[name].stat().st_size)
        _check_is_calculated(path, sheets[title])
        yield files[title]


def _check_is_calculated(path: Path, sheet: Any) -> None:
    """Refuses a formula with no value, as a script leaves it. It would read as an empty cell."""
    gaps = [at for at, cell in sheet._cells.items() if cell.value is None and cell.data_type == "n"]
    as_typed = _load(path, values=False)[sheet.title] if gaps else None
    for cell in (as_typed.cell(*at) for at in gaps if as_typed):
        if cell.data_type == "f":
            raise PipelineError(
                f"cell {cell.coordinate} of sheet {sheet.title!r} has a formula that was never"
                " calculated: open the workbook in a spreadsheet, and save it"
            )


def _load(path: Path, *, values: bool) -> Any:
    import openpyxl  # a slow import

    with path.open("rb") as file, warnings.catch_warnings():
        if sum(e.file_size for e in zipfile.ZipFile(file).infolist()) > limits.MAX_WORKBOOK_BYTES:
            most = limits.MAX_WORKBOOK_BYTES // limits.MIB
            raise PipelineError(f"the workbook unpacks to more than {most} MiB: save it as CSV")
        warnings.simplefilter("ignore")  # of styles and extensions that it does not keep
        try:
            book = openpyxl.load_workbook(file, data_only=values, keep_links=False)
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
    cells = {place: _text(cell) for place, cell in sheet._cells.items() if cell.value is not None}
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
            [cells.get((row, column), "") for column in range(1, width + 1)]
            for row in range(1, height + 1)
        )
    return path


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date | time):
        return value.isoformat()
    if cell.data_type != "n":
        return " ".join(str(value).splitlines())
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return f"{value * 100:.12g}%"
    # With a fourth decimal, no other cell can make its point pass for a thousands separator.
    return re.sub(r"\.[0-9]{3}$", r"\g<0>0", str(value))
