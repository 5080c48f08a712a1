# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'FixedFirst': ('kernel_pipeline.runtime.predictors.baselines', 'FixedFirst'), 'NearestFirst': ('kernel_pipeline.runtime.predictors.baselines', 'NearestFirst'), 'problem_points': ('kernel_pipeline.runtime.predictors.baselines', 'problem_points')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.predictors.baselines import FixedFirst as FixedFirst  # noqa: F401, F811
    from kernel_pipeline.runtime.predictors.baselines import NearestFirst as NearestFirst  # noqa: F401, F811
    from kernel_pipeline.runtime.predictors.baselines import problem_points as problem_points  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
