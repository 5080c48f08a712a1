"""Matches the columns of a question to a model's fields, under the names that people use."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from .column_names import is_not_problem, plain
from .dtypes import blas_dtype, element_bytes
from .errors import PipelineError, some_of
from .names.hipblaslt import CALL_FIELDS, ON
from .ops import AMBIGUOUS_BATCH_NAMES, Op
from .values import MISSING

KEY_SPELLINGS = {
    "dtype": (
        "dtype",
        "data_type",
        "datatype",
        "precision",
        "prec",
        "in_dtype",
        "input_dtype",
        "a_dtype",
        "dtype_a",
        "a_type",
    ),
    "layout": ("layout",),
    "variant": ("variant", "direction"),
    "op_type": ("op_type",),
}
"""The parts of a model key that a question may repeat, and their usual names."""
_ALIKE = 0.8
_OPERAND_TYPE = re.compile(r"(.*_)?(dtype|type|prec|precision)(_.*)?|.*dtype")
_OUTPUT_TYPE = re.compile(r"(out.*|[cdoy])_?(dtype|type|prec)|(dtype|type|prec)_(out.*|[cdoy])")
_OTHER_TYPE = re.compile(r"acc|comp|scale|bias|index|aux")
_TYPE_NAME = re.compile(r"(mx|nv|pk_)?(fp|bf|nf|u?int|b?float|e)[0-9]\w*")
_FUSED = re.compile(
    r"(.*_)?(act|activation)(_?(type|fn|func|function|mode))?|q_type|scaleab|b?preshuffle"
    r"|(.*_)?(quant|quanti[sz](ed|ation)|bias|causal|mask|w[0-9]+a[0-9]+|softcap|alibi)(_.*)?"
)
# Such a column may as well name a kernel's algorithm or a layer, so its value must tell.
_STAGE = re.compile(r"epilogue|fused|fusion|post_?ops?|direction|pass|variant")
_OTHER_WORK = re.compile(r"[a-z]*(elu|silu|glu)|tanh|sigmoid|swish|bias|bwd|backward|wrw|[dw]grad")
_BATCH = re.compile(r"(n_|num_)?batch(es|_?size|_?count)?|bsz?|g|(n_|num_)?groups|group_count")
_TRANSPOSE = re.compile(r"trans(?:posed?)?_?([ab])")
_OFF = MISSING | {"0", "0.0", "false", "no", "n", "off", "identity", "linear", "passthrough"}


@dataclass
class ColumnMatch:
    fields: dict[str, str] = field(default_factory=dict)
    """The column that gives each field. One column, such as `stride`, may give several."""
    shared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps a column that holds several fields to all of them."""
    key_parts: dict[str, str] = field(default_factory=dict)
    """Maps a column to the part of the model key that it repeats."""
    unused: list[str] = field(default_factory=list)
    spare: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns that name fields which another column gives, and so fill that one's gaps."""


def match_columns(
    columns: Sequence[str], names: Sequence[str], op: Op, key_parts: Sequence[str]
) -> ColumnMatch:
    """Decides what each column means to a model with the fields `names`.

    Raises if two columns give one field, or if one is nearly the name of a field that none gives:
    that field would silently take its default.
    """
    matched = ColumnMatch({name: name for name in names if name in columns})
    # The field's own name in any letter case, then a name for it alone, then one for several.
    for spellings in (
        {plain(name): (name,) for name in reversed(names) if name not in matched.fields},
        {word: fields for word, fields in op.spellings.items() if len(fields) == 1},
        {word: fields for word, fields in op.spellings.items() if len(fields) > 1},
    ):
        settled = dict(matched.fields)
        for column in (header for header in columns if header not in settled.values()):
            fields = spellings.get(plain(column), ())
            for name in (name for name in fields if name not in settled):
                if matched.fields.setdefault(name, column) != column:
                    raise PipelineError(
                        f"{matched.fields[name]} and {column} both give {name}: keep one"
                    )
                if len(fields) > 1:
                    matched.shared[column] = fields
    parts = {word: part for part in key_parts for word in KEY_SPELLINGS[part]}
    open_words = {plain(name): name for name in names if name not in matched.fields}
    open_words |= {
        word: word
        for word, fields in op.spellings.items()
        if not matched.fields.keys() >= set(fields) and word not in AMBIGUOUS_BATCH_NAMES
    }
    open_words |= {part: part for part in key_parts if part in ("dtype", "layout")}
    for column in (header for header in columns if header not in matched.fields.values()):
        if part := parts.get(plain(column)):
            matched.key_parts[column] = part
        elif meant := _nearly(column, open_words):
            raise PipelineError(
                f"this model has no field {column}. Did you mean {meant}? If not, give the column"
                f" another name. The fields are {some_of(names, 40)}"
            )
        else:
            matched.unused.append(column)
    for column in columns:
        named = op.spellings.get(plain(column), ())
        if any(matched.fields.get(name, column) != column for name in named):
            matched.spare[column] = named
    return matched


def changes_computation(column: str, value: str, key: Mapping[str, str]) -> bool:
    """Returns whether a cell, in a column that is no field of the model, asks for other work.

    Any other such cell is only a label, like the name of a layer.
    """
    name, word = plain(column), value.lower()
    if (operand := _TRANSPOSE.fullmatch(name)) and word not in MISSING:
        # A user's table is row-major, so a transposed operand is a layout's `c`.
        letter = (key.get("layout") or "").ljust(2)["ab".index(operand[1])]
        return (word not in _OFF) != (letter in "ct")
    if word in _OFF or word.rpartition(".")[2] in ("no", "none"):  # as in QuantType.No
        return False
    if _BATCH.fullmatch(name):
        return word not in ("1", "1.0")
    if word == ON and name in CALL_FIELDS:
        return CALL_FIELDS[name].is_other_work
    model_dtype, dtype = key.get("dtype"), blas_dtype(word)
    if not _TYPE_NAME.fullmatch(dtype):
        if not (_FUSED.fullmatch(name) or (_STAGE.fullmatch(name) and _OTHER_WORK.search(word))):
            return False
        # The key may say what every timing had, as `gelu` or `bpreshuffle` in its variant.
        key_words = set("_".join(filter(None, key.values())).lower().split("_"))
        return key_words.isdisjoint([name, word.rpartition(".")[2]])
    is_operand = _OPERAND_TYPE.fullmatch(name) or "quant" in name
    if not (model_dtype and is_operand) or _OTHER_TYPE.search(name):
        return False
    dtype = "fp8" if re.fullmatch(r"(fp8_)?e4m3\w*", dtype) else dtype
    # Narrow inputs give a wider output, whose type a key does not say.
    is_widened = _OUTPUT_TYPE.fullmatch(name) and (element_bytes(model_dtype) or 2) < 2
    return not is_widened and dtype != model_dtype and dtype not in model_dtype.split("_")


def _nearly(column: str, words: dict[str, str]) -> str | None:
    """Finds the word that the column's name misses by a slip of the keys, if any."""
    typed = plain(column).replace("_", "")
    likeness = {}
    for word in words:
        bare = word.replace("_", "")
        if typed[:1] == bare[:1] and abs(len(typed) - len(bare)) <= 1:
            ratio = SequenceMatcher(None, typed, bare).ratio()
            if ratio == 1 or (len(bare) >= 4 and ratio >= _ALIKE and not is_not_problem(column)):
                likeness[word] = ratio
    return words[max(likeness, key=likeness.__getitem__)] if likeness else None
