# TEMPORARY: for the text in export/package.py
from .model_source import ModelSource as Home  # noqa: F401
