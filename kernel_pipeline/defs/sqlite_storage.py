"""Dagster's SQLite storage, with its connections kept open while a command runs.

Dagster makes an engine for each query, so it compiles the SQL again and syncs the disk each time.
The files and their tables stay Dagster's own.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME
from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._serdes import ConfigurableClassData

_OPEN_SHARDS = 2  # the run under way, and the events of no run

_TABLE_COUNT = "SELECT count(*) FROM sqlite_master"


def kept_open(ref: InstanceRef) -> InstanceRef:
    """Swaps in this module's classes, unless `dagster.yaml` names another storage."""
    storage, runs, events = ref.storage_data, ref.run_storage_data, ref.event_storage_data
    if not (storage and runs and events and storage.class_name == "DagsterSqliteStorage"):
        return ref
    return ref._replace(
        storage_data=None,
        run_storage_data=ConfigurableClassData(__name__, Runs.__name__, runs.config_yaml),
        event_storage_data=ConfigurableClassData(__name__, Events.__name__, events.config_yaml),
    )


class Runs(SqliteRunStorage):
    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "Runs":
        return cls.from_local(inst_data=inst_data, **config_value)

    @cached_property
    def _engine(self) -> sa.Engine:
        return _open(self._conn_string)

    def connect(self) -> AbstractContextManager[sa.Connection]:  # type: ignore[override]
        return self._engine.begin()

    def dispose(self) -> None:
        self._engine.dispose()


class Events(SqliteEventLogStorage):
    """Each run's events lie in a database of their own, which Dagster calls a shard."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._shards: dict[str, sa.Engine] = {}  # the latest in use is last
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "Events":
        return cls(inst_data=inst_data, **config_value)

    def has_table(self, table_name: str) -> bool:
        # Dagster asks this within `_connect`, so it must not take the lock.
        with self._index.connect() as connection:
            return connection.dialect.has_table(connection, table_name)

    def dispose(self) -> None:
        super().dispose()
        for engine in (self._index, *self._shards.values()):
            engine.dispose()

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sa.Connection]:
        with self._db_lock:
            engine = self._index if shard == INDEX_SHARD_NAME else self._shard(shard)
            if shard not in self._initialized_dbs:
                self._make_tables(engine)
                self._initialized_dbs.add(shard)
            with engine.begin() as connection:
                yield connection

    def _make_tables(self, engine: sa.Engine) -> None:
        """Copies a blank shard into a new one. Dagster would load all its migrations for each."""
        with engine.connect() as connection:
            if not connection.exec_driver_sql(_TABLE_COUNT).scalar():
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                if not connection.exec_driver_sql(_TABLE_COUNT).scalar():  # the UI may be sooner
                    for statement in self._blank_shard:
                        connection.exec_driver_sql(statement)
                    return
        self._initdb(engine)

    @cached_property
    def _blank_shard(self) -> list[str]:
        """Returns the SQL that makes a shard, without its BEGIN but with its COMMIT."""
        with closing(sqlite3.connect(":memory:")) as blank:
            self._initdb(sa.create_engine("sqlite://", creator=lambda: blank))
            return list(blank.iterdump())[1:]

    @cached_property
    def _index(self) -> sa.Engine:
        return _open(self.conn_string_for_shard(INDEX_SHARD_NAME))

    def _shard(self, name: str) -> sa.Engine:
        engine = self._shards.pop(name, None)
        self._shards[name] = engine or _open(self.conn_string_for_shard(name))
        if len(self._shards) > _OPEN_SHARDS:
            self._shards.pop(next(iter(self._shards))).dispose()
        return self._shards[name]


def _open(url: str) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS})
    # With a write-ahead log, a power cut then loses the last events at most, and damages nothing.
    sa.event.listen(engine, "connect", lambda new, _: new.execute("PRAGMA synchronous=NORMAL"))
    return engine
