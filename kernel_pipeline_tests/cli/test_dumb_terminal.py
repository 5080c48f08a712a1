"""Tables on a terminal that has no cursor control, such as an editor's shell or a CI log."""

from kernel_pipeline.cli.terminal import table_lines


def test_a_wide_table_keeps_every_cell(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then takes any stream for a terminal
    row = {"problem": "p" * 70, "pick": "k" * 40, "efficiency": "99.5%"}
    assert table_lines([row], None)[-1].split() == list(row.values())
