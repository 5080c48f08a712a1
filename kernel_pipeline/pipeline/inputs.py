# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Inputs': ('kernel_pipeline.pipeline.training_inputs', 'TrainingInputs'), 'TRAINING_VERSION': ('kernel_pipeline.pipeline.training_inputs', 'TRAINING_VERSION'), 'TrainingInputs': ('kernel_pipeline.pipeline.training_inputs', 'TrainingInputs'), 'all_inputs': ('kernel_pipeline.pipeline.training_inputs', 'all_inputs'), 'training_set': ('kernel_pipeline.pipeline.training_inputs', 'training_set')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.training_inputs import TrainingInputs as Inputs  # noqa: F401, F811
    from kernel_pipeline.pipeline.training_inputs import TRAINING_VERSION as TRAINING_VERSION  # noqa: F401, F811
    from kernel_pipeline.pipeline.training_inputs import TrainingInputs as TrainingInputs  # noqa: F401, F811
    from kernel_pipeline.pipeline.training_inputs import all_inputs as all_inputs  # noqa: F401, F811
    from kernel_pipeline.pipeline.training_inputs import training_set as training_set  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
