"""A command's storage writes what Dagster's own would, since the UI reads it with that."""

import sqlite3
from contextlib import closing

import dagster as dg

from kernel_pipeline.defs.history import open_history
from kernel_pipeline.defs.sqlite_storage import Events, Runs


@dg.asset
def answer():
    return dg.MaterializeResult(metadata={"value": 42})


def shard_of(home, run_id):
    with closing(sqlite3.connect(home / "history" / "runs" / f"{run_id}.db")) as database:
        return (
            set(database.execute("SELECT type, name, sql FROM sqlite_master")),
            database.execute("SELECT * FROM alembic_version").fetchall(),
            database.execute("PRAGMA journal_mode").fetchall(),
            database.execute("SELECT dagster_event_type FROM event_logs").fetchall(),
        )


def test_dagsters_own_storage_reads_each_run_while_a_command_has_it_open(workspace):
    home = workspace.dagster_home()
    with open_history(workspace) as ours, dg.DagsterInstance.from_config(str(home)) as stock:
        assert isinstance(ours.run_storage, Runs)
        assert isinstance(ours.event_log_storage, Events)
        runs = [dg.materialize([answer], instance=ours).run_id for _ in range(4)]
        stock_run = dg.materialize([answer], instance=stock).run_id
        for run_id in runs:
            assert stock.get_run_by_id(run_id).is_success
            assert stock.all_logs(run_id) == ours.all_logs(run_id)
            assert shard_of(home, run_id) == shard_of(home, stock_run)
        assert ours.all_logs(stock_run) == stock.all_logs(stock_run)
        assert len(stock.fetch_materializations(answer.key, limit=9).records) == 5
