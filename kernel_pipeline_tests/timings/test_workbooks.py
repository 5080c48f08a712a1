import zipfile

import openpyxl
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, read
from kernel_pipeline.common import limits
from kernel_pipeline_tests.support import call, drop, ingest, timings

TABLE = timings(3).round(6)
ROWS = [list(TABLE), *TABLE.to_numpy().tolist()]
COLUMNS = ["kernel_name", "m", "n", "k", "latency_ms"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_among_notes_and_under_a_title_reads_as_its_csv(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    titled = [["Night of 3 March"], [], *([None, *row] for row in ROWS)]
    path = workbook(tmp_path / "t.xlsx", Notes=[["ask before you edit"]], Times=titled)
    from_sheet, clean = (read(file, device="h200")[COLUMNS] for file in (path, tmp_path / "t.csv"))
    pd.testing.assert_frame_equal(from_sheet, clean)


def test_of_several_sheets_one_must_be_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Old=ROWS, New=ROWS[:5])
    with pytest.raises(PipelineError, match=r"t\.xlsx: the sheets Old, New .* `sheet:`"):
        read(path, device="h200")
    assert len(read(path, device="h200", sheet="New")) == 4
    with pytest.raises(PipelineError, match="no sheet 'Mid', only Old, New"):
        read(path, device="h200", sheet="Mid")


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Times=ROWS)
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("B2:B19")
    book.save(path)
    assert read(path, device="h200")["m"].tolist() == TABLE["m"].tolist()


def test_a_workbook_is_a_drop_and_a_list_of_problems(workspace, tmp_path):
    folder = drop(workspace, "other.csv", timings(2, seed=1)).parent
    workbook(folder / "t.xlsx", Times=ROWS)
    workbook(folder / "~$t.xlsx", Lock=[])
    assert [result.status for result in ingest(workspace)] == ["ingested"] * 2
    path = workbook(tmp_path / "p.xlsx", Shapes=[["M", "N", "K", "calls"], [8, 32000, 64, 1200]])
    assert call("workload", path).table[["n", "count"]].to_numpy().tolist() == [[32000, 1200]]


def test_a_damaged_or_huge_workbook_is_refused_with_the_cause(tmp_path, monkeypatch):
    path = workbook(tmp_path / "t.xlsx", Times=ROWS)
    with zipfile.ZipFile(tmp_path / "bad.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<")
    with pytest.raises(PipelineError, match=r"bad\.xlsx: the workbook is damaged"):
        read(tmp_path / "bad.xlsx", device="h200")
    book = openpyxl.load_workbook(path)
    book.active["ZZ1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(PipelineError, match="20,000,000 cells"):
        read(tmp_path / "far.xlsx", device="h200")
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(PipelineError, match="unpacks to more than"):
        read(path, device="h200")


def test_a_cell_means_what_the_sheet_shows(tmp_path):
    rows = [[*ROWS[0], "mismatch_pct"], *([*row[:4], 1.125, 0] for row in ROWS[1:])]
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx", Times=rows, Old=ROWS[:5]))
    book["Old"].sheet_state = "hidden"
    book["Times"]["E2"], book["Times"]["F3"] = "1,5", 0.4
    book["Times"]["F3"].number_format = "0.0%"
    book.save(tmp_path / "t.xlsx")
    rows = read(tmp_path / "t.xlsx", device="h200")
    assert rows["error"][1].startswith("wrong result")
    assert rows["latency_ms"][2:].tolist() == [1.125] * (len(TABLE) - 2)


def test_a_formula_that_was_never_calculated_is_no_empty_cell(tmp_path):
    path = workbook(tmp_path / "p.xlsx", Shapes=[list("mnk"), [8, 8, 8], ["=A2*2", "=B2", "=C2"]])
    assert "cell A3 of sheet 'Shapes' has a formula that was never" in call("workload", path).err
