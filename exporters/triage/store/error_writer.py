"""Writes errors, one row per failed span however often it is reported, and keeps `error_counts` equal to them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from msgspec import json
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select
from xxhash import xxh3_64_intdigest

from collector.records import ErrorRecord, RunClosed, StrayError
from exporters.triage.store import model_calls, timestamps
from exporters.triage.store.bulk import insert_rows
from exporters.triage.store.fingerprints import fingerprint_message
from exporters.triage.store.list_parameter import match_trace_ids
from exporters.triage.store.queries import split_parameters
from exporters.triage.store.rollup import RollupDelta
from exporters.triage.store.schema import QUARTER_COLUMNS, error_counts, errors

QUARTER_MS = timestamps.HOUR_MS // len(QUARTER_COLUMNS)

type ErrorRow = Mapping[Any, Any]
type _SpanKey = tuple[str, str]

_SELECT_BY_TRACES = select(errors).where(match_trace_ids(errors.c.trace_id))
_IS_EMPTY = reduce(add, error_counts.c[*QUARTER_COLUMNS]) == 0
_DELETE_BY_SPAN = delete(errors).where(errors.c.trace_id == bindparam("trace"), errors.c.span_id == bindparam("span"))


def save_errors(
    connection: Connection,
    removed_runs: Sequence[RunClosed],
    current_runs: Sequence[RunClosed],
    strays: Sequence[StrayError],
    received: int,
) -> None:
    """Delete the errors of `removed_runs`, add those of `current_runs`, and then apply `strays` in order."""
    trace_ids = {event.run.trace_id for event in (*removed_runs, *current_runs) if event.run.errors}
    trace_ids.update(stray.trace_id for stray in strays)
    stored_rows = connection.execute(_SELECT_BY_TRACES, {"trace_ids": trace_ids}).mappings() if trace_ids else ()
    stored: dict[_SpanKey, ErrorRow] = {(row["trace_id"], row["span_id"]): row for row in stored_rows}
    removed_ids = {(event.run.trace_id, event.run.run_id) for event in removed_runs}
    rows = {key: row for key, row in stored.items() if (row["trace_id"], row["run_id"]) not in removed_ids}
    for event in current_runs:
        rows |= _build_run_rows(event, received)
    for stray in strays:
        key = stray.trace_id, stray.error.span_id
        # A run's record has more context than a report of the span alone, so it takes precedence.
        if key in rows and rows[key]["run_id"] is not None:
            continue
        if stray.retracted:
            rows.pop(key, None)
        else:
            rows[key] = _build_row(stray.error, stray.trace_id, None, stray.environment, received)

    deleted_rows = [row for key, row in stored.items() if rows.get(key) is not row]
    inserted_rows = [row for key, row in rows.items() if stored.get(key) is not row]
    if deleted_rows:
        connection.execute(
            _DELETE_BY_SPAN, [{"trace": row["trace_id"], "span": row["span_id"]} for row in deleted_rows]
        )
    if inserted_rows:
        insert_rows(connection, errors, inserted_rows)
        model_calls.register_error_sources(connection, inserted_rows)
    update_counts(connection, inserted_rows, deleted_rows)


def delete_errors(connection: Connection, condition: ColumnElement[bool]) -> int:
    """Return the number of deleted rows."""
    rows = connection.execute(delete(errors).where(condition).returning(errors)).mappings().all()
    update_counts(connection, [], rows)
    return len(rows)


def update_counts(connection: Connection, inserted_rows: Iterable[ErrorRow], deleted_rows: Sequence[ErrorRow]) -> None:
    delta = RollupDelta(error_counts)
    for sign, rows in ((1, inserted_rows), (-1, deleted_rows)):
        for row in rows:
            quarters = [0] * len(QUARTER_COLUMNS)
            quarters[row["time"] % timestamps.HOUR_MS // QUARTER_MS] = sign
            key = (_get_hour(row), row["error_class"], row["group_id"], row["environment"] or "")
            delta.add_row((*key, row["agent"], row["tool"], row["model"]), quarters)
    delta.save_rows(connection)
    for hours in split_parameters(list(set(map(_get_hour, deleted_rows)))):
        connection.execute(delete(error_counts).where(error_counts.c.time.in_(hours), _IS_EMPTY))


def compute_group_id(row: ErrorRow) -> int:
    # Without a message, only the cause and the code distinguish error groups.
    fingerprint = fingerprint_message(row["message"]) or (row["cause"], row["code"])
    return xxh3_64_intdigest(json.encode((row["agent"], row["model"], row["tool"], fingerprint))) >> 1


def _get_hour(row: ErrorRow) -> int:
    time: int = row["time"]
    return time - time % timestamps.HOUR_MS


def _build_run_rows(event: RunClosed, received: int) -> dict[_SpanKey, ErrorRow]:
    run = event.run
    if not run.errors:
        return {}
    requested_models = {call.span_id: call.requested_model for call in event.model_calls}
    return {
        (run.trace_id, error.span_id): _build_row(
            error, run.trace_id, run.run_id, run.environment, received, requested_models.get(error.span_id)
        )
        for error in run.errors
    }


def _build_row(
    error: ErrorRecord,
    trace_id: str,
    run_id: str | None,
    environment: str | None,
    received: int,
    requested_model: str | None = None,
) -> ErrorRow:
    row = {
        "trace_id": trace_id,
        "span_id": error.span_id,
        "run_id": run_id,
        "time": timestamps.clamp_timestamp(error.time, received),
        "received": received,
        "error_class": error.error_class,
        "agent": error.agent,
        "tool": error.tool,
        "model": requested_model or error.model,
        "environment": environment,
        "cause": error.cause,
        "code": error.code,
        "message": error.message,
    }
    return row | {"group_id": compute_group_id(row)}
