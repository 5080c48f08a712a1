"""Gives a column one role in all the files that have it. Each file was read on its own."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal

from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.measurements import Normalized

Role = Literal["field", "parameter", "note"]


def disputed_columns(tables: Collection[Normalized]) -> list[str]:
    """Lists the columns that are a field in some tables only. It reads none of their rows."""
    fields = dict.fromkeys(name for table in tables for name in table.problem_columns)
    of_op = shape_for("", fields).fields
    return [
        name
        for name in fields
        if name not in of_op
        and any(name in t.rows and name not in t.problem_columns for t in tables)
    ]


def settle_roles(names: Collection[str], tables: Iterable[Normalized]) -> dict[str, Role]:
    """Decides each role. A field tells problems apart in some table, and a parameter kernels."""
    roles: dict[str, Role] = {}
    splitting = set()
    for table in tables:
        rows = table.rows
        for name in (name for name in names if name in rows and rows[name].notna().any()):
            if name in table.kernel_columns:
                roles[name] = "parameter"
            elif name not in table.problem_columns:
                roles.setdefault(name, "note")
            else:
                others = [other for other in table.problem_columns if other != name]
                if group_codes(rows, [*others, name]).max() > group_codes(rows, others).max():
                    splitting.add(name)
    return {n: "field" if role == "note" and n in splitting else role for n, role in roles.items()}


def with_roles(table: Normalized, roles: Mapping[str, Role]) -> Normalized:
    rows = table.rows.copy(deep=False)
    own = {name: role for name, role in roles.items() if name in rows}
    for name, role in own.items():
        if role != "note":
            rows[name] = cells.inferred(rows[name], ".", kernels=0)[0]
        if role == "parameter":  # some table has several settings under one name
            setting = rows[name].astype(object).map(value_text).astype("str")
            names = rows["kernel_name"].astype("str")
            is_named = names.str.contains(f"|{name}=", regex=False) | rows[name].isna()
            rows["kernel_name"] = names.where(is_named, names + f"|{name}=" + setting)

    def listed(before: list[str], wanted: Role) -> list[str]:
        return [name for name in dict.fromkeys([*before, *own]) if own.get(name, wanted) == wanted]

    return replace(
        table,
        rows=rows,
        problem_columns=listed(table.problem_columns, "field"),
        kernel_columns=listed(table.kernel_columns, "parameter"),
    )


def with_settled_roles(tables: list[Normalized]) -> list[Normalized]:
    """Settles the disputes among tables that are all in memory."""
    roles = settle_roles(disputed_columns(tables), tables)
    return [with_roles(table, roles) for table in tables]


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'disputed': ('kernel_pipeline.timings.disputes', 'disputed_columns'), 'settle': ('kernel_pipeline.timings.disputes', 'settle_roles')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.disputes import disputed_columns as disputed  # noqa: F401, F811
    from kernel_pipeline.timings.disputes import settle_roles as settle  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
