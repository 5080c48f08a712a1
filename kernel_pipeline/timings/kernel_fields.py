"""Finds each row's kernel parameters, and the parts of its model key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import KEY_PARTS
from kernel_pipeline.runtime.names import MAX_NAME_LENGTH, guess_op, parse_name, with_pattern
from kernel_pipeline.runtime.names.base import ParsedName
from kernel_pipeline.runtime.ops import canonical_direction, op_type_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import first_rows, group_codes, typed_parameters
from kernel_pipeline.timings.raw import RawTable, ReadRequest

PAD_FLAGS = ("pad_m", "pad_n", "pad_k")
# Such a word says who wrote a kernel, or how.
_NO_OP = re.compile(
    r"generic|asm|ck|cktile|triton|tl|hip|cuda|cutlass|torch|aiter|vllm|gluon|flydsl|rocm|my|kernel"
    r"|naive|ref|reference|baseline|default|tiled|fast|opt|optimi[sz]ed|tuned|custom|new|old"
)
_OP = re.compile(
    r"batched|grouped|sparse|gem[mv]|matmul|conv|f?moe|attn|attention|fmha|softmax|\w*norm|reduce"
    r"|\w*pool\w*|rope|embedding|topk|[a-z]*[ei]lu|quant|transpose|scan|sort"
)
_SAME_OP = {"matmul": "gemm", "fmoe": "moe", "attn": "attention", "fmha": "attention"}


@dataclass
class KernelFields:
    of_row: np.ndarray
    keys: pd.DataFrame
    """kernel_name and the key parts, one row for each distinct combination."""
    parameters: pd.DataFrame


def describe_kernels(table: RawTable, request: ReadRequest) -> KernelFields:
    """Takes the kernel and key columns out of the table. Each name is parsed once."""
    rows = table.rows
    sidecar = request.sidecar
    kernel_columns = [
        "kernel_name",
        *(name for name in KEY_PARTS if name in rows),
        *table.kernel_columns,
    ]
    of_row = group_codes(rows, kernel_columns)
    distinct = rows[kernel_columns].iloc[first_rows(of_row)].reset_index(drop=True)
    names = distinct["kernel_name"].astype("str").fillna("").str.strip()
    unusable = ((names == "") | (names.str.len() > MAX_NAME_LENGTH)).to_numpy(bool)
    table.mark_bad_cells(unusable[of_row], "kernel", rows["kernel_name"], "a kernel name")
    for name in kernel_columns:
        del rows[name]

    parsed = [_parsed(name, table, sidecar.kernel_pattern) for name in names]
    readable = (np.bincount(of_row, ~table.faults.of_kind(UNREADABLE)) > 0) & ~unusable
    keys = pd.DataFrame({"kernel_name": names})
    for part in KEY_PARTS:
        keys[part] = _key_part(part, parsed, distinct, table, request)
        if readable.any():  # a cut-off name must not found a model of its own
            keys.loc[~readable, part] = keys[part].iloc[readable.argmax()]
    if not sidecar.op_type and "op_type" not in distinct:
        _join_rivals(keys, np.array([name.guessed for name in parsed]) & readable, of_row, table)
    _warn_of_damage(names[readable].drop_duplicates(), request)
    # A library's grammar needs no pattern, but one that the user gave should match.
    unread = [name.guessed and (sidecar.kernel_pattern or not name.series) for name in parsed]
    guessed = keys[readable & np.array(unread, bool)]
    _warn_of_guesses(guessed, request, is_only_name=names[readable].nunique() == 1)

    parameters = pd.DataFrame([name.parameters for name in parsed], index=names.index, dtype=object)
    clash = [name for name in parameters if name in table.problem_columns]
    if clash and sidecar.kernel_pattern:
        raise PipelineError(
            f"{some_of(clash)} is both a column of the problem and a group of the kernel "
            "pattern: rename the group, or list the column under kernel_parameters"
        )
    table.problem_columns = [name for name in table.problem_columns if name not in clash]
    for name in table.kernel_columns:
        typed = cells.inferred(_plain(distinct[name]), table.decimal, kernels=0)
        values = typed.column.astype(object)
        parameters[name] = values.where(values.notna(), parameters.get(name))
    if sidecar.kernel_parameters:
        keys["kernel_name"] = _tell_apart(names, parameters[table.kernel_columns])
    for flag in PAD_FLAGS:
        if flag in parameters:
            built = parameters.get(f"built_{flag}", parameters[flag])
            parameters[f"built_{flag}"] = built.where(built.notna(), parameters[flag])
    return KernelFields(of_row, keys, typed_parameters(parameters))


def apply_pad_fixup(kernels: KernelFields) -> int:
    """Sets the pad flags of `mem` kernels, and counts the rows that changed."""
    parameters = kernels.parameters
    if not {"pipeline", *PAD_FLAGS} <= set(parameters):
        return 0
    flags = parameters[list(PAD_FLAGS)].astype("boolean").fillna(False)
    changed = (parameters["pipeline"] == "mem").to_numpy(bool) & ~flags.all(axis=1).to_numpy(bool)
    for flag in PAD_FLAGS:
        parameters[flag] = flags[flag].to_numpy(bool) | changed
    return int(changed[kernels.of_row].sum())


def _parsed(name: str, table: RawTable, pattern: str | None) -> ParsedName:
    parsed = (table.parse_name or parse_name)(name)
    if parsed.series:  # a library's short words must not take the place of a user's fields
        parameters = {n: v for n, v in parsed.parameters.items() if n not in table.problem_columns}
        parsed = replace(parsed, parameters=parameters)
    return with_pattern(parsed, name, pattern, match_pattern)


def _plain(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy()) if isinstance(column.dtype, pd.CategoricalDtype) else column


def _tell_apart(names: pd.Series, parameters: pd.DataFrame) -> pd.Series:
    """Makes each setting a separate kernel, where one name is used with several."""
    varies = [n for n in parameters if parameters[n].groupby(names).nunique(dropna=False).max() > 1]
    for name in varies:
        names = names + f"|{name}=" + parameters[name].map(value_text).astype("str")
    return names


def _key_part(
    part: str,
    parsed: list[ParsedName],
    distinct: pd.DataFrame,
    table: RawTable,
    request: ReadRequest,
) -> pd.Series:
    """Returns each kernel's key part: from the user, the file, the name, the format, or a guess."""
    in_file = distinct[part].astype("str").fillna("") if part in distinct else [""] * len(parsed)
    by_columns = op_type_of(table.problem_columns)
    values = []
    for text, name, in_row in zip(distinct["kernel_name"], parsed, in_file, strict=True):
        in_name = name.key.get(part)
        sure, guess = (None, in_name) if name.guessed else (in_name, None)
        if request.sidecar.describes_table:  # its kernels compete, whatever their names start with
            guess = None
        value = getattr(request.sidecar, part) or in_row or sure or table.key_defaults.get(part)
        if part == "op_type" and not value:
            if not name.guessed:
                value = by_columns or guess_op(str(text))
            # "grouped" for grouped_conv_x is what the guess gives, and the columns know better.
            elif not guess or by_columns in ("grouped_conv", "fmha"):
                value = by_columns
        value = value or guess or {"op_type": "generic", "family": "custom"}.get(part)
        values.append(value.strip().lower() if value else value)
    column = pd.Series(values, dtype="str")
    spelling = {"dtype": canonical_dtype, "variant": canonical_direction}.get(part)
    return column.map(spelling, na_action="ignore").astype("str") if spelling else column


def _join_rivals(
    keys: pd.DataFrame, is_guessed: np.ndarray, of_row: np.ndarray, table: RawTable
) -> None:
    """Assigns one op to the kernels whose guessed ops differ, though they meet on a problem."""
    guesses = keys.loc[is_guessed, "op_type"]
    if guesses.nunique() < 2:
        return
    timed = pd.DataFrame({"problem": group_codes(table.rows, table.problem_columns)})
    timed = timed.assign(op=guesses.reindex(of_row).to_numpy()).dropna().drop_duplicates()
    rivals = guesses[guesses.isin(timed.loc[timed["problem"].duplicated(keep=False), "op"])]
    if len(rivals):
        names = keys.loc[rivals.index, "kernel_name"].tolist()
        if op_type := shared_op(names, rivals.tolist(), op_type_of(table.problem_columns)):
            keys.loc[rivals.index, "op_type"] = op_type


def _warn_of_damage(names: pd.Series, request: ReadRequest) -> None:
    """Points out the few names that are not ASCII, as a damaged byte reads as such a letter."""
    odd = [name for name in names.tolist() if not name.isascii()]
    if odd and len(odd) <= len(names) / 2:
        request.warn(
            f"unlike the other kernel names, {some_of(map(repr, odd), 3)} is not plain ASCII. It"
            " counts as a kernel of its own: correct it if it is damaged"
        )


def _warn_of_guesses(guessed: pd.DataFrame, request: ReadRequest, *, is_only_name: bool) -> None:
    sidecar = request.sidecar
    if guessed.empty or (sidecar.describes_table and not sidecar.kernel_pattern):
        return
    names = guessed["kernel_name"]
    ops = guessed["op_type"].unique()
    if sidecar.kernel_pattern:
        cause = f"{counted(names.nunique(), 'kernel name', 'does')} not match the kernel pattern"
        advice = ["Correct the pattern if they have parameters that the model should see"]
    else:
        cause = f"{counted(names.nunique(), 'kernel name', 'follows')} no known grammar"
        advice = ["Set --kernel-pattern to give the model their parameters"]
        # One name holds no parameter that could tell kernels apart.
        if sidecar.kernel_parameters or is_only_name:
            advice = []
    if len(ops) > 1:
        advice.append("Kernels of different ops never compete: if these do, set --op-type")
    if advice or not sidecar.kernel_parameters:
        guess = f"op ({some_of(ops)}), dtype and pipeline are guessed from names where not given"
        request.warn(". ".join([f"{cause} (such as {names.iloc[0]!r}): {guess}", *advice]))


def shared_op(names: Sequence[str], guesses: Sequence[str], by_columns: str | None) -> str | None:
    """Returns the one op of kernels that were timed on the same problems, or None if in doubt.

    This keeps rivals in one model, where their names' first words would each pass for an op.
    `guesses` has each name's guessed op, and `by_columns` is the op whose fields the table has.
    """
    words = [re.findall("[a-z]+", name.lower()) for name in names]
    op_words: set[str] = set()
    for name_words, guess in zip(words, guesses, strict=True):
        if _NO_OP.fullmatch(guess):
            op_words.update(islice(filter(_OP.fullmatch, name_words), 1))
        else:
            op_words.add(guess)
    op_words = {_SAME_OP.get(word, word) for word in op_words}
    if len({word for word in op_words if _OP.fullmatch(word)}) > 1:
        return None
    if by_columns or len(op_words) <= 1:
        return by_columns or min(op_words, default="generic")
    in_all = (word for word in words[0] if all(word in name_words for name_words in words))
    return next((word for word in in_all if word in op_words or _OP.fullmatch(word)), None)
