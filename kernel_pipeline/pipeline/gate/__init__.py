"""The gate: the rules that a new drop and a new version must pass."""
