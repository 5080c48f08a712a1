# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'ReplayRunner': ('kernel_pipeline_tests.stand_ins.replay', 'ReplayRunner'), 'replay_budget_sweep': ('kernel_pipeline_tests.stand_ins.replay', 'replay_budget_sweep')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline_tests.stand_ins.replay import ReplayRunner as ReplayRunner  # noqa: F401, F811
    from kernel_pipeline_tests.stand_ins.replay import replay_budget_sweep as replay_budget_sweep  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
