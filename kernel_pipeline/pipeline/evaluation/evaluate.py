# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Request': ('kernel_pipeline.pipeline.evaluate', 'EvaluationRequest'), 'Scored': ('kernel_pipeline.pipeline.evaluate', 'ScoredTable'), 'evaluate': ('kernel_pipeline.pipeline.evaluate', 'evaluate')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.evaluate import EvaluationRequest as Request  # noqa: F401, F811
    from kernel_pipeline.pipeline.evaluate import ScoredTable as Scored  # noqa: F401, F811
    from kernel_pipeline.pipeline.evaluate import evaluate as evaluate  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
