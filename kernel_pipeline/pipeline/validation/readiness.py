# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'can_run_now': ('kernel_pipeline.pipeline.validation.dispatch', 'can_run_now'), 'due_again': ('kernel_pipeline.pipeline.validation.dispatch', 'due_again'), 'due_for_age': ('kernel_pipeline.pipeline.validation.dispatch', 'due_for_age'), 'unvalidated': ('kernel_pipeline.pipeline.validation.dispatch', 'unvalidated')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.validation.dispatch import can_run_now as can_run_now  # noqa: F401, F811
    from kernel_pipeline.pipeline.validation.dispatch import due_again as due_again  # noqa: F401, F811
    from kernel_pipeline.pipeline.validation.dispatch import due_for_age as due_for_age  # noqa: F401, F811
    from kernel_pipeline.pipeline.validation.dispatch import unvalidated as unvalidated  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
