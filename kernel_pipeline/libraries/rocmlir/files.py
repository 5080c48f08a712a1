"""rocMLIR writes a convolution's group count only to the file beside its timings."""

from kernel_pipeline.libraries.file_names import FileNames

NAMES = FileNames(companions={r"(.+)\.debug": r"\1"})
