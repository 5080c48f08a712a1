import gzip
import re
import shutil
from csv import field_size_limit
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernel_pipeline
from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common import streams
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.timings.summarize import summarize
from kernel_pipeline_tests.support import catch_up, drop, normalize, timings
from kernel_pipeline_tests.timings.samples import csv, driver_rows

CLEAN = csv(driver_rows()[:18])
COMPARED = ["kernel_name", "m", "n", "k", "latency_ms", "tflops", "is_valid"]


def each_line(change):
    return lambda lines: [change(line) for line in lines]


# In the order that they can be applied in.
HABITS = {
    "12.0": each_line(
        lambda line: ",".join(f"{c}.0" if c.isdigit() else c for c in line.split(","))
    ),
    "notes": lambda lines: [
        line + ("," + ("Notes" if i == 0 else "" if i % 3 else f"rerun {i}"))
        for i, line in enumerate(lines)
    ],
    "header case": lambda lines: [lines[0].upper(), *lines[1:]],
    "repeated header": lambda lines: [*lines[:7], lines[0], *lines[7:]],
    "total": lambda lines: [*lines, "Total,,,,,,1.5" + "," * (lines[0].count(",") - 6)],
    "trailing separator": each_line(lambda line: line + ","),
    "spaces": each_line(lambda line: line.replace(",", " , ")),
    "decimal commas": each_line(lambda line: line.replace(",", ";").replace(".", ",")),
    "blank lines": lambda lines: [*lines[:4], "", *lines[4:], ""],
    "title": lambda lines: ["Night run, rack 4", "# by the cron job", *lines],
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return normalize(tmp_path_factory.mktemp("clean"), CLEAN)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    habits=st.sets(st.sampled_from(list(HABITS))),
    tabs=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    ends_with_newline=st.booleans(),
)
def test_any_mix_of_habits_reads_as_the_clean_file(
    tmp_path_factory, clean, habits, tabs, newline, encoding, ends_with_newline
):
    folder = tmp_path_factory.mktemp("habits")
    lines = CLEAN.splitlines()
    for name, habit in HABITS.items():
        lines = habit(lines) if name in habits else lines
    text = newline.join(lines) + (newline if ends_with_newline else "")
    if tabs:
        text = text.replace(";" if "decimal commas" in habits else ",", "\t")
    table = normalize(folder, text.encode(encoding))
    pd.testing.assert_frame_equal(table.rows[COMPARED], clean.rows[COMPARED])
    assert table.problem_columns == clean.problem_columns


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(cut=st.integers(len(CLEAN) // 2, len(CLEAN)))
def test_a_cut_never_changes_a_valid_row(tmp_path_factory, clean, cut):
    rows = normalize(tmp_path_factory.mktemp("cut"), CLEAN[:cut]).rows
    valid = rows.index[rows["is_valid"]]
    assert len(valid) >= CLEAN[:cut].count("\n") - 1
    assert rows.loc[valid, COMPARED].astype(str).equals(clean.rows.loc[valid, COMPARED].astype(str))


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *(("", name) for name in ("utf-8", "cp1252", "utf-16-le", "utf-16-be")),
        *(("\ufeff", f"utf-{name}") for name in ("8", "16-le", "16-be", "32-le", "32-be")),
    ],
)
def test_each_encoding_gives_the_same_text_in_chunks_of_any_size(tmp_path, mark, encoding):
    text = "kernel;time (µs)\nplain;1\ngröße;–\ncafé"
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress((mark + text.replace("\n", "\r\n")).encode(encoding)))
    for size in (4, 5, 1000):
        assert b"".join(streams.utf8_chunks(path, size)).decode() == text


def test_a_stray_byte_in_a_name_is_pointed_out_and_spoils_no_other_text(tmp_path):
    lines = ["kernel,m,n,k,latency_ms,host", "a1,8,8,8,1.5,zoë", "a2,8,8,8,2.5,zoë", "a"]
    table = normalize(tmp_path, "\n".join(lines).encode() + b"\xe9,8,8,8,3.5,zo\xeb\n")
    assert table.rows["host"].tolist() == ["zoë"] * 3
    assert any("'aé' is not plain ASCII" in warning for warning in table.warnings)


def test_a_huge_quoted_cell_loads_and_the_hosts_csv_limit_stays(tmp_path):
    cell = "x," * 100_000
    table = normalize(tmp_path, f'kernel,m,n,k,latency_ms,notes\n#\na,8,8,8,1.5,"{cell}"\n')
    assert table.rows["notes"][0] == cell
    assert field_size_limit() < len(cell)


@pytest.mark.parametrize("size", [97, 1000])
def test_chunk_boundaries_change_nothing(tmp_path, monkeypatch, size):
    text = "\r\n".join(HABITS["repeated header"](CLEAN.splitlines())).encode("utf-16")
    expected = normalize(tmp_path, text).rows
    utf8_chunks = streams.utf8_chunks
    monkeypatch.setattr(
        streams, "utf8_chunks", lambda path, *sizes: utf8_chunks(path, *(sizes or [size]))
    )
    pd.testing.assert_frame_equal(normalize(tmp_path, text).rows, expected)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"latency_ms": 0, "tflops": 0}, "no timing"),
        ({"latency_ms": -1}, "no timing"),
        ({"latency_ms": "inf"}, "no timing"),
        ({"latency_ms": "", "tflops": ""}, "no timing"),
        ({"latency_ms": 1e-9, "tflops": ""}, "above peak"),
        ({"verified": False}, "wrong result: verified=False"),
        ({"non_zero": 0}, "wrong result: non_zero=0"),
        ({"M": "1o24"}, "unreadable: line 4, column m"),
        ({"M": 0}, "unreadable: line 4"),
        ({"tflops": 999}, "unreadable: line 4: latency and TFLOPS disagree"),
    ],
)
def test_a_bad_row_is_kept_with_its_reason_and_costs_only_itself(tmp_path, change, reason):
    rows = driver_rows()[:12]
    rows[2] |= change
    table = normalize(tmp_path, csv(rows))
    assert table.rows["is_valid"].tolist() == [index != 2 for index in range(12)]
    assert table.rows["error"][2].startswith(reason)
    assert sum(summarize(table).failures.values()) == 1


def test_rounded_latency_is_recomputed_and_bandwidth_uses_real_sizes(tmp_path):
    row = normalize(
        tmp_path, "kernel,m,n,k,latency_ms,tflops\ngemm_a_fp8,512,512,512,0.0,67.11\n"
    ).rows.iloc[0]
    assert row["latency_ms"] == pytest.approx(0.004, rel=1e-3)
    assert row["bandwidth_gb_s"] == pytest.approx(512 * 512 * (1 + 1 + 2) / 0.004 / 1e6, rel=1e-3)


def test_an_ambiguous_number_asks_for_the_decimal_mark(tmp_path):
    text = "kernel;m;n;k;latency_ms\na;8;8;8;1,234\n"
    with pytest.raises(PipelineError, match=r"line 2.*decimal"):
        normalize(tmp_path, text)
    assert normalize(tmp_path, text, decimal=",").rows["latency_ms"][0] == 1.234


def test_a_pattern_types_its_groups_and_without_one_the_name_is_guessed_at(tmp_path):
    text = "kernel,size,latency_ms,tflops\nscan_bf16_compv3_t64_True,8,1.5,0.125\n"
    guessed = normalize(tmp_path, text)
    assert guessed.rows.loc[0, ["op_type", "dtype", "pipeline"]].tolist() == [
        "scan",
        "bf16",
        "compv3",
    ]
    assert "guessed" in guessed.warnings[0]
    rows = normalize(tmp_path, text, kernel_pattern=r".*_t(?P<tile>\d+)_(?P<fused>\w+)").rows
    assert rows["tile"].dtype.kind == "i"
    assert rows["fused"].dtype.kind == "b"


@pytest.mark.parametrize(
    ("source", "device_cells", "outcome"),
    [
        ({"arch": "gfx942"}, "", "mi300a"),
        ({}, "gfx942:sramecc+:xnack-,304", "mi300x"),
        ({}, "gfx1100,70", "w7800"),
        ({}, "gfx1100,48", "rx7900xtx"),
        ({}, "", "the device is not known"),
        ({"device": "mi300x"}, "gfx942,228", "but the file says"),
        ({"device": "mi999"}, "", r"assets_config/devices.yaml"),
    ],
)
def test_the_device(tmp_path, source, device_cells, outcome):
    text = "kernel,m,n,k,latency_ms\na,8,8,8,1.5\n"
    if device_cells:
        text = f"kernel,m,n,k,latency_ms,arch,num_cus\na,8,8,8,1.5,{device_cells}\n"
    if outcome.isalnum():
        table = normalize(tmp_path, text, **{"device": None} | source)
        assert table.rows["device"][0] == outcome
        assert any(f"assuming {outcome}" in w for w in table.warnings) == (outcome != "w7800")
    else:
        with pytest.raises(PipelineError, match=outcome):
            normalize(tmp_path, text, **{"device": None} | source)


def test_a_wide_table_of_an_unknown_op_trains(workspace):
    length = np.arange(1, 61) * 100
    table = pd.DataFrame(
        {"case": range(60), "length": length, "short_us": length / 10, "long_us": 200 + length / 50}
    )
    drop(
        workspace,
        "scan.csv",
        table,
        op_type="scan",
        time_columns=["short_us", "long_us"],
        ignore="case",
    )
    catch_up(workspace)
    selector = Selector.load()
    assert [selector.best({"length": n}).kernel for n in (450, 5050)] == ["short", "long"]
    assert selector.best({"length": 450}).predicted_tflops is None


def test_a_sidecar_names_parameters_and_the_wrong_result_limit(tmp_path):
    table = (
        timings(2)
        .head(4)
        .assign(kernel="same", block=[1, 2, 4, 8], err=["0%", "7%", "1%", "0%"])
        .rename(columns={"kernel": "impl", "latency_ms": "t"})
    )
    roles = {
        "kernel_column": "impl",
        "time_column": "t",
        "time_unit": "s",
        "kernel_parameters": ["block"],
    }
    rows = normalize(
        tmp_path, table.to_csv(index=False), wrong_result={"column": "err", "limit": "5%"}, **roles
    ).rows
    assert rows["is_valid"].tolist() == [True, False, True, True]
    assert rows["kernel_name"].nunique() == 4
    assert rows["latency_ms"][0] == pytest.approx(1000 * table["t"][0])


def test_the_documented_sidecars_load_aiters_files(workspace, shared_data):
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    for name, sidecar in re.findall(r"```yaml\n# (\S+)\.source\.yaml\n(.*?)```", manual, re.DOTALL):
        shutil.copy(shared_data / "aiter" / name, workspace.inbox)
        (workspace.inbox / f"{name}.source.yaml").write_text(sidecar)
    catch_up(workspace)
    selectors = (Selector.load(model.key) for model in read_snapshot(workspace).models)
    assert sorted(selector.record.problems for selector in selectors) == [64, 2528]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_infinite_field_is_a_word_however_the_table_is_stored(tmp_path, suffix):
    rows = [(f"k{k}", n, 30.0 if n % 4 else float("inf"), 1.0) for n in range(1, 9) for k in (0, 1)]
    table = pd.DataFrame(rows, columns=["kernel", "size", "cap", "latency_ms"])
    getattr(table, f"to_{suffix}")(tmp_path / f"a.{suffix}", index=False)
    with pytest.warns(UserWarning, match="no known grammar"):
        rows = kernel_pipeline.read(tmp_path / f"a.{suffix}", device="h100")
    assert rows["is_valid"].all()
    assert (rows["cap"] == "inf").sum() == 4
