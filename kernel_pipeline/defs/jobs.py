import dagster as dg

ingest_job = dg.define_asset_job(
    "ingest", ["raw", "normalized"], description="One batch of files, to normalized parquet."
)
train_job = dg.define_asset_job(
    "train",
    ["training_set", "model", "analysis"],
    description="One model key, from its drops to a gated version.",
)
validate_job = dg.define_asset_job(
    "validate",
    ["hardware_validation", "exports"],
    description="One model's picks, timed on the attached device; then its exports.",
)

export_job = dg.define_asset_job(
    "export",
    ["exports"],
    description="One model's header and kernel set, after a decision by hand.",
)
report_job = dg.define_asset_job(
    "publish_report", ["report", "kernel_sets"], description="The HTML report."
)
JOBS = [ingest_job, train_job, validate_job, export_job, report_job]

ONLY_IF_MISSING = {"ops": {"hardware_validation": {"config": {"only_if_missing": True}}}}
