# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'BUILT_IN': ('kernel_pipeline.measure.families.user.file', 'BUILT_IN'), 'FamilyFile': ('kernel_pipeline.measure.families.user.file', 'FamilyFile'), 'family_paths': ('kernel_pipeline.measure.families.user.file', 'family_paths'), 'read_family': ('kernel_pipeline.measure.families.user.file', 'read_family')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.measure.families.user.file import BUILT_IN as BUILT_IN  # noqa: F401, F811
    from kernel_pipeline.measure.families.user.file import FamilyFile as FamilyFile  # noqa: F401, F811
    from kernel_pipeline.measure.families.user.file import family_paths as family_paths  # noqa: F401, F811
    from kernel_pipeline.measure.families.user.file import read_family as read_family  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
