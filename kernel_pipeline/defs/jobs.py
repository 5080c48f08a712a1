import dagster as dg

ingest_job = dg.define_asset_job(
    "ingest", ["raw", "normalized"], description="One batch of files, to normalized parquet."
)
train_job = dg.define_asset_job(
    "train",
    ["training_set", "model"],
    description="One model key, from its drops to a gated version.",
)
validate_job = dg.define_asset_job(
    "validate",
    ["hardware_validation"],
    description="One model's picks, timed on the attached device.",
)

ONLY_IF_MISSING = {"ops": {"hardware_validation": {"config": {"only_if_missing": True}}}}
