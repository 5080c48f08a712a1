"""The only code that imports Dagster. Heavy libraries are imported inside the assets."""
