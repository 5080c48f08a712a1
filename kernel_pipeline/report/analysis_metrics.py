"""Arithmetic intensity, occupancy and work imbalance of each problem's best kernels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.text import figure, for_spreadsheet
from kernel_pipeline.report.tables import Row
from kernel_pipeline.runtime.dtypes import element_bytes, output_dtype
from kernel_pipeline.runtime.geometry import Footprint, Geometry, tiles_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import distinct_parameters, family_named
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.cells import map_text
from kernel_pipeline.timings.frames import group_codes, is_text
from kernel_pipeline.timings.measurements import Normalized, stack
from kernel_pipeline.timings.training_set import TrainingSet

METRICS = ("arithmetic_intensity", "occupancy", "work_imbalance")


@dataclass(frozen=True)
class Analysis:
    key: ModelKey
    device: Device
    rows: pd.DataFrame
    """The chosen rows, with the metrics."""
    problem_columns: list[str]
    parameters: list[str]
    """The numeric kernel parameters that vary among all rows."""
    valid_rows: int
    problems: int

    def correlations(self) -> pd.DataFrame:
        """Returns Pearson's r over the chosen rows, one row a parameter. NaN for a constant."""
        table = self.rows[[*self.parameters, *METRICS]].astype(float)
        return table.corr().loc[self.parameters, list(METRICS)]


Analyses = dict[tuple[str, str], Analysis]
"""Analyses by file and model key."""


def analyze(
    key: ModelKey,
    device: Device,
    table: Normalized,
    threshold: str = "m",
    percent: float = 5,
    cus: int | None = None,
) -> Analysis:
    """Chooses each problem's best rows, and adds their metrics. `cus` replaces the device's."""
    valid = table.rows[table.rows["is_valid"].to_numpy(bool)]
    problem = group_codes(valid, table.problem_columns)
    speed = valid["tflops"] if valid["tflops"].notna().all() else 1 / valid["latency_ms"]
    by_problem = speed.groupby(problem)
    if threshold == "qn":
        least = by_problem.quantile(1 - percent / 100).to_numpy()[problem]
    else:
        share = 1 - percent / 100 if threshold == "mn" else 1
        least = by_problem.transform("max").to_numpy() * share
    chosen = np.flatnonzero(speed.to_numpy() >= least)
    chosen = chosen[np.lexsort((-speed.to_numpy()[chosen], problem[chosen]))]
    columns = ["kernel_name", *table.problem_columns, *table.kernel_columns, "latency_ms", "tflops"]
    rows = valid.iloc[chosen][columns].reset_index(drop=True)
    if cus and cus not in (device.num_cus, device.num_wgps):
        device = device.model_copy(update={"num_cus": cus})
    distinct = distinct_parameters(table.kernel_columns)
    varying = [name for name in distinct if not is_text(valid[name]) and valid[name].nunique() > 1]
    rows = rows.assign(**_metrics(key, device, rows, table))
    problems = len(np.unique(problem))
    return Analysis(key, device, rows, table.problem_columns, varying, len(valid), problems)


def analyze_training_set(data: TrainingSet) -> Analysis:
    """Analyzes the best kernel of each problem in a training set."""
    best = data.with_pairs(data.efficiency() == 1)
    fields = data.problems.iloc[best.problem].reset_index(drop=True)
    kernels = data.kernels.iloc[best.kernel].reset_index()
    latency = best.pairs["latency_ms"]
    rows = fields.assign(**{name: kernels[name] for name in kernels if name not in fields})
    rows = rows.assign(latency_ms=latency, tflops=best.pairs["gflop"] / latency, is_valid=True)
    parameters = [name for name in data.kernels if name not in fields]
    table = Normalized(rows, list(data.problems), parameters)
    return analyze(data.about.key, data.about.device, table)


def _metrics(
    key: ModelKey, device: Device, rows: pd.DataFrame, table: Normalized
) -> dict[str, np.ndarray | float]:
    def numbers(names: list[str]) -> dict[str, np.ndarray]:
        numeric = (name for name in names if not is_text(rows[name]))
        return {name: rows[name].to_numpy(np.float64, na_value=np.nan) for name in numeric}

    fields = numbers(table.problem_columns)
    input_bytes = element_bytes(key.dtype) or np.nan
    op = op_by_columns(key.op_type, fields)
    metrics: dict[str, np.ndarray | float] = dict.fromkeys(METRICS, np.nan)
    view = family_named(key.family).tiled_view(key, op, fields)
    elements = op.elements(fields, key.variant)
    if view is None or elements is None:
        return metrics
    output_bytes = element_bytes(output_dtype(key.dtype or "")) or input_bytes
    if "out_dtype" in rows:
        sizes = rows["out_dtype"].astype("str").map(element_bytes)
        output_bytes = sizes.astype(float).fillna(output_bytes).to_numpy()
    _, m, n, k = view
    metrics["arithmetic_intensity"] = op.flops(fields) / (
        elements[0] * input_bytes + elements[1] * output_bytes
    )
    metrics["intensity_per_element"] = m * n * k / (m * n + m * k + n * k)
    metrics |= {"gemm_m": m, "gemm_n": n, "gemm_k": k}
    if tiles := tiles_of(numbers(table.kernel_columns)):
        tiles = tiles._replace(split=np.fmax(tiles.split, fields.get("split_k", 1)))
        workgroups = Geometry(
            view, Footprint(tiles, device.properties(key.dtype), input_bytes)
        ).workgroups
        waves = workgroups * tiles.waves
        simds = device.num_cus * device.simds_per_cu
        metrics |= {"occupancy": waves / simds, "work_imbalance": -waves % simds / simds}
        metrics |= {"workgroups": workgroups, "waves_per_workgroup": tiles.waves}
    return metrics


def metrics_text(analyses: Analyses) -> str:
    frames = [
        analysis.rows.assign(
            file=file, model=key, num_cus=analysis.device.num_cus, **analysis.key.parts()
        )
        for (file, key), analysis in analyses.items()
    ]
    table = stack(frames)
    for name in (name for name in table if is_text(table[name])):
        table[name] = map_text(table[name], for_spreadsheet).array
    return table.rename(columns=for_spreadsheet).to_csv(index=False)


def best_rows(analysis: Analysis, most: int) -> list[Row]:
    op = op_by_columns(analysis.key.op_type, analysis.problem_columns)
    return [
        {
            "problem": describe({name: row[name] for name in analysis.problem_columns}, op),
            "kernel": row["kernel_name"],
            "TFLOPS": figure(row["tflops"]),
            "intensity": figure(row["arithmetic_intensity"]),
            "occupancy": figure(row["occupancy"]),
            "imbalance": figure(row["work_imbalance"]),
        }
        for row in analysis.rows.head(most).to_dict("records")
    ]


def correlation_rows(analysis: Analysis) -> list[Row]:
    cells = analysis.correlations().map(lambda r: "–" if r != r else f"{r:+.2f}")
    return [{"parameter": name, **row} for name, row in cells.iterrows()]
