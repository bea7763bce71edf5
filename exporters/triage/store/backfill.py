"""Derives the columns and rollups that schema 0002 added from the rows that were stored before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Column, Connection, Select, bindparam, select, tuple_, update

from exporters.triage.options import DEFAULT_MAX_AGENTS
from exporters.triage.store import agent_names, error_writer, search_index, tasks, timestamps
from exporters.triage.store.queries import AnyRow
from exporters.triage.store.run_counts import RunCountDelta
from exporters.triage.store.run_writer import update_runs
from exporters.triage.store.runs import SELECT_STORED, decode_stored_run
from exporters.triage.store.schema import errors, runs

ROWS_PER_STEP = 2000

_UPDATE_GROUP = update(errors).where(errors.c.trace_id == bindparam("trace"), errors.c.span_id == bindparam("span"))


def backfill_derived_data(connection: Connection) -> None:
    sources: Counter[tuple[str, str]] = Counter()
    for rows in _iter_chunks(connection, SELECT_STORED, runs.c.id):
        stored_runs = [decode_stored_run(row) for row in rows]
        update_runs(connection, stored_runs)
        tasks.enqueue_tasks(connection, [search_index.TASK_NAME], [row.id for row in rows])
        delta = RunCountDelta()
        for stored in stored_runs:
            delta.add_run(stored)
            sources[stored.event.run.agent, stored.event.run.service] += 1
        delta.save_counts(connection)
    most_used_first = (source for source, _ in sources.most_common())
    agent_names.register_names(connection, most_used_first, DEFAULT_MAX_AGENTS, timestamps.get_current_time())

    for rows in _iter_chunks(connection, select(errors), errors.c.trace_id, errors.c.span_id):
        regrouped = [row._asdict() | {"group_id": error_writer.compute_group_id(row._mapping)} for row in rows]
        connection.execute(
            _UPDATE_GROUP,
            [{"trace": row["trace_id"], "span": row["span_id"], "group_id": row["group_id"]} for row in regrouped],
        )
        error_writer.update_counts(connection, regrouped, [])


def _iter_chunks(
    connection: Connection, statement: Select[*tuple[Any, ...]], *key: Column[Any]
) -> Iterator[Sequence[AnyRow]]:
    step = statement = statement.order_by(*key).limit(ROWS_PER_STEP)
    while rows := connection.execute(step).all():
        yield rows
        step = statement.where(tuple_(*key) > tuple(rows[-1]._mapping[column] for column in key))
