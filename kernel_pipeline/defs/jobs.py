from functools import partial

import dagster as dg

# The UI has every event. The terminal needs only what went wrong.
_CONSOLE = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}
_job = partial(dg.define_asset_job, config=_CONSOLE)

ingest_job = _job(
    "ingest", ["raw", "normalized"], description="One batch of files, to normalized parquet."
)
train_job = _job(
    "train",
    ["training_set", "model", "analysis"],
    description="One model key, from its drops to a gated version.",
)
validate_job = _job(
    "validate",
    ["hardware_validation", "exports"],
    description="One model's picks, timed on the attached device; then its exports.",
)

export_job = _job(
    "export",
    ["exports"],
    description="One model's header and kernel set, after a decision by hand.",
)
report_job = _job("publish_report", ["report", "kernel_sets"], description="The HTML report.")
JOBS = [ingest_job, train_job, validate_job, export_job, report_job]

ONLY_IF_MISSING = {
    **_CONSOLE,
    "ops": {"hardware_validation": {"config": {"only_if_missing": True}}},
}
