# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'DropIndex': ('kernel_pipeline.workspace.ledger', 'Ledger'), 'changing_drop_index': ('kernel_pipeline.workspace.adapters', 'changing_drop_index'), 'drop_folder': ('kernel_pipeline.workspace.adapters', 'drop_folder'), 'drop_index_path': ('kernel_pipeline.workspace.adapters', 'drop_index_path'), 'mended_drop_index': ('kernel_pipeline.workspace.adapters', 'mended_drop_index'), 'normalized_path': ('kernel_pipeline.workspace.adapters', 'normalized_path'), 'read_drop_index': ('kernel_pipeline.workspace.adapters', 'read_drop_index'), 'read_summary': ('kernel_pipeline.workspace.adapters', 'read_summary')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.ledger import Ledger as DropIndex  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import changing_drop_index as changing_drop_index  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import drop_folder as drop_folder  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import drop_index_path as drop_index_path  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import mended_drop_index as mended_drop_index  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import normalized_path as normalized_path  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import read_drop_index as read_drop_index  # noqa: F401, F811
    from kernel_pipeline.workspace.adapters import read_summary as read_summary  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
