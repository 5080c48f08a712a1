import dagster as dg

BATCH, MODEL_KEY = "batch", "model_key"
batches = dg.DynamicPartitionsDefinition(name=BATCH)
model_keys = dg.DynamicPartitionsDefinition(name=MODEL_KEY)


def every_partition(asset: str) -> dg.AssetDep:
    """Which drops feed which model is in the store; Dagster needs only the lineage."""
    return dg.AssetDep(asset, partition_mapping=dg.AllPartitionMapping())
