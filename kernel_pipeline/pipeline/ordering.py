# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'awaited_sources': ('kernel_pipeline.pipeline.scheduling', 'awaited_sources'), 'is_worth_trying': ('kernel_pipeline.pipeline.scheduling', 'is_worth_trying'), 'waves': ('kernel_pipeline.pipeline.scheduling', 'waves')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.scheduling import awaited_sources as awaited_sources  # noqa: F401, F811
    from kernel_pipeline.pipeline.scheduling import is_worth_trying as is_worth_trying  # noqa: F401, F811
    from kernel_pipeline.pipeline.scheduling import waves as waves  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
