# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'CLEARED': ('kernel_pipeline.workspace.exports', 'CLEARED'), 'settings_files': ('kernel_pipeline.workspace.exports', 'model_settings_files')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.exports import CLEARED as CLEARED  # noqa: F401, F811
    from kernel_pipeline.workspace.exports import model_settings_files as settings_files  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
