# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'model_for': ('kernel_pipeline.pipeline.select', 'narrow_model'), 'models_to_ask': ('kernel_pipeline.pipeline.select', 'load_models')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.select import narrow_model as model_for  # noqa: F401, F811
    from kernel_pipeline.pipeline.select import load_models as models_to_ask  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
