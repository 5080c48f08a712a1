# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'chosen_version': ('kernel_pipeline.workspace.adapters', 'chosen_version'), 'read_version': ('kernel_pipeline.workspace.adapters', 'read_version'), 'version_folder': ('kernel_pipeline.workspace.adapters', 'version_folder'), 'version_numbers': ('kernel_pipeline.workspace.adapters', 'version_numbers')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.adapters import chosen_version as chosen_version  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import read_version as read_version  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import version_folder as version_folder  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import version_numbers as version_numbers  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
