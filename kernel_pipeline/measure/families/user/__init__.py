"""Families that users describe in assets_config/families: by commands, or by a Python function."""
