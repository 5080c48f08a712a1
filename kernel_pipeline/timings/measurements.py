"""The normalized table, and its parquet file."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.model_key import KEY_COLUMNS, ModelKey
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.frames import first_rows, group_codes, is_text, whole_numbers
from kernel_pipeline.timings.sidecar import Absent

METADATA_KEY = b"kernel_pipeline"
ROLES_ATTRIBUTE = "kernel_pipeline"
DROP = "position_of_drop"
"""An optional column, by which one table holds several drops."""
_ROW_GROUP = 250_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_ROLES = ("problem_columns", "kernel_columns", "kernel_pattern", "lists_all_that_apply")
# Stored only where set, so that the bytes stay those that stored models were trained on.
_LATER_ROLES = ("absent", "as_gemm", "declared_parameters")


@dataclass
class Normalized:
    rows: pd.DataFrame
    problem_columns: list[str]
    kernel_columns: list[str]
    kernel_pattern: str | None = None
    lists_all_that_apply: bool = False
    format: str = ""
    measured_at: datetime | None = None
    pad_fixup_rows: int = 0
    warnings: list[str] = field(default_factory=list)
    absent: Absent | None = None
    """The meaning of a missing pair."""
    as_gemm: dict[str, str] | None = None
    declared_parameters: list[str] | None = None
    """The kernel columns that a sidecar lists. Another value there makes another kernel."""
    companions: list[str] = field(default_factory=list)
    """The paths of the files that were read along with it, outside a workspace."""

    def by_key(self) -> Iterator[tuple[ModelKey, "Normalized"]]:
        """Yields one table a model key, without the columns that only other keys fill."""
        codes = group_codes(self.rows, KEY_COLUMNS)
        firsts = first_rows(codes)
        for code, row in enumerate(firsts):
            parts = self.rows[list(KEY_COLUMNS)].iloc[row].dropna().to_dict()
            rows = self.rows if len(firsts) == 1 else self.rows[codes == code]
            empty = [
                n for n in (*self.problem_columns, *self.kernel_columns) if rows[n].isna().all()
            ]
            table = Normalized(
                rows.drop(columns=empty).reset_index(drop=True),
                [name for name in self.problem_columns if name not in empty],
                [name for name in self.kernel_columns if name not in empty],
                self.kernel_pattern,
                self.lists_all_that_apply,
                absent=self.absent,
                as_gemm=self.as_gemm,
                declared_parameters=self.declared_parameters,
            )
            yield ModelKey(**parts), table

    def to_frame(self) -> pd.DataFrame:
        """Returns the rows in plain types, with the columns' roles in `attrs`."""
        # In 32 bits, a user's m * n * k would overflow.
        wide = {"category": "str", "int32": "int64", "Int32": "Int64"}
        types = {name: wide.get(str(kind), kind) for name, kind in self.rows.dtypes.items()}
        frame = self.rows.astype(types)
        roles = {name: getattr(self, name) for name in (*_ROLES, *_LATER_ROLES)}
        frame.attrs[ROLES_ATTRIBUTE] = roles | {
            "columns": sorted(frame),
            "companions": self.companions,
        }
        return frame

    def stored_roles(self) -> dict[str, Any]:
        """Returns the columns' roles as the parquet's metadata holds them."""
        roles = {name: getattr(self, name) for name in _ROLES}
        roles["measured_at"] = self.measured_at.isoformat() if self.measured_at else None
        return roles | {name: value for name in _LATER_ROLES if (value := getattr(self, name))}

    def write(self, target: Path) -> None:
        with atomic(target) as draft:
            self.write_directly(draft)

    def write_directly(self, path: Path) -> None:
        self.stored().write(path)

    @classmethod
    def outline(cls, path: Path) -> "Normalized":
        """Reads which columns a file that `write` made has, and their roles, but no row."""
        metadata = pq.read_metadata(path)
        roles = json.loads(metadata.metadata[METADATA_KEY])
        return cls.of(pd.DataFrame(columns=metadata.schema.names), roles)

    @classmethod
    def read(cls, path: Path, also: Collection[str]) -> "Normalized":
        """Reads the problem and kernel columns of a file that `write` made, and those in `also`."""
        metadata = pq.read_metadata(path)
        roles = json.loads(metadata.metadata[METADATA_KEY])
        wanted = {*roles["problem_columns"], *roles["kernel_columns"], *also}
        return cls.of(read_columns(path, [n for n in metadata.schema.names if n in wanted]), roles)

    @classmethod
    def of(cls, rows: pd.DataFrame, roles: dict[str, Any]) -> "Normalized":
        return cls(rows, **{name: roles.get(name) for name in (*_ROLES, *_LATER_ROLES)})  # type: ignore[arg-type]

    def stored(self) -> "StoredTable":
        table = pa.Table.from_pandas(self.rows, preserve_index=False, nthreads=1)
        return StoredTable(table, self.stored_roles())


class StoredTable(NamedTuple):
    """A normalized table as Arrow holds it. Many small ones cost far less so than in pandas."""

    rows: pa.Table
    roles: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "StoredTable":
        """Reads a small file that `write` made."""
        file = pq.ParquetFile(pa.BufferReader(path.read_bytes()), pre_buffer=False)
        roles = json.loads(file.metadata.metadata[METADATA_KEY])
        return cls(file.read(use_threads=False).replace_schema_metadata(), roles)

    def write(self, path: Path) -> None:
        """Writes parquet, with the columns' roles in its metadata."""
        table, schema = self.rows, _stored_schema(self.rows.schema.remove_metadata())
        measured = ("latency_ms", "tflops", "measured_tflops", "bandwidth_gb_s")
        repeating = [name for name in schema.names if name not in measured]
        # Without Arrow's own schema, other tools read plain strings rather than categories.
        options = {"store_schema": False, "use_dictionary": repeating, "write_statistics": False}
        with pq.ParquetWriter(path, schema, **options) as writer:
            for start in range(0, table.num_rows, _ROW_GROUP):
                part = table.slice(start, _ROW_GROUP)
                writer.write_table(part if part.schema == schema else part.cast(schema))
            writer.add_key_value_metadata({METADATA_KEY: json.dumps(self.roles)})

    def with_plain_text(self) -> "StoredTable":
        """Decodes the categories, so that a slice does not carry all the table's words."""
        fields = _stored_schema(self.rows.schema.remove_metadata())
        plain = (
            (f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type)
            for f in fields
        )
        return self._replace(rows=self.rows.cast(pa.schema(plain)))

    def normalized(self, also: Collection[str]) -> Normalized:
        """Converts the problem and kernel columns, and those in `also`."""
        wanted = {*self.roles["problem_columns"], *self.roles["kernel_columns"], *also}
        columns = {n: narrow_column(self.rows[n]) for n in self.rows.column_names if n in wanted}
        return Normalized.of(pd.DataFrame(columns, copy=False), self.roles)


def read_columns(path: Path | pa.Buffer, names: list[str]) -> pd.DataFrame:
    """Reads parquet one column at a time and in narrow types, to keep memory low."""
    file = pq.ParquetFile(path, read_dictionary=names)
    return pd.DataFrame(
        {name: narrow_column(file.read([name])[name]) for name in names}, copy=False
    )


def narrow_column(column: pa.ChunkedArray) -> pd.Series:
    """Converts an Arrow column: text to categories, and integers to the narrowest type."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    column = column.dictionary_encode() if kind in _TEXT_TYPES else column.cast(kind)
    series = column.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    if pa.types.is_integer(kind):
        return pd.Series(whole_numbers(series.to_numpy(np.float64)))
    return series


def stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenates frames. A column that is text in one becomes text in all."""
    if len(frames) == 1:
        return frames[0]
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame):
        parts = [f[name] if name in f else pd.Series(np.nan, f.index) for f in frames]
        filled = [part for part in parts if part.notna().any()] or parts
        if any(is_text(part) for part in filled):
            columns[name] = pd.api.types.union_categoricals([_as_text(part) for part in parts])
        elif all(
            isinstance(part.dtype, np.dtype) and part.dtype == parts[0].dtype for part in parts
        ):
            columns[name] = np.concatenate(parts)
        elif all(pd.api.types.is_bool_dtype(part) for part in filled):
            columns[name] = pd.concat([part.astype("boolean") for part in parts]).array
        else:
            values = np.concatenate([part.to_numpy(np.float64, na_value=np.nan) for part in parts])
            is_float = any(pd.api.types.is_float_dtype(part) for part in filled)
            columns[name] = values if is_float else whole_numbers(values)
    return pd.DataFrame(columns, copy=False)


def _as_text(column: pd.Series) -> pd.Categorical:
    codes, values = pd.factorize(column)
    texts = pd.Categorical(pd.array([*map(value_text, values), None], dtype="str"))
    return texts.take(codes)


@lru_cache(maxsize=16)
def _stored_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(pa.field(field.name, _stored_type(field.type)) for field in schema)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        values = kind.value_type
        is_text = pa.types.is_string(values) or pa.types.is_large_string(values)
        return pa.dictionary(pa.int32(), pa.string()) if is_text else _stored_type(values)
    if pa.types.is_null(kind):
        return pa.string()
    return pa.int64() if pa.types.is_integer(kind) else kind
