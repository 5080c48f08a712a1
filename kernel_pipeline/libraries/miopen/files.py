"""What the name of one of MIOpen's databases tells."""

import re

from kernel_pipeline.libraries.file_names import FileNames

_FILE_NAME = re.compile(
    r"(?i)(?P<arch>gfx(?:1[0-9]{3}|[89][0-9][0-9a-f]))"
    r"(?:_(?P<decimal>[0-9]{1,3})|(?P<hexadecimal>[0-9a-f]{2,3}))?(?![0-9a-z])"
)
_VERSION = re.compile(r"(?i)\.(?:HIP|OpenCL)\.([0-9]+)_([0-9]+)_([0-9]+)_?([\w+-]*)")


def device_in_name(name: str) -> dict[str, str | int]:
    """Reads the arch and the CU count from a name such as gfx942130 or gfx1030_36."""
    match = _FILE_NAME.match(name)
    if match is None:
        return {}
    cus = int(match["decimal"] or 0) or int(match["hexadecimal"] or "0", 16)
    return {"arch": match["arch"].lower(), **({"num_cus": cus} if cus else {})}


def toolchain_in_name(name: str) -> str | None:
    """Reads the build from a user find-db's name, which has it as HIP.3_5_1_a668483b."""
    if not (match := _VERSION.search(name)):
        return None
    return f"MIOpen {match[1]}.{match[2]}.{match[3]}+{match[4]}".removesuffix("+")


NAMES = FileNames(
    # A find-db's companion is its perf-db.
    companions={r"(.+)\.ufdb\.txt": r"\1.udb.txt", r"(.+)\.(?:HIP|OpenCL)\.fdb\.txt": r"\1.db.txt"},
    device_in_name=device_in_name,
)
