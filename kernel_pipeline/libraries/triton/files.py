"""The layout of Triton's cache."""

import re

from kernel_pipeline.libraries.file_names import CacheLayout, FileNames

SUFFIX = ".autotune.json"
_ENTRY_FOLDER = re.compile(r"[A-Z2-7]{52}")
NAMES = FileNames(
    cache=CacheLayout(SUFFIX, _ENTRY_FOLDER, "Triton writes under cache_results=True")
)
