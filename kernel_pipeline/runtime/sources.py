# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'AUTOTUNE_FAMILY': ('kernel_pipeline.runtime.code_hash', 'AUTOTUNE_FAMILY'), 'FAMILY_FILES': ('kernel_pipeline.runtime.code_hash', 'FAMILY_FILES'), 'TRITON_KERNEL': ('kernel_pipeline.runtime.code_hash', 'TRITON_KERNEL'), 'newest_stamp': ('kernel_pipeline.runtime.code_hash', 'newest_revision'), 'source_stamp': ('kernel_pipeline.runtime.code_hash', 'code_hash'), 'stamp_in': ('kernel_pipeline.runtime.code_hash', 'revision_in')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY as AUTOTUNE_FAMILY  # noqa: F401, F811
    from kernel_pipeline.runtime.code_hash import FAMILY_FILES as FAMILY_FILES  # noqa: F401, F811
    from kernel_pipeline.runtime.code_hash import TRITON_KERNEL as TRITON_KERNEL  # noqa: F401, F811
    from kernel_pipeline.runtime.code_hash import newest_revision as newest_stamp  # noqa: F401, F811
    from kernel_pipeline.runtime.code_hash import code_hash as source_stamp  # noqa: F401, F811
    from kernel_pipeline.runtime.code_hash import revision_in as stamp_in  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
