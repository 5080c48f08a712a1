# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Replacement': ('kernel_pipeline.pipeline.corrections', 'Replacement'), 'namesakes': ('kernel_pipeline.pipeline.corrections', 'namesakes'), 'replace_namesakes': ('kernel_pipeline.pipeline.corrections', 'replace_namesakes')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.corrections import Replacement as Replacement  # noqa: F401, F811
    from kernel_pipeline.pipeline.corrections import namesakes as namesakes  # noqa: F401, F811
    from kernel_pipeline.pipeline.corrections import replace_namesakes as replace_namesakes  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
