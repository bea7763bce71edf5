"""Measures the size of the store, and evicts data that exceeds `max_size_mib`."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, func, literal, select, union

from exporters.triage.store import block_builder, blocks, error_writer, timestamps
from exporters.triage.store.database import Database
from exporters.triage.store.schema import (
    error_counts,
    errors,
    findings,
    model_calls,
    run_counts,
    run_outcomes,
    run_texts,
    runs,
    span_blocks,
    trace_blocks,
)

# Estimated table and index overhead per row, in addition to its `size` column.
RUN_BYTES = 600
FINDING_BYTES = 600
ERROR_BYTES = 500
ROLLUP_ROW_BYTES = 100
EVICTION_TARGET_FRACTION = 0.9
SPAN_RESERVE_FRACTION = 0.25
"""The fraction of the limit reserved for new spans, whose runs may still fail, and again for problem traces."""
BLOCKS_PER_STEP = 64
ROWS_PER_STEP = 2000
BUCKETED_ROLLUPS = (model_calls, run_counts, run_outcomes)
UNFILTERED = ~span_blocks.c.problems_only


class Usage(NamedTuple):
    """Bytes in use, computed from the rows, because a PostgreSQL table does not shrink after deletes."""

    unfiltered_span_bytes: int
    problem_span_bytes: int
    record_bytes: int


def measure_usage(connection: Connection) -> Usage:
    def sum_sizes(size: ColumnElement[int], *conditions: ColumnElement[bool]) -> int:
        return int(connection.scalar(select(func.sum(size)).where(*conditions)) or 0)

    def count_rows(table: Table) -> int:
        return connection.execute(select(func.count()).select_from(table)).scalar_one()

    record_bytes = sum_sizes(runs.c.size + RUN_BYTES) + sum_sizes(findings.c.size + FINDING_BYTES)
    record_bytes += count_rows(errors) * ERROR_BYTES + sum_sizes(run_texts.c.size)
    record_bytes += sum(map(count_rows, (error_counts, *BUCKETED_ROLLUPS))) * ROLLUP_ROW_BYTES
    return Usage(sum_sizes(span_blocks.c.size, UNFILTERED), sum_sizes(span_blocks.c.size, ~UNFILTERED), record_bytes)


def evict_data(database: Database, current_usage: Usage, max_bytes: int) -> None:
    """Evict healthy runs first: their spans, then their records. Incidents, notes and the audit log are exempt."""
    excess_bytes = sum(current_usage) - int(max_bytes * EVICTION_TARGET_FRACTION)
    reserve_bytes = int(max_bytes * SPAN_RESERVE_FRACTION)

    def run_eviction(step: Callable[[Connection, int], int], target_bytes: int) -> int:
        freed_bytes = 0
        while freed_bytes < target_bytes:
            with database.begin_write() as connection:
                step_bytes = step(connection, target_bytes - freed_bytes)
            if not step_bytes:
                break
            freed_bytes += step_bytes
        return freed_bytes

    run_eviction(_evict_healthy_spans, min(excess_bytes, current_usage.unfiltered_span_bytes - reserve_bytes))
    with database.begin_read() as connection:
        current_usage = measure_usage(connection)
    excess_bytes = sum(current_usage) - int(max_bytes * EVICTION_TARGET_FRACTION)
    excess_bytes -= run_eviction(_evict_healthy_runs, excess_bytes)
    excess_bytes -= run_eviction(
        _evict_problem_spans, min(excess_bytes, current_usage.problem_span_bytes - reserve_bytes)
    )
    run_eviction(_evict_oldest_records, excess_bytes)


def _evict_healthy_spans(connection: Connection, target_bytes: int) -> int:
    """Rewrite the oldest blocks with only the spans of problem traces."""
    block_sizes = _select_oldest(
        connection, span_blocks, span_blocks.c.received, UNFILTERED, target_bytes, BLOCKS_PER_STEP
    )
    in_selected_blocks = trace_blocks.c.block_id.in_(block_sizes)
    select_problem_traces = union(
        *(
            select(trace_blocks).where(
                in_selected_blocks, exists().where(table.c.trace_id == trace_blocks.c.trace_id, *conditions)
            )
            for table, conditions in ((runs, [~runs.c.healthy]), (errors, []), (findings, []))
        )
    )
    rows = connection.execute(select_problem_traces).all()
    retained_trace_ids = {bytes.fromhex(row.trace_id) for row in rows}
    retained_bytes = 0
    for has_logs in (False, True):
        select_blocks = select(span_blocks.c.id, span_blocks.c.received).where(
            span_blocks.c.id.in_({row.block_id for row in rows}), span_blocks.c.has_logs == has_logs
        )
        received = dict(connection.execute(select_blocks).all())
        groups = (*blocks.read_block(connection, block_id) for block_id in received)
        retained_groups = blocks.filter_groups(groups, retained_trace_ids.__contains__, has_logs=has_logs)
        requests = block_builder.pack_groups(retained_groups)
        new_blocks = block_builder.build_blocks(requests, max(received.values(), default=0), has_logs=has_logs)
        blocks.save_blocks(connection, new_blocks, problems_only=True)
        retained_bytes += sum(block.size for block in new_blocks)
    # Zero would end the eviction, although later blocks may have healthy spans.
    return max(_delete_rows(connection, span_blocks, block_sizes) - retained_bytes, 1) if block_sizes else 0


def _evict_problem_spans(connection: Connection, target_bytes: int) -> int:
    oldest = _select_oldest(connection, span_blocks, span_blocks.c.received, ~UNFILTERED, target_bytes, BLOCKS_PER_STEP)
    return _delete_rows(connection, span_blocks, oldest)


def _evict_healthy_runs(connection: Connection, target_bytes: int) -> int:
    oldest = _select_oldest(connection, runs, runs.c.time, runs.c.healthy, target_bytes, ROWS_PER_STEP, RUN_BYTES)
    return _delete_texts(connection, runs.c.id.in_(oldest)) + _delete_rows(connection, runs, oldest)


def _delete_texts(connection: Connection, run_condition: ColumnElement[bool]) -> int:
    """A cascade would delete them too, but without reporting their size."""
    statement = delete(run_texts).where(run_texts.c.run_row_id.in_(select(runs.c.id).where(run_condition)))
    return sum(connection.scalars(statement.returning(run_texts.c.size)))


def _evict_oldest_records(connection: Connection, target_bytes: int) -> int:
    """Delete the same time range from every table, so that the remaining rows are consistent."""
    tables = {runs: RUN_BYTES, findings: FINDING_BYTES} | dict.fromkeys(BUCKETED_ROLLUPS, ROLLUP_ROW_BYTES)
    row_limit = min(ROWS_PER_STEP, target_bytes // (RUN_BYTES + FINDING_BYTES + ERROR_BYTES) + 1)
    time_columns = (
        connection.scalars(select(table.c.time).order_by(table.c.time).limit(row_limit))
        for table in (runs, findings, errors)
    )
    oldest_times = sorted(timestamp for column in time_columns for timestamp in column)[:row_limit]
    cutoff = oldest_times[-1] if oldest_times else timestamps.MAX_TIMESTAMP
    freed_bytes = error_writer.delete_errors(connection, errors.c.time <= cutoff) * ERROR_BYTES
    freed_bytes += _delete_texts(connection, runs.c.time <= cutoff)
    for table, row_bytes in tables.items():
        end_time = table.c.time + table.c.width if table in BUCKETED_ROLLUPS else table.c.time
        sizes = connection.scalars(delete(table).where(end_time <= cutoff).returning(table.c.get("size", literal(0))))
        freed_bytes += sum(size + row_bytes for size in sizes)
    return freed_bytes


def _select_oldest(
    connection: Connection,
    table: Table,
    time_column: ColumnElement[int],
    condition: ColumnElement[bool],
    target_bytes: int,
    max_rows: int,
    row_bytes: int = 0,
) -> dict[int, int]:
    """Return the sizes, by id, of the fewest oldest rows that add up to `target_bytes`."""
    sizes: dict[int, int] = {}
    for row_id, size in connection.execute(
        select(table.c.id, table.c.size).where(condition).order_by(time_column).limit(max_rows)
    ).all():
        if target_bytes > 0:
            sizes[row_id] = size + row_bytes
            target_bytes -= size + row_bytes
    return sizes


def _delete_rows(connection: Connection, table: Table, sizes: dict[int, int]) -> int:
    connection.execute(delete(table).where(table.c.id.in_(sizes)))
    return sum(sizes.values())
