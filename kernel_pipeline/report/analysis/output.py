"""Writes analyses to a folder."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from kernel_pipeline.common.files import atomic
from kernel_pipeline.common.text import for_spreadsheet
from kernel_pipeline.data.frames import is_text
from kernel_pipeline.data.measurements import stack
from kernel_pipeline.ingest import cells
from kernel_pipeline.report.analysis.drawing import png
from kernel_pipeline.report.analysis.metrics import Analysis
from kernel_pipeline.report.analysis.plots import plots


def write_plots(analysis: Analysis, wanted: list[str], folder: Path) -> list[Path]:
    written = []
    for name, page in plots(analysis, wanted):
        with atomic(folder / name) as draft:
            draft.write_bytes(png(page))
        written.append(folder / name)
    return written


def write_metrics(analyses: Mapping[tuple[str, str], Analysis], target: Path) -> None:
    """`analyses` go by file and model key."""
    table = stack(
        [
            a.rows.assign(
                file=file,
                model=key,
                num_cus=a.device.num_cus,
                **a.key.parts(),
            )
            for (file, key), a in analyses.items()
        ]
    )
    for name in (name for name in table if is_text(table[name])):
        codes, texts = cells.distinct_text(table[name])
        table[name] = pd.array([for_spreadsheet(text) for text in texts], "str").take(codes)
    with atomic(target) as draft:
        table.rename(columns=for_spreadsheet).to_csv(draft, index=False)
