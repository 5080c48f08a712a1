"""hipBLASLt and Tensile: their kernel names, and the fields of a call beyond its sizes.

Timings, workloads and questions all read a call's fields here. In a call, A and B are the
library's, although a problem's m and n are row-major.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from ..column_names import letters
from ..dtypes import blas_dtype
from ..geometry import TILES
from ..model_key import ModelKey
from ..ops import GEMM, OPS, Fields, Op
from ..problems import Domain
from ..rules import Parameters, Rule
from ..values import MISSING, Value, parse_number, value_text
from .base import NUMBER, PrebuiltFamily, Requirements, as_count, named_sizes, split_settings

PROBLEM_TYPE = re.compile(r"C[a-z]+_A(?P<a>[a-z]+)C?_B(?P<b>[a-z]+)C?_(?P<types>[A-Za-z0-9]+)")
# GRVW2, MI16x16x4x1, WG32_8_1 or WGMn1. One letter, as in K1, is too short to name anything.
_SETTING = re.compile(
    rf"(?<=_)(?P<name>1?[A-Z]{{2,}})(?P<minus>[nm])?(?P<values>{NUMBER}(?:[x_]{NUMBER})*)(?=_|$)"
)
_WAVE_SIZE = 64
_MIN_K_PER_SPLIT = 32
# The library's first size is our n.
_MULTIPLES = {
    "n": r"_AF0?EM([0-9]+)",
    "m": r"(?:_AFEM[0-9]+_AF|_AF1)EM([0-9]+)",
    "k": r"_ASEM([0-9]+)",
}


class HipBlasLtRequirements(Requirements):
    """The sizes that a solution's name asserts. The library refuses it for any others."""

    prefix = "hipblaslt_"
    neutral = dict.fromkeys(
        (f"{need}_{axis}" for need in ("multiple", "least") for axis in "mnk"), 1
    )

    def claims(self, name: str) -> bool:
        return bool(HipBlasLt.signature.search(name))

    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        base, settings = split_settings(name)
        multiples = {axis: re.search(marker, base) for axis, marker in _MULTIPLES.items()}
        needs = {f"multiple_{axis}": int(match[1]) for axis, match in multiples.items() if match}
        parameters = Tensile().parameters(base, settings)
        if (split := as_count(parameters.get("split_k_factor"))) > 1:
            needs["least_k"] = split * _MIN_K_PER_SPLIT
        # A load along a free size must fit into it.
        for axis, marker, width in (("n", "_Ailk", "grvwa"), ("m", "_Bjlk", "grvwb")):
            needs[f"least_{axis}"] = as_count(parameters.get(width)) if marker in base else 1
        return {need: value for need, value in needs.items() if value > 1}

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        if op is not GEMM:
            return {}
        rules = {}
        for axis in "mnk":
            if (unit := needs.get(f"multiple_{axis}")) is not None:
                message = f"{axis} is not the multiple that its name asserts"
                rules[Rule(f"hipblaslt_multiple_{axis}", message)] = problem[axis] % unit > 0
            if (least := needs.get(f"least_{axis}")) is not None:
                message = f"{axis} is too small for its split or its loads"
                rules[Rule(f"hipblaslt_least_{axis}", message)] = problem[axis] < least
        return rules


class Tensile(PrebuiltFamily):
    name = "tensile"
    signature = re.compile(rf"^(Custom_)?{PROBLEM_TYPE.pattern}.*_MT[0-9]+x")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        # Before the macro tile stands the problem's type, which has letters and digits too.
        _, _, tail = name.partition("_MT")
        parameters: dict[str, Value] = {}
        for setting in _SETTING.finditer("_MT" + tail):
            word = setting["name"].lower().replace("1", "one_")
            values = [int(value) for value in re.findall(NUMBER, setting["values"])]
            if word == "mt":
                parameters |= named_sizes(TILES, setting["values"])
            elif len(values) > 1:
                parameters |= {f"{word}{place}": value for place, value in enumerate(values)}
            else:
                parameters[word] = -values[0] if setting["minus"] else values[0]
        if threads := prod(as_count(parameters.get(f"wg{place}")) for place in range(3)):
            parameters["num_waves"] = max(
                threads // (as_count(parameters.get("ws")) or _WAVE_SIZE), 1
            )
        if split := as_count(settings.get("splitK")) or as_count(parameters.get("gsu")):
            parameters["split_k_factor"] = split
        return parameters

    def series(self, name: str) -> str:
        problem = PROBLEM_TYPE.search(name)
        return f"{self.name} {problem[0]}" if problem else self.name


class HipBlasLt(Tensile):
    """A solution's index, then its Tensile name where that is known: `500|Cijk_…`."""

    name = "hipblaslt"
    requirements = HipBlasLtRequirements()
    signature = re.compile(r"^-?[0-9]+\|(Custom_)?C[a-z]+_A")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        parameters = super().parameters(name, settings)
        # Its calls are column-major and our problems row-major, so m and n change places.
        if "tile_n" in parameters:
            parameters["tile_m"], parameters["tile_n"] = parameters["tile_n"], parameters["tile_m"]
        return parameters

    def identity(self, name: str) -> str:
        base, _ = split_settings(name)
        return name.replace(base, base.partition("|")[0], 1)


ON = "on"
"""A switch is text, because a kernel can be restricted to a text's values, and not to a gap."""
_OFF = MISSING | {"0", "false", "no", "n", "f", "off", "falsch", "faux"}
_NARROW = re.compile(r"(fp?|bf|int)[468]")
_SCALES = {
    **dict.fromkeys(("1", "s", "f32_r"), "scalar"),
    "2": "vector",
    "v": "vector",
    "3": "block",
}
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


def _scales(scales: str, *modes: str) -> str:
    if scales or not any(modes):
        return "unscaled" if scales in _OFF - {""} else scales
    a, b = (
        "unscaled" if mode in _OFF else _SCALES.get(mode, "mode" * mode.isdigit() + mode)
        for mode in modes
    )
    # The library runs both operands in the wider of these modes. A block format is an operand's.
    shared = ("unscaled", "scalar", "vector")
    if a in shared and b in shared:
        return max(a, b, key=shared.index)
    return a if a == b else f"{a}_{b}"


class CallField(NamedTuple):
    read: Callable[..., str]
    """Returns the value from the cells of `columns`. A plain call's is empty."""
    columns: str
    """Our name for the field, then the library's, as `letters` spells them."""
    binds: bool = True
    """Whether the field decides which solutions apply, and not only their speed."""
    is_other_work: bool = True
    """Whether a call that has the field is beyond another library's plain GEMM kernel."""


CALL_FIELDS = {
    "out_dtype": CallField(_type, "outdtype dtype_ ctype"),
    "c_dtype": CallField(_type, "cdtype ctype", is_other_work=False),
    "compute_type": CallField(_compute_type, "computetype", is_other_work=False),
    "compute_input_a": CallField(_type, "computeinputa computeinputtypea", is_other_work=False),
    "compute_input_b": CallField(_type, "computeinputb computeinputtypeb", is_other_work=False),
    "int4_encoding": CallField(_word, "int4encoding", is_other_work=False),
    "scales": CallField(_scales, "scales scalea scaleb", is_other_work=False),
    "scale_cd": CallField(_switch, "scalecd scalec scaled"),
    "alpha_vector": CallField(_switch, "alphavector scalealphavector devicescalaralpha"),
    "amax_d": CallField(_switch, "amaxd"),
    "swizzle_a": CallField(_switch, "swizzlea"),
    "swizzle_b": CallField(_switch, "swizzleb"),
    "bias": CallField(_flag, "bias biasvector", is_other_work=False),
    "bias_type": CallField(_type, "biastype", is_other_work=False),
    "bias_source": CallField(_word, "biassource"),
    "activation": CallField(_word, "activation activationtype"),
    "gradient": CallField(_switch, "gradient"),
    "use_e": CallField(_switch, "usee"),
    "aux_type": CallField(_type, "auxtype"),
    "batch_mode": CallField(_switch, "batchmode"),
    "grouped_gemm": CallField(_flag, "groupedgemm"),
    "reads_c": CallField(_switch, "readsc beta betai", binds=False, is_other_work=False),
    "lda_pad": CallField(_word, "ldapad", binds=False, is_other_work=False),
    "ldb_pad": CallField(_word, "ldbpad", binds=False, is_other_work=False),
    "ldd_pad": CallField(_word, "lddpad", binds=False, is_other_work=False),
}
BINDING_FIELDS = frozenset(name for name, field in CALL_FIELDS.items() if field.binds)
_COLUMNS = frozenset(column for field in CALL_FIELDS.values() for column in field.columns.split())


def is_hipblaslt(key: ModelKey) -> bool:
    """Returns whether a model's kernels are hipBLASLt's solutions."""
    return "hipblaslt" in key.family and OPS.get(key.op_type) is GEMM


def is_call_column(name: str) -> bool:
    return _spelling(name) in _COLUMNS


def operand_types(dtype: str) -> tuple[str, str]:
    """Splits a key's type into those of its row-major A and B."""
    types = re.split(r"_(?!c(?:_|$))", dtype)
    return types[0], types[-1]


def default_values(dtype: str) -> dict[str, str]:
    """Returns the values that a call of this type has, where its fields are empty."""
    b, a = operand_types(dtype)
    return {
        "out_dtype": a,
        "compute_type": _ACCUMULATORS.get(a, "f32_r"),
        "compute_input_a": a,
        "compute_input_b": b,
        "scales": "scalar" if _is_scaled(dtype) else "unscaled",
        "bias_source": "d",
    }


def call_fields(call: Mapping[str, str], dtype: str) -> dict[str, str]:
    """Reads the fields in which a call differs from a plain one. They read back as themselves.

    Narrow inputs have no plain output or scales, so these are kept wherever the call names them.
    """
    cells = {_spelling(name): _cell(text) for name, text in call.items()}
    fields = {
        name: field.read(*(cells.get(column, "") for column in field.columns.split()))
        for name, field in CALL_FIELDS.items()
    }
    # The library prints these whether or not the call has such a tensor.
    for name, needs in (("bias_type", "bias"), ("bias_source", "bias"), ("aux_type", "use_e")):
        if not fields[needs]:
            fields[name] = ""
    usual = default_values(dtype) | {"c_dtype": fields["out_dtype"]}
    stated = _open_fields(dtype)
    return {n: v for n, v in fields.items() if v and (n in stated or v != usual.get(n))}


def timed_fields(call: Mapping[str, str], dtype: str) -> dict[str, str]:
    """Reads a call as timings hold it: without usual scales, which no question need name."""
    fields = call_fields(call, dtype)
    return {
        n: v for n, v in fields.items() if (n, v) != ("scales", default_values(dtype)["scales"])
    }


def question_fields(call: Mapping[str, str], dtype: str, domain: Domain) -> dict[str, str]:
    """Reads a call as a question, in the spelling of the model's timings."""
    fields, usual = call_fields(call, dtype), default_values(dtype)
    for name in _open_fields(dtype):
        if name not in fields and len(domain.levels.get(name, ())) == 1:
            fields[name] = "" if name in domain.optional else domain.levels[name][0]
    types = domain.levels.get("bias_type", [])
    if not types:  # timings that name no type do not tell
        fields.pop("bias_type", None)
    elif "bias" in fields:
        out = fields.get("out_dtype") or usual["out_dtype"]
        fields.setdefault("bias_type", types[0] if len(types) == 1 else out)
    for name, value in usual.items():
        if fields.get(name, value) == value:
            fields[name] = value if value in domain.levels.get(name, ()) else ""
    known = {*domain.levels, *domain.bounds, *BINDING_FIELDS}
    return {name: value for name, value in fields.items() if value and name in known}


def dense_leading(m: int, n: int, k: int, transposes: str) -> tuple[int, int, int]:
    """Returns the leading dimensions of A, B and D in a column-major call with no padding."""
    a, b = list(transposes.upper())
    return (m if a == "N" else k), (k if b == "N" else n), m


def paddings(call: Mapping[str, str]) -> dict[str, str]:
    """Returns how far each leading dimension of a column-major call is above dense."""
    sizes = {name: int(text) for name, text in call.items() if re.fullmatch("[0-9]{1,18}", text)}
    transposes = call.get("transa", "") + call.get("transb", "")
    if len(transposes) != 2 or not sizes.keys() >= {*"mnk"}:
        return {}
    sizes.setdefault("ldd", sizes.get("ldc", 0))
    dense = dense_leading(sizes["m"], sizes["n"], sizes["k"], transposes)
    return {
        f"{name}_pad": str(sizes[name] - least)
        for name, least in zip(("lda", "ldb", "ldd"), dense, strict=True)
        if sizes.get(name, 0) > least
    }


def question_columns(
    calls: Mapping[str, Sequence[str]], count: int, dtype: str, domain: Domain
) -> dict[str, list[str]]:
    """Applies `question_fields` to `count` calls in columns."""
    rows = list(zip(*calls.values(), strict=True)) if calls else [()] * count
    read = {
        row: question_fields(dict(zip(calls, row, strict=True)), dtype, domain) for row in {*rows}
    }
    names = [name for name in CALL_FIELDS if any(name in fields for fields in read.values())]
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
