"""The loaders of hipBLASLt, TunableOp and rocMLIR, with the traps that they have."""

from itertools import pairwise


def hipblaslt(path, revision):
    """Gives the index for each key. Another revision, or a row with no header, gives nothing."""
    first, *lines = path.read_bytes().decode().split("\n")
    if first.rpartition(" ")[2] != revision:
        return {}
    names = [
        "transA",
        "transB",
        "batch_count",
        "m",
        "n",
        "k",
        "a_type",
        "b_type",
        "c_type",
        "compute_type",
        "solution_index",
    ]
    found = {}
    for header, values in pairwise(lines):
        if "transA" in header:
            row = dict(zip(header.lstrip().split(","), values.lstrip().split(","), strict=True))
            assert [name for name in row if name in names] == names
            if int(row["solution_index"]) > 0:
                found[",".join(row[name] for name in names[:-1])] = int(row["solution_index"])
    return found


def tunableop(path, validators):
    rows = [line.split(",") for line in path.read_bytes().decode().split("\n") if line]
    if {row[1]: row[2] for row in rows if row[0] == "Validator"} != validators:
        return {}
    return {f"{row[0]},{row[1]}": row[2] for row in reversed(rows) if row[0] != "Validator"}


def rocmlir(path):
    """Reads as the oldest runner does, which takes three fields and no more."""
    rows = (line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {(arch, vector): config for arch, vector, config in rows}
