import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.timings.sidecar import Sidecar, read_sidecars
from kernel_pipeline_tests.support import normalize


def measured_at(tmp_path, text):
    (tmp_path / "source.yaml").write_text(f"measured_at: {text}\n")
    return read_sidecars(tmp_path / "a.csv").measured_at.isoformat()


@pytest.mark.parametrize("day", ["2026-03-04", "2026/03/04", "2026.3.4", "20260304"])
def test_a_date_that_starts_with_its_year_is_read(tmp_path, day):
    assert measured_at(tmp_path, day) == "2026-03-04T00:00:00"
    assert measured_at(tmp_path, f"{day} 18:30+01:00") == "2026-03-04T18:30:00+01:00"


@pytest.mark.parametrize(
    "written", [202603041830, "20260304183000", "20260304_1830", "20260304T18:30"]
)
def test_a_time_in_digits_alone_is_that_time(written):
    assert Sidecar(measured_at=written).measured_at.isoformat() == "2026-03-04T18:30:00"


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ("1970-08-23T11:51:44Z", "2026-03-04T00:00:00"),
        ("1976-06-02T22:37:21.830000Z", "2026-03-04T18:30:00"),
        ("1999-01-02T00:00:00Z", "1999-01-02T00:00:00+00:00"),
    ],
)
def test_a_date_that_was_stored_as_seconds_is_repaired_and_keeps_its_id(tmp_path, stored, meant):
    assert Sidecar(measured_at=stored).given() == {"measured_at": stored}
    table = normalize(tmp_path, "kernel,n,latency_ms\na,1,1\n", measured_at=stored)
    assert table.measured_at.isoformat() == meant


@pytest.mark.parametrize(
    "text", ["03/04/2026", "2026/13/04", "last night", "20261304", "260304", "1772648000", "2026.3"]
)
def test_any_other_date_is_refused_in_plain_words(tmp_path, text):
    with pytest.raises(PipelineError, match=f"measured_at: '{text}' is not a date such as 2026-"):
        measured_at(tmp_path, text)
