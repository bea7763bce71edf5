"""The current tables. A change here requires a revision in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    false,
    text,
)

from exporters.triage.store.column_types import IndexedName, SanitizedText, SearchWords, ShortName
from exporters.triage.store.timestamps import HOUR_MS

_HOUR = text(f"time / {HOUR_MS}")


def _build_id_column() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _build_required_column(name: str, column_type: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False)


def _build_flag_column(name: str) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _build_aggregate_column(name: str, column_type: Any = BigInteger, aggregate: str = "sum") -> Column[Any]:
    """A rollup's column. `aggregate` (sum, min or max) merges a new value into the stored one."""
    return Column(name, column_type, nullable=False, info={"aggregate": aggregate})


def _build_run_key_column() -> Column[Any]:
    column_type = BigInteger().with_variant(Integer, "sqlite")
    return Column("run_row_id", column_type, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


def _build_partial_index(name: str, *keys: str, where: str, unique: bool = False) -> Index:
    index = Index(name, *keys, unique=unique)

    # The argument `postgresql_where` would import that dialect.
    @event.listens_for(index, "before_create")
    def set_condition(_index: Index, connection: Connection, **_: object) -> None:
        index.dialect_options[connection.dialect.name]["where"] = text(where)

    return index


def _build_grouping_index(name: str, *keys: Any) -> Index:
    """An index for GROUP BY. SQLite would otherwise sort the rows; PostgreSQL hashes them and needs none."""
    return Index(name, *keys).ddl_if(dialect="sqlite")


def _build_block_id_column() -> Column[Any]:
    return Column("block_id", BigInteger, ForeignKey("span_blocks.id", ondelete="CASCADE"), primary_key=True)


metadata = MetaData()

# Spans are stored in compressed blocks, because a row per span would cost more than the rest of the sidecar.
span_blocks = Table(
    "span_blocks",
    metadata,
    _build_id_column(),
    _build_required_column("received", BigInteger),
    # The range of the spans' start times, in nanoseconds.
    _build_required_column("oldest", BigInteger),
    _build_required_column("newest", BigInteger),
    _build_required_column("size", Integer),
    _build_required_column("problems_only", Boolean),
    _build_required_column("terms", LargeBinary),
    # A block of log records has no time range and no terms.
    _build_flag_column("has_logs"),
    Index("span_blocks_by_start", "newest", "oldest"),
    Index("span_blocks_by_age", "problems_only", "received", "size"),
)

# A search reads `terms` in every row. PostgreSQL would move a value of over 2 kB to a separate table.
_INLINE_TERMS = DDL("ALTER TABLE span_blocks ALTER terms SET STORAGE MAIN")  # type: ignore[no-untyped-call]
event.listen(span_blocks, "after_create", _INLINE_TERMS.execute_if(dialect="postgresql"))

span_bodies = Table("span_bodies", metadata, _build_block_id_column(), _build_required_column("body", LargeBinary))

trace_blocks = Table(
    "trace_blocks",
    metadata,
    Column("trace_id", Text, primary_key=True),
    _build_block_id_column(),
    Index("trace_blocks_by_block", "block_id"),
    sqlite_with_rowid=False,
)

runs = Table(
    "runs",
    metadata,
    _build_id_column(),
    _build_required_column("trace_id", Text),
    _build_required_column("run_id", Text),
    _build_required_column("time", BigInteger),
    _build_required_column("received", BigInteger),
    _build_required_column("agent", IndexedName),
    Column("verdict", Text),
    Column("status", Text),
    _build_required_column("root_status", Text),
    _build_required_column("guess", Boolean),
    _build_required_column("has_errors", Boolean),
    _build_required_column("retried", Boolean),
    _build_required_column("slow", Boolean),
    _build_required_column("healthy", Boolean),
    _build_required_column("duration_ms", Double),
    _build_required_column("size", Integer),
    _build_required_column("event", LargeBinary),
    Column("service", ShortName),
    Column("version", ShortName),
    Column("environment", ShortName),
    Column("conversation_id", IndexedName),
    Column("user_id", IndexedName),
    Column("cost_usd", Double),
    _build_flag_column("has_fallback"),
    # The detectors with a finding, each enclosed in commas.
    Column("detectors", IndexedName),
    # `event` is the engine's record. These two override it, and `verdict` and `status` hold the result.
    Column("label", Text),
    Column("evaluator_findings", LargeBinary),
    Index("runs_by_trace", "trace_id", "run_id", unique=True),
    # A covering index for all filters, so that a list or a count reads only the rows that it returns.
    Index(
        "runs_by_time",
        *("time", "id", "agent", "verdict", "status", "root_status"),
        *("guess", "has_errors", "retried", "slow", "healthy", "size"),
        *("service", "version", "environment", "has_fallback", "detectors", "label"),
    ),
    Index("runs_by_duration", "agent", "duration_ms", "time", "slow", "status", "retried", "environment"),
    _build_partial_index(
        "runs_by_conversation",
        "conversation_id",
        "time",
        "id",
        "status",
        "cost_usd",
        where="conversation_id IS NOT NULL",
    ),
    _build_partial_index("runs_by_user", "user_id", "time", where="user_id IS NOT NULL"),
)

# The queue of background work on closed runs: search indexing, and each evaluator.
run_tasks = Table(
    "run_tasks",
    metadata,
    _build_run_key_column(),
    Column("task", Text, primary_key=True),
    _build_required_column("due", BigInteger),
    _build_required_column("attempts", Integer),
    Index("run_tasks_by_due", "task", "due"),
    sqlite_with_rowid=False,
)

# `words` is tokenized before it is stored, so that both databases match the same queries.
run_texts = Table(
    "run_texts",
    metadata,
    _build_run_key_column(),
    _build_required_column("received", BigInteger),
    _build_required_column("size", Integer),
    Column("request", SanitizedText),
    Column("answer", SanitizedText),
    _build_required_column("words", SearchWords),
    Index("run_texts_by_age", "received", "size"),
)
_FULL_TEXT_DDL = {
    "sqlite": [
        "CREATE VIRTUAL TABLE run_words USING fts5"
        "(words, content=run_texts, content_rowid=run_row_id, tokenize=ascii, detail=none, columnsize=0)",
        "CREATE TRIGGER index_words AFTER INSERT ON run_texts BEGIN"
        " INSERT INTO run_words(rowid, words) VALUES (new.run_row_id, new.words); END",
        "CREATE TRIGGER unindex_words AFTER DELETE ON run_texts BEGIN"
        " INSERT INTO run_words(run_words, rowid, words) VALUES ('delete', old.run_row_id, old.words); END",
    ],
    "postgresql": ["CREATE INDEX run_words ON run_texts USING gin (words)"],
}
for _dialect, _statements in _FULL_TEXT_DDL.items():
    for _statement in _statements:
        event.listen(run_texts, "after_create", DDL(_statement).execute_if(dialect=_dialect))  # type: ignore[no-untyped-call]

# Rollups have a row per `width` milliseconds from `time`, and a missing name in a key is the empty string.
# The run rollups keep counting healthy runs after their eviction, which would otherwise raise each failed share.

# Runs by start time, in hour and day buckets. The key order lets a timeline group its rows without a sort.
run_counts = Table(
    "run_counts",
    metadata,
    Column("width", Integer, primary_key=True),
    Column("time", BigInteger, primary_key=True),
    Column("duration_bucket", Integer, primary_key=True),
    Column("agent", IndexedName, primary_key=True),
    Column("environment", IndexedName, primary_key=True),
    Column("version", IndexedName, primary_key=True),
    _build_aggregate_column("runs"),
    _build_aggregate_column("failed"),
    _build_aggregate_column("cost_usd", Double),
    _build_aggregate_column("failed_cost_usd", Double),
    _build_aggregate_column("duration_ms", Double),
    _build_aggregate_column("first_seen", aggregate="min"),
    _build_aggregate_column("last_seen", aggregate="max"),
    sqlite_with_rowid=False,
)

# Runs by end time, in minute and hour buckets. By start time, the newest buckets would hold only the short runs.
run_outcomes = Table(
    "run_outcomes",
    metadata,
    Column("width", Integer, primary_key=True),
    Column("time", BigInteger, primary_key=True),
    Column("agent", IndexedName, primary_key=True),
    _build_aggregate_column("runs"),
    _build_aggregate_column("failed"),
    sqlite_with_rowid=False,
)

# Model calls, in minute and hour buckets.
# The source of an error has an hour bucket even without calls, so this small table has every facet value.
model_calls = Table(
    "model_calls",
    metadata,
    Column("width", Integer, primary_key=True),
    Column("time", BigInteger, primary_key=True),
    Column("agent", IndexedName, primary_key=True),
    Column("model", IndexedName, primary_key=True),
    Column("environment", IndexedName, primary_key=True),
    _build_aggregate_column("calls"),
    sqlite_with_rowid=False,
)

errors = Table(
    "errors",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("span_id", Text, primary_key=True),
    Column("run_id", Text),
    _build_required_column("group_id", BigInteger),
    _build_required_column("time", BigInteger),
    _build_required_column("received", BigInteger),
    _build_required_column("error_class", IndexedName),
    _build_required_column("agent", IndexedName),
    Column("tool", IndexedName),
    Column("model", IndexedName),
    Column("environment", IndexedName),
    _build_required_column("cause", IndexedName),
    _build_required_column("code", IndexedName),
    _build_required_column("message", SanitizedText),
    Index("errors_by_time", "time"),
    Index("errors_by_group", "group_id", "time"),
)

# The rows of `errors`, counted per hour. The quarters serve time zones whose offset is not a whole hour.
QUARTER_COLUMNS = [f"quarter_{index}" for index in range(4)]
error_counts = Table(
    "error_counts",
    metadata,
    Column("time", BigInteger, primary_key=True),
    Column("error_class", IndexedName, primary_key=True),
    Column("group_id", BigInteger, primary_key=True),
    Column("environment", IndexedName, primary_key=True),
    # `group_id` determines these three.
    _build_required_column("agent", IndexedName),
    Column("tool", IndexedName),
    Column("model", IndexedName),
    *map(_build_aggregate_column, QUARTER_COLUMNS),
    sqlite_with_rowid=False,
)

incidents = Table(
    "incidents",
    metadata,
    _build_id_column(),
    _build_required_column("title", SanitizedText),
    Column("agent", IndexedName),
    Column("detector", IndexedName),
    _build_required_column("severity", Text),
    _build_required_column("status", Text),
    _build_required_column("source", Text),
    Column("owner", IndexedName),
    _build_required_column("opened_at", BigInteger),
    _build_required_column("updated_at", BigInteger),
    Column("acknowledged_at", BigInteger),
    Column("resolved_at", BigInteger),
    Column("reopened_at", BigInteger),
    Column("last_finding_at", BigInteger),
    _build_required_column("finding_count", BigInteger),
    Column("environment", IndexedName),
    Column("summary", SanitizedText),
    # For `failure_surge`: the counts at its opening, from which its end is determined.
    Column("surge", LargeBinary),
    _build_partial_index("one_unresolved_incident", "agent", "detector", where="resolved_at IS NULL", unique=True),
    sqlite_autoincrement=True,
)

findings = Table(
    "findings",
    metadata,
    _build_id_column(),
    _build_required_column("finding_id", IndexedName),
    _build_required_column("trace_id", Text),
    _build_required_column("time", BigInteger),
    _build_required_column("received", BigInteger),
    _build_required_column("status", Text),
    # A retracted finding remains as a tombstone, so that a replay cannot restore it.
    _build_required_column("retracted", Boolean),
    _build_required_column("detector", IndexedName),
    _build_required_column("agent", IndexedName),
    Column("tool", IndexedName),
    _build_required_column("severity", Text),
    _build_required_column("worst_severity", Text),
    Column("incident_id", BigInteger, ForeignKey("incidents.id", ondelete="SET NULL")),
    _build_required_column("size", Integer),
    _build_required_column("record", LargeBinary),
    _build_flag_column("muted"),
    Column("reason", SanitizedText),
    Index("findings_by_id", "finding_id", unique=True),
    Index("findings_by_trace", "trace_id"),
    Index("findings_by_time", "time", "id", "retracted", "status", "detector", "agent", "tool", "severity", "size"),
    Index("findings_by_incident", "incident_id", "time", "id"),
    Index("findings_by_source", "agent", "tool", "detector", "severity", "status", "time", "retracted", "incident_id"),
    _build_grouping_index(
        "findings_by_hour", _HOUR, "detector", "time", "retracted", "status", "agent", "tool", "severity"
    ),
)

changes = Table(
    "changes",
    metadata,
    _build_id_column(),
    _build_required_column("time", BigInteger),
    _build_required_column("kind", Text),
    _build_required_column("title", SanitizedText),
    _build_required_column("actor", IndexedName),
    Column("service", IndexedName),
    Column("environment", IndexedName),
    Index("changes_by_time", "time"),
    sqlite_autoincrement=True,
)

mutes = Table(
    "mutes",
    metadata,
    _build_id_column(),
    Column("agent", IndexedName),
    Column("detector", IndexedName),
    Column("tool", IndexedName),
    Column("until", BigInteger),
    Column("reason", SanitizedText),
    _build_required_column("actor", IndexedName),
    _build_required_column("created_at", BigInteger),
    sqlite_autoincrement=True,
)

agent_names = Table(
    "agent_names",
    metadata,
    Column("name", IndexedName, primary_key=True),
    Column("service", IndexedName, primary_key=True),
    _build_required_column("last_seen", BigInteger),
)

service_versions = Table(
    "service_versions",
    metadata,
    Column("service", IndexedName, primary_key=True),
    Column("environment", IndexedName, primary_key=True),
    Column("version", IndexedName, primary_key=True),
)

audit = Table(
    "audit",
    metadata,
    _build_id_column(),
    _build_required_column("time", BigInteger),
    _build_required_column("actor", IndexedName),
    _build_required_column("action", Text),
    _build_required_column("target", IndexedName),
    Column("incident_id", BigInteger, ForeignKey("incidents.id", ondelete="SET NULL")),
    Column("before", SanitizedText),
    Column("after", SanitizedText),
    Column("note", SanitizedText),
    Index("audit_by_time", "time", "id"),
    Index("audit_by_incident", "incident_id", "id"),
    sqlite_autoincrement=True,
)

# A row is inserted with the change that it reports, and deleted once it is in the notifier's queue.
notifications = Table(
    "notifications",
    metadata,
    _build_id_column(),
    _build_required_column("time", BigInteger),
    _build_required_column("body", LargeBinary),
)
