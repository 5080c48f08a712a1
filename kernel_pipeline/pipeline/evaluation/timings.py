# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'read_table': ('kernel_pipeline.pipeline.evaluate', 'read_table')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.evaluate import read_table as read_table  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
