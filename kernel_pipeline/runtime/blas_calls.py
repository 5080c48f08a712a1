"""The fields of a hipBLASLt call beyond its sizes, for timings, workloads and questions alike.

A and B are the library's own here, although a problem's m and n are row-major.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from .column_names import letters
from .domain import Domain
from .model_key import ModelKey
from .ops import GEMM, OPS
from .ops.dtypes import blas_dtype
from .values import MISSING, parse_number, value_text

ON = "on"
"""A switch is text, because a kernel can be restricted to a text's values, and not to a gap."""
_OFF = MISSING | {"0", "false", "no", "n", "f", "off", "falsch", "faux"}
_NARROW = re.compile(r"(fp?|bf|int)[468]")
_SCALES = {"1": "scalar", "s": "scalar", "f32_r": "scalar", "2": "vector", "v": "vector"}
_SCALES |= {"3": "block"}
_ACCUMULATORS = {"int8": "i32_r", "fp64": "f64_r", "f64_c": "f64_r"}


def _switch(*words: str) -> str:
    return "" if _OFF.issuperset(words) else ON


def _flag(*words: str) -> str:
    return "1" if _switch(*words) else ""


def _word(*words: str) -> str:
    return next((word for word in words if word not in _OFF), "")


def _type(*words: str) -> str:
    return blas_dtype(_word(*words))


def _compute_type(word: str) -> str:
    return _word(word).removeprefix("c_").replace("_fast", "")


def _scales(own: str, *modes: str) -> str:
    if own or not any(modes):
        return "unscaled" if own in _OFF - {""} else own
    a, b = (
        "unscaled" if mode in _OFF else _SCALES.get(mode, "mode" * mode.isdigit() + mode)
        for mode in modes
    )
    # The library runs both operands in the wider of these modes. A block format is an operand's.
    shared = ("unscaled", "scalar", "vector")
    if a in shared and b in shared:
        return max(a, b, key=shared.index)
    return a if a == b else f"{a}_{b}"


class Field(NamedTuple):
    read: Callable[..., str]
    """Gives the value from the cells of `columns`. A plain call's is empty."""
    columns: str
    """Its own name and the library's, as `letters` spells them."""
    binds: bool = True
    """It decides which solutions apply. Any other field only changes their speed."""
    is_other_work: bool = True
    """Another library's plain GEMM kernel cannot stand in for a call that has it."""


FIELDS = {
    "out_dtype": Field(_type, "outdtype dtype_ ctype"),
    "c_dtype": Field(_type, "cdtype ctype", is_other_work=False),
    "compute_type": Field(_compute_type, "computetype", is_other_work=False),
    "compute_input_a": Field(_type, "computeinputa computeinputtypea", is_other_work=False),
    "compute_input_b": Field(_type, "computeinputb computeinputtypeb", is_other_work=False),
    "int4_encoding": Field(_word, "int4encoding", is_other_work=False),
    "scales": Field(_scales, "scales scalea scaleb", is_other_work=False),
    "scale_cd": Field(_switch, "scalecd scalec scaled"),
    "alpha_vector": Field(_switch, "alphavector scalealphavector devicescalaralpha"),
    "amax_d": Field(_switch, "amaxd"),
    "swizzle_a": Field(_switch, "swizzlea"),
    "swizzle_b": Field(_switch, "swizzleb"),
    "bias": Field(_flag, "bias biasvector", is_other_work=False),
    "bias_type": Field(_type, "biastype", is_other_work=False),
    "bias_source": Field(_word, "biassource"),
    "activation": Field(_word, "activation activationtype"),
    "gradient": Field(_switch, "gradient"),
    "use_e": Field(_switch, "usee"),
    "aux_type": Field(_type, "auxtype"),
    "batch_mode": Field(_switch, "batchmode"),
    "grouped_gemm": Field(_flag, "groupedgemm"),
    "reads_c": Field(_switch, "readsc beta betai", binds=False, is_other_work=False),
    "lda_pad": Field(_word, "ldapad", binds=False, is_other_work=False),
    "ldb_pad": Field(_word, "ldbpad", binds=False, is_other_work=False),
    "ldd_pad": Field(_word, "lddpad", binds=False, is_other_work=False),
}
BINDING = frozenset(name for name, field in FIELDS.items() if field.binds)
_COLUMNS = frozenset(column for field in FIELDS.values() for column in field.columns.split())


def is_blas(key: ModelKey) -> bool:
    """Tells whether a model's kernels are hipBLASLt's solutions."""
    return "hipblaslt" in key.family and OPS.get(key.op_type) is GEMM


def is_call_column(name: str) -> bool:
    return _spelling(name) in _COLUMNS


def operand_types(dtype: str) -> tuple[str, str]:
    """Splits a key's type into those of its row-major A and B."""
    types = re.split(r"_(?!c(?:_|$))", dtype)
    return types[0], types[-1]


def usual_values(dtype: str) -> dict[str, str]:
    """Gives the values that a call of this type has, where its fields are empty."""
    b, a = operand_types(dtype)
    return {
        "out_dtype": a,
        "compute_type": _ACCUMULATORS.get(a, "f32_r"),
        "compute_input_a": a,
        "compute_input_b": b,
        "scales": "scalar" if _is_scaled(dtype) else "unscaled",
        "bias_source": "d",
    }


def call_fields(given: Mapping[str, str], dtype: str) -> dict[str, str]:
    """Reads the fields in which a call differs from a plain one. They read back as themselves.

    Narrow inputs have no plain output or scales, so these are kept wherever the call names them.
    """
    cells = {_spelling(name): _cell(text) for name, text in given.items()}
    found = {
        name: field.read(*(cells.get(column, "") for column in field.columns.split()))
        for name, field in FIELDS.items()
    }
    # The library prints these whether or not the call has such a tensor.
    for name, needs in (("bias_type", "bias"), ("bias_source", "bias"), ("aux_type", "use_e")):
        found[name] = found[needs] and found[name]
    usual = usual_values(dtype) | {"c_dtype": found["out_dtype"]}
    stated = _open_fields(dtype)
    return {n: v for n, v in found.items() if v and (n in stated or v != usual.get(n))}


def timed_fields(given: Mapping[str, str], dtype: str) -> dict[str, str]:
    """Reads a call as timings hold it: without usual scales, which no question need name."""
    found = call_fields(given, dtype)
    return {n: v for n, v in found.items() if (n, v) != ("scales", usual_values(dtype)["scales"])}


def asked_fields(given: Mapping[str, str], dtype: str, domain: Domain) -> dict[str, str]:
    """Reads a call as a question, spelt as the model's timings spell it."""
    found, usual = call_fields(given, dtype), usual_values(dtype)
    for name in _open_fields(dtype):
        if name not in found and len(domain.levels.get(name, ())) == 1:
            found[name] = "" if name in domain.optional else domain.levels[name][0]
    types = domain.levels.get("bias_type", [])
    if not types:  # timings that name no type do not tell
        found.pop("bias_type", None)
    elif "bias" in found:
        out = found.get("out_dtype") or usual["out_dtype"]
        found.setdefault("bias_type", types[0] if len(types) == 1 else out)
    for name, value in usual.items():
        if found.get(name, value) == value:
            found[name] = value if value in domain.levels.get(name, ()) else ""
    known = {*domain.levels, *domain.bounds, *BINDING}
    return {name: value for name, value in found.items() if value and name in known}


def dense_leading(m: int, n: int, k: int, transposes: str) -> tuple[int, int, int]:
    """Gives the leading dimensions of A, B and D in a column-major call with no padding."""
    a, b = list(transposes.upper())
    return (m if a == "N" else k), (k if b == "N" else n), m


def paddings(given: Mapping[str, str]) -> dict[str, str]:
    """Gives, from a column-major call's columns, how far each leading dimension is above dense."""
    sizes = {name: int(text) for name, text in given.items() if re.fullmatch("[0-9]{1,18}", text)}
    transposes = given.get("transa", "") + given.get("transb", "")
    if len(transposes) != 2 or not sizes.keys() >= {*"mnk"}:
        return {}
    sizes.setdefault("ldd", sizes.get("ldc", 0))
    dense = dense_leading(sizes["m"], sizes["n"], sizes["k"], transposes)
    return {
        f"{name}_pad": str(sizes[name] - least)
        for name, least in zip(("lda", "ldb", "ldd"), dense, strict=True)
        if sizes.get(name, 0) > least
    }


def asked_columns(
    given: Mapping[str, Sequence[str]], count: int, dtype: str, domain: Domain
) -> dict[str, list[str]]:
    """Does as `asked_fields`, for `count` calls in columns."""
    rows = list(zip(*given.values(), strict=True)) if given else [()] * count
    read = {row: asked_fields(dict(zip(given, row, strict=True)), dtype, domain) for row in {*rows}}
    names = [name for name in FIELDS if any(name in fields for fields in read.values())]
    return {name: [read[row].get(name, "") for row in rows] for name in names}


def _open_fields(dtype: str) -> Collection[str]:
    if _is_scaled(dtype):
        return ("out_dtype", "scales")
    return ("out_dtype",) if dtype == "int8" else ()


def _is_scaled(dtype: str) -> bool:
    return dtype != "int8" and any(map(_NARROW.fullmatch, operand_types(dtype)))


def _spelling(name: str) -> str:
    # Without its underscore, the output's `d_type` would be the key's `dtype`.
    return "dtype_" if name.lower() == "d_type" else letters(name)


def _cell(text: str) -> str:
    try:
        number = parse_number(text)
    except ValueError:
        return text.strip().lower()
    return value_text(number) if number == number else text.strip().lower()
