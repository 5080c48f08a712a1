# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Contradiction': ('kernel_pipeline.workspace.state', 'Contradiction'), 'Decision': ('kernel_pipeline.workspace.state', 'Decision'), 'NOTHING_VALID': ('kernel_pipeline.workspace.state', 'NOTHING_VALID'), 'RegistryEntry': ('kernel_pipeline.workspace.state', 'ModelState'), 'changing_entry': ('kernel_pipeline.workspace.adapters', 'changing_entry'), 'keys_with': ('kernel_pipeline.workspace.keys', 'keys_with'), 'matching_keys': ('kernel_pipeline.workspace.keys', 'matching_keys'), 'model_folder': ('kernel_pipeline.workspace.adapters', 'model_folder'), 'numbers_on_disk': ('kernel_pipeline.workspace.adapters', 'numbers_on_disk'), 'one_key': ('kernel_pipeline.workspace.keys', 'one_key'), 'read_entry': ('kernel_pipeline.workspace.adapters', 'read_entry'), 'read_registry': ('kernel_pipeline.workspace.adapters', 'read_registry'), 'record_damage': ('kernel_pipeline.workspace.adapters', 'record_damage')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.state import Contradiction as Contradiction  # noqa: F401, F811
    from kernel_pipeline.workspace.state import Decision as Decision  # noqa: F401, F811
    from kernel_pipeline.workspace.state import NOTHING_VALID as NOTHING_VALID  # noqa: F401, F811
    from kernel_pipeline.workspace.state import ModelState as RegistryEntry  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import changing_entry as changing_entry  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import keys_with as keys_with  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import matching_keys as matching_keys  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import model_folder as model_folder  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import numbers_on_disk as numbers_on_disk  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import one_key as one_key  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import read_entry as read_entry  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import read_registry as read_registry  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import record_damage as record_damage  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
