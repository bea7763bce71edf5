"""The list of runs: its filters, and the search by trace id, conversation id, user id or words."""

import re
from operator import itemgetter
from typing import Annotated, Literal

from msgspec import Meta
from sqlalchemy import ColumnElement, Connection, Select, or_, select, union_all

from collector.records import Status, Verdict
from exporters.triage.store.queries import Page, Paged, fetch_page
from exporters.triage.store.runs import SELECT_RECORDS, Label, RunRecord, build_run_record
from exporters.triage.store.schema import runs
from exporters.triage.store.sql import build_unindexed_filters, filter_word_matches, select_word_matches
from exporters.triage.store.words import split_words

TRACE_ID_LENGTH = 32
MAX_QUERY_WORDS = 16
MAX_LOOKED_UP_RUNS = 1000

_TRACEPARENT = re.compile(r"(?:traceparent[:=]\s*)?[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACE_ID_PREFIX = re.compile(r"\A(?:0x|trace_|(?:root=)?1-(?=[0-9a-f]{8}-))")
"""As Python's console exporter, the OpenAI Agents SDK and AWS X-Ray write a trace id."""


class RunQuery(Paged, kw_only=True):
    q: (
        Annotated[
            str,
            Meta(max_length=500, description="A trace, conversation or user id, or words of a request or answer."),
        ]
        | None
    ) = None
    verdict: Verdict | None = None
    guess: bool | None = None
    status: Status | None = None
    has_errors: bool | None = None
    has_fallback: bool | None = None
    root_status: Literal["ok", "error", "missing"] | None = None
    agent: str | None = None
    service: str | None = None
    version: str | None = None
    environment: str | None = None
    detector: str | None = None
    label: Label | None = None


_COLUMN_FILTERS = [name for name in RunQuery.__struct_fields__ if name in runs.c]


def list_runs(connection: Connection, query: RunQuery) -> Page[RunRecord]:
    filters = build_unindexed_filters(connection, runs, **{name: getattr(query, name) for name in _COLUMN_FILTERS})
    if query.detector is not None:
        filters.append(runs.c.detectors.contains(f",{query.detector},", autoescape=True))
    text = (query.q or "").strip()
    if not text:
        filters += query.build_time_filters(runs.c.time)
    elif (condition := _match_trace_id(text)) is not None and _has_rows(connection, select(runs.c.id).where(condition)):
        # A trace id identifies its runs, so only an explicit interval excludes them.
        filters += [condition, *(query.build_time_filters(runs.c.time) if query.start or query.to else ())]
    else:
        filters += [*query.build_time_filters(runs.c.time), _match_text(connection, text)]
    # PostgreSQL applies a filter to the index alone only if the index has every selected column.
    page = fetch_page(connection, select(runs.c.id).where(*filters), (runs.c.time, runs.c.id), query, itemgetter(0))
    rows = {row[0]: row for row in connection.execute(SELECT_RECORDS.where(runs.c.id.in_(page.items))).all()}
    return Page([build_run_record(rows[row_id]) for row_id in page.items], page.next)


def parse_trace_id(text: str) -> str | None:
    """Return the hexadecimal digits of a trace id in any usual notation, or of a prefix of at least 8 digits."""
    text = text.strip().lower()
    if match := _TRACEPARENT.fullmatch(text):
        return match[1]
    digits = _TRACE_ID_PREFIX.sub("", text).replace("-", "")
    return digits if re.fullmatch(r"[0-9a-f]{8,32}", digits) else None


def _match_trace_id(text: str) -> ColumnElement[bool] | None:
    if (digits := parse_trace_id(text)) is None:
        return None
    has_prefix = runs.c.trace_id.between(digits.ljust(TRACE_ID_LENGTH, "0"), digits.ljust(TRACE_ID_LENGTH, "f"))
    # Jaeger omits leading zeros.
    return has_prefix | (runs.c.trace_id == digits.zfill(TRACE_ID_LENGTH))


def _match_text(connection: Connection, text: str) -> ColumnElement[bool]:
    """Look up a few matches by id. With many, it is faster to test each run, newest first, until the page is full."""
    conditions = [runs.c.conversation_id == text, runs.c.user_id == text]
    selects = [select(runs.c.id).where(condition) for condition in conditions]
    if words := split_words(text)[:MAX_QUERY_WORDS]:
        selects.append(select_word_matches(connection, words))
        conditions.append(filter_word_matches(connection, words))
    row_ids = connection.scalars(union_all(*selects).limit(MAX_LOOKED_UP_RUNS + 1)).all()
    if len(row_ids) <= MAX_LOOKED_UP_RUNS:
        return runs.c.id.in_(row_ids)
    return or_(*conditions)


def _has_rows(connection: Connection, statement: Select[int]) -> bool:
    return bool(connection.scalar(select(statement.exists())))
