# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'AXES': ('kernel_pipeline.runtime.ops', 'CONV_AXES'), 'DIRECTIONS': ('kernel_pipeline.runtime.ops', 'DIRECTIONS'), 'canonical_direction': ('kernel_pipeline.runtime.ops', 'canonical_direction'), 'output_sizes': ('kernel_pipeline.runtime.ops', 'output_sizes')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.ops import CONV_AXES as AXES  # noqa: F401, F811
    from kernel_pipeline.runtime.ops import DIRECTIONS as DIRECTIONS  # noqa: F401, F811
    from kernel_pipeline.runtime.ops import canonical_direction as canonical_direction  # noqa: F401, F811
    from kernel_pipeline.runtime.ops import output_sizes as output_sizes  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
