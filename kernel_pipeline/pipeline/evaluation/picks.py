# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Contestant': ('kernel_pipeline.pipeline.evaluate', 'EvaluatedModel'), 'served_kernels': ('kernel_pipeline.pipeline.evaluate', 'served_kernels')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.evaluate import EvaluatedModel as Contestant  # noqa: F401, F811
    from kernel_pipeline.pipeline.evaluate import served_kernels as served_kernels  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
