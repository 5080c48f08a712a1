# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'ParentModel': ('kernel_pipeline.workspace.version', 'ParentModel'), 'RULES': ('kernel_pipeline.workspace.version', 'RULES'), 'Version': ('kernel_pipeline.workspace.version', 'Version')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.version import ParentModel as ParentModel  # noqa: F401, F811
    from kernel_pipeline.workspace.version import RULES as RULES  # noqa: F401, F811
    from kernel_pipeline.workspace.version import Version as Version  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
