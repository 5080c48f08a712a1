# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Columns': ('kernel_pipeline.runtime.columns', 'Columns'), 'Encoding': ('kernel_pipeline.runtime.columns', 'Encoding'), 'chunks': ('kernel_pipeline.runtime.columns', 'chunks'), 'name_parts': ('kernel_pipeline.runtime.columns', 'name_parts'), 'row_count': ('kernel_pipeline.runtime.columns', 'row_count'), 'take': ('kernel_pipeline.runtime.columns', 'take')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.columns import Columns as Columns  # noqa: F401, F811
    from kernel_pipeline.runtime.columns import Encoding as Encoding  # noqa: F401, F811
    from kernel_pipeline.runtime.columns import chunks as chunks  # noqa: F401, F811
    from kernel_pipeline.runtime.columns import name_parts as name_parts  # noqa: F401, F811
    from kernel_pipeline.runtime.columns import row_count as row_count  # noqa: F401, F811
    from kernel_pipeline.runtime.columns import take as take  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
