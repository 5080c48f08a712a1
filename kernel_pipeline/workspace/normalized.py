# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'read_normalized': ('kernel_pipeline.workspace.adapters', 'read_normalized'), 'sound_table': ('kernel_pipeline.workspace.adapters', 'sound_table'), 'summary_of': ('kernel_pipeline.workspace.adapters', 'summary_of')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.adapters import read_normalized as read_normalized  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import sound_table as sound_table  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import summary_of as summary_of  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
