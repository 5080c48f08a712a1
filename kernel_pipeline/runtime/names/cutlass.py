"""The kernels of the CUTLASS library, 2.x and 3.x."""

import re

from ..geometry import TILES
from ..values import Value
from .base import NUMBER, PrebuiltFamily, as_count, named_sizes

_THREE = rf"{NUMBER}x{NUMBER}x{NUMBER}"
_FORMS = {
    re.compile(rf"_{_THREE}_{_THREE}(_{NUMBER}(?=_))?"): (
        *TILES,
        *("cluster_m", "cluster_n", "cluster_k", "stages"),
    ),
    re.compile(rf"_{NUMBER}x{NUMBER}_{NUMBER}(x{NUMBER})?(?=_)"): (*TILES, "stages"),
    re.compile(rf"_{_THREE}(?=_|$)"): TILES,
}
_LAYOUT = re.compile(r"_([tnhc]{2,3}|nd?hwc)(?=_|$)")
_TAIL = re.compile(rf"_align(?P<alignment>{NUMBER})(?:_(?P<schedule>\w+))?")
_OP_CLASS = re.compile(r"simt|wmma_tensorop|sptensorop|tensorop")


class Cutlass(PrebuiltFamily):
    name = "cutlass"
    usual = PrebuiltFamily.usual | {"split_k_slices": 1, "swizzle_size": 1}
    signature = re.compile(r"^cutlass(3x)?_.*[0-9]x[0-9]")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        readings = (
            named_sizes(keys, hit[0]) for form, keys in _FORMS.items() if (hit := form.search(name))
        )
        parameters = next(readings, {})
        if op_class := _OP_CLASS.search(name):
            parameters["op_class"] = op_class[0]
        if tail := _TAIL.search(name):
            parameters["alignment"] = int(tail["alignment"])
            if tail["schedule"]:
                parameters["schedule"] = tail["schedule"]
        if split := as_count(settings.get("split_k_slices")):
            parameters["split_k_factor"] = split
        return parameters

    def series(self, name: str) -> str:
        layout = _LAYOUT.search(name)
        return f"{self.name} {layout[1][:2]}" if layout else self.name
