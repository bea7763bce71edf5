"""Deletes expired data, then enforces the size limit.

Each step is one short transaction, so that a sweep does not block ingestion or API writes for long.
"""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Table, delete, exists, select, tuple_

from exporters.triage.store import error_writer, timestamps
from exporters.triage.store.database import Database
from exporters.triage.store.eviction import BLOCKS_PER_STEP, ROWS_PER_STEP, UNFILTERED, evict_data, measure_usage
from exporters.triage.store.schema import (
    agent_names,
    audit,
    changes,
    errors,
    findings,
    incidents,
    model_calls,
    mutes,
    run_counts,
    run_outcomes,
    run_texts,
    runs,
    span_blocks,
)
from exporters.triage.store.surge_detection import HISTORY_MS, MAX_MINUTE_WINDOW_MS

_IN_UNRESOLVED_INCIDENT = exists().where(incidents.c.id == findings.c.incident_id, incidents.c.resolved_at.is_(None))


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_span_age_ms: int
    max_record_age_ms: int
    max_bytes: int


def enforce_limits(database: Database, limits: Limits) -> None:
    _delete_expired(database, limits)
    with database.begin_read() as connection:
        current_usage = measure_usage(connection)
    if sum(current_usage) > limits.max_bytes:
        evict_data(database, current_usage, limits.max_bytes)


def _delete_expired(database: Database, limits: Limits) -> None:
    """Age is also measured from arrival, so that a recently sent old recording is retained."""
    now = timestamps.get_current_time()
    cutoff = now - limits.max_record_age_ms

    def build_age_filters(table: Table) -> list[ColumnElement[bool]]:
        return [table.c.time < cutoff, table.c.received < cutoff]

    def build_bucket_filters(table: Table, width: int, bucket_cutoff: int = cutoff) -> list[ColumnElement[bool]]:
        return [table.c.width == width, table.c.time < bucket_cutoff - width]

    expired: list[tuple[Table, list[ColumnElement[bool]]]] = [
        (span_blocks, [UNFILTERED, span_blocks.c.received < now - limits.max_span_age_ms]),
        (span_blocks, [~UNFILTERED, span_blocks.c.received < now - limits.max_span_age_ms]),
        (run_texts, [run_texts.c.received < now - limits.max_span_age_ms]),
        (runs, build_age_filters(runs)),
        (errors, build_age_filters(errors)),
        (findings, [*build_age_filters(findings), ~_IN_UNRESOLVED_INCIDENT]),
        (model_calls, build_bucket_filters(model_calls, timestamps.MINUTE_MS)),
        (model_calls, build_bucket_filters(model_calls, timestamps.HOUR_MS)),
        (run_counts, build_bucket_filters(run_counts, timestamps.HOUR_MS)),
        (run_counts, build_bucket_filters(run_counts, timestamps.DAY_MS)),
        (run_outcomes, build_bucket_filters(run_outcomes, timestamps.MINUTE_MS, now - MAX_MINUTE_WINDOW_MS)),
        (run_outcomes, build_bucket_filters(run_outcomes, timestamps.HOUR_MS, max(now - HISTORY_MS, cutoff))),
        (agent_names, [agent_names.c.last_seen < cutoff - timestamps.DAY_MS]),
        (mutes, [mutes.c.until < now]),
        (changes, [changes.c.time < cutoff]),
        (incidents, [incidents.c.resolved_at < cutoff, incidents.c.updated_at < cutoff]),
        # An incident's audit entries and notes are retained as long as the incident.
        (audit, [audit.c.time < cutoff, audit.c.incident_id.is_(None)]),
    ]
    with database.begin_read() as connection:
        pending = [
            (table, conditions)
            for table, conditions in expired
            if connection.scalar(select(exists().where(*conditions)))
        ]
    for table, conditions in pending:
        row_limit = BLOCKS_PER_STEP if table is span_blocks else ROWS_PER_STEP
        key = tuple(table.primary_key)
        in_step = tuple_(*key).in_(select(*key).where(*conditions).limit(row_limit))
        deleted_count = 1
        while deleted_count:
            with database.begin_write() as connection:
                if table is errors:
                    deleted_count = error_writer.delete_errors(connection, in_step)
                else:
                    deleted_count = connection.execute(delete(table).where(in_step)).rowcount
