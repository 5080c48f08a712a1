# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'FAMILIES': ('kernel_pipeline.runtime.names', 'FAMILIES'), 'LIBRARIES': ('kernel_pipeline.runtime.names', 'PREBUILT_FAMILIES'), 'distinct_parameters': ('kernel_pipeline.runtime.names', 'distinct_parameters'), 'family_named': ('kernel_pipeline.runtime.names', 'family_named')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names import FAMILIES as FAMILIES  # noqa: F401, F811
    from kernel_pipeline.runtime.names import PREBUILT_FAMILIES as LIBRARIES  # noqa: F401, F811
    from kernel_pipeline.runtime.names import distinct_parameters as distinct_parameters  # noqa: F401, F811
    from kernel_pipeline.runtime.names import family_named as family_named  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
