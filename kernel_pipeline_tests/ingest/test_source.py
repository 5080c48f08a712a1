import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.ingest.sidecars import read_sidecars


def measured_at(tmp_path, text):
    (tmp_path / "source.yaml").write_text(f"measured_at: {text}\n")
    return read_sidecars(tmp_path / "a.csv").measured_at.isoformat()


@pytest.mark.parametrize("day", ["2026-03-04", "2026/03/04", "2026.3.4"])
def test_a_date_that_starts_with_its_year_is_read(tmp_path, day):
    assert measured_at(tmp_path, day) == "2026-03-04T00:00:00"
    assert measured_at(tmp_path, f"{day} 18:30+01:00") == "2026-03-04T18:30:00+01:00"


@pytest.mark.parametrize("text", ["03/04/2026", "2026/13/04", "last night"])
def test_any_other_date_is_refused_in_plain_words(tmp_path, text):
    with pytest.raises(PipelineError, match=f"measured_at: '{text}' is not a date such as 2026-"):
        measured_at(tmp_path, text)
