"""TEMPORARY: another name for `student`, whose MOST_WINNERS a test patches here."""

import sys

from kernel_pipeline.export.cpp import student

sys.modules[__name__] = student
