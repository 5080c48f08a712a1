# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'DOUBTFUL_BATCHES': ('kernel_pipeline.runtime.ops', 'AMBIGUOUS_BATCH_NAMES'), 'LAYOUTS': ('kernel_pipeline.runtime.ops', 'LAYOUTS'), 'contiguous_axes': ('kernel_pipeline.runtime.ops', 'contiguous_axes')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.ops import AMBIGUOUS_BATCH_NAMES as DOUBTFUL_BATCHES  # noqa: F401, F811
    from kernel_pipeline.runtime.ops import LAYOUTS as LAYOUTS  # noqa: F401, F811
    from kernel_pipeline.runtime.ops import contiguous_axes as contiguous_axes  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
