"""Adds the request and the answer of each closed run to the full-text index.

A run is indexed in the transaction that stores it. Only one that must be assembled from its spans and log records is
left to a background task.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched

from sqlalchemy import Connection, bindparam, delete, select

from collector.records import RunClosed
from exporters.triage.store import tasks
from exporters.triage.store.bulk import insert_rows_in_one_statement
from exporters.triage.store.database import Database
from exporters.triage.store.exceptions import DatabaseUnavailableError
from exporters.triage.store.list_parameter import match_trace_ids
from exporters.triage.store.runs import StoredRun
from exporters.triage.store.schema import run_texts, runs
from exporters.triage.store.tasks import Task
from exporters.triage.store.text_reader import RunKey, RunText, get_run_key, read_run_texts, read_source_texts
from exporters.triage.store.words import split_words

log = logging.getLogger(__name__)

TASK_NAME = "search_index"
RUNS_PER_STEP = 200
LEASE_MS = 60_000
MAX_LOG_DELAY_MS = 60_000
"""A log record causes a run without a request or an answer to be indexed again, up to this long after the run."""
MAX_LOG_LAG_MS = 4000
"""The same for any run: log records pass through another pipeline, and can be stored after their run."""
MAX_ATTEMPTS = 3
EXCERPT_LENGTH = 200
INDEXED_LENGTH = 2000
"""The characters that are indexed from each end of a request or an answer."""
ROW_BYTES = 100

_DELETE_TEXTS = delete(run_texts).where(run_texts.c.run_row_id.in_(bindparam("row_ids", expanding=True)))
_SELECT_AFFECTED_RUNS = (
    select(runs.c.id)
    .outerjoin_from(runs, run_texts)
    .where(match_trace_ids(runs.c.trace_id), runs.c.received >= bindparam("since"))
    .where(run_texts.c.request.is_(None) | run_texts.c.answer.is_(None) | (runs.c.received >= bindparam("recent")))
)


def index_new_runs(connection: Connection, runs_by_id: Mapping[int, StoredRun]) -> None:
    for chunk in batched(runs_by_id.items(), RUNS_PER_STEP, strict=False):
        texts = read_source_texts(connection, [stored.event for _, stored in chunk])
        _insert_texts(connection, chunk, texts)
        unread_ids = [row_id for row_id, stored in chunk if get_run_key(stored.event) not in texts]
        tasks.enqueue_tasks(connection, [TASK_NAME], unread_ids)


def index_due_runs(database: Database) -> None:
    while True:
        with database.begin_read() as connection:
            if not tasks.has_due_tasks(connection, TASK_NAME):
                return
        with database.begin_write() as connection:
            claimed = tasks.claim_tasks(connection, TASK_NAME, limit=RUNS_PER_STEP, lease_ms=LEASE_MS)
        # A task beyond `MAX_ATTEMPTS` has ended the process each time.
        events = [task.run.event for task in claimed if task.attempts <= MAX_ATTEMPTS]
        texts = _read_texts(database, events)
        with database.begin_write() as connection:
            _complete_tasks(connection, tasks.filter_current_tasks(connection, claimed), texts)
        if len(claimed) < RUNS_PER_STEP:
            return


def enqueue_affected_runs(connection: Connection, trace_ids: Collection[str], now: int) -> None:
    """Call this when log records of `trace_ids` are stored."""
    parameters = {"trace_ids": trace_ids, "since": now - MAX_LOG_DELAY_MS, "recent": now - MAX_LOG_LAG_MS}
    tasks.enqueue_tasks(connection, [TASK_NAME], connection.scalars(_SELECT_AFFECTED_RUNS, parameters).all())


def _read_texts(database: Database, events: Sequence[RunClosed]) -> dict[RunKey, RunText]:
    """Omit only the runs that cannot be read."""
    try:
        with database.begin_read() as connection:
            return read_run_texts(connection, events)
    except DatabaseUnavailableError:
        raise
    except Exception as error:
        if len(events) > 1:
            return {**_read_texts(database, [event]) for event in events}
        # The exception message may contain span content.
        log.warning("cannot index the text of trace %s: %s", events[0].run.trace_id, type(error).__name__)
        return {}


def _complete_tasks(connection: Connection, claimed: Sequence[Task], texts: dict[RunKey, RunText]) -> None:
    runs_by_id = {
        row_id: task.run
        for task in claimed
        if (row_id := task.run.row_id) is not None and any(texts.get(get_run_key(task.run.event), ()))
    }
    connection.execute(_DELETE_TEXTS, {"row_ids": list(runs_by_id)})
    _insert_texts(connection, runs_by_id.items(), texts)
    tasks.complete_tasks(connection, claimed)


def _insert_texts(
    connection: Connection, runs_with_ids: Iterable[tuple[int, StoredRun]], texts: dict[RunKey, RunText]
) -> None:
    rows = [
        _build_row(row_id, stored.received, text)
        for row_id, stored in runs_with_ids
        if (text := texts.get(get_run_key(stored.event))) and any(text)
    ]
    # SQLite writes an index segment after each statement.
    insert_rows_in_one_statement(connection, run_texts, rows)


def _build_row(row_id: int, received: int, run_text: RunText) -> dict[str, object]:
    texts = (run_text.request or "", run_text.answer or "")
    parts = (
        f"{text[:INDEXED_LENGTH]} {text[-INDEXED_LENGTH:]}" if len(text) > 2 * INDEXED_LENGTH else text
        for text in texts
    )
    words = " ".join(split_words(" ".join(parts)))
    # An escape sequence can decode to a lone surrogate, which no database accepts.
    request, answer = (text[:EXCERPT_LENGTH].encode(errors="replace").decode() for text in texts)
    return {
        "run_row_id": row_id,
        "received": received,
        # The index is about as large as the words.
        "size": ROW_BYTES + len(f"{request}{answer}{words}{words}".encode()),
        "request": request or None,
        "answer": answer or None,
        "words": words,
    }
