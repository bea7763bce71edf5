"""Search, conversations, rollups, labels, mutes, surges, log records and the task queue."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0002"
down_revision = "0001"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _add_columns()
    _replace_indexes()
    _create_run_tables()
    _create_rollups()
    op.create_table(
        "mutes",
        sa.Column("id", _ROW_ID, primary_key=True),
        *_build_columns(sa.Text, "agent", "detector", "tool", "reason", nullable=True),
        sa.Column("until", sa.BigInteger),
        *_build_columns(sa.Text, "actor"),
        *_build_columns(sa.BigInteger, "created_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "agent_names",
        *_build_columns(sa.Text, "name", "service"),
        *_build_columns(sa.BigInteger, "last_seen"),
        sa.PrimaryKeyConstraint("name", "service"),
    )


def _build_columns(column_type: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=nullable) for name in names]


def _add_columns() -> None:
    for table, column_type, names in (
        ("runs", sa.Text, ["service", "version", "environment", "conversation_id", "user_id", "detectors", "label"]),
        ("runs", sa.Double, ["cost_usd"]),
        ("runs", sa.LargeBinary, ["evaluator_findings"]),
        ("findings", sa.Text, ["reason"]),
        ("incidents", sa.Text, ["environment", "summary"]),
        ("incidents", sa.LargeBinary, ["surge"]),
        ("changes", sa.Text, ["service", "environment"]),
    ):
        for column in _build_columns(column_type, *names, nullable=True):
            op.add_column(table, column)
    for table, name in (("span_blocks", "has_logs"), ("runs", "has_fallback"), ("findings", "muted")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))


def _replace_indexes() -> None:
    op.drop_index("runs_by_time")
    op.create_index(
        "runs_by_time",
        "runs",
        [
            *("time", "id", "agent", "verdict", "status", "root_status"),
            *("guess", "has_errors", "retried", "slow", "healthy", "size"),
            *("service", "version", "environment", "has_fallback", "detectors", "label"),
        ],
    )
    op.drop_index("runs_by_duration")
    op.create_index(
        "runs_by_duration", "runs", ["agent", "duration_ms", "time", "slow", "status", "retried", "environment"]
    )
    for name, keys in (
        ("runs_by_conversation", ["conversation_id", "time", "id", "status", "cost_usd"]),
        ("runs_by_user", ["user_id", "time"]),
    ):
        condition = sa.text(f"{keys[0]} IS NOT NULL")
        op.create_index(name, "runs", keys, sqlite_where=condition, postgresql_where=condition)
    if op.get_bind().dialect.name == "sqlite":
        for name in ("errors_by_source", "errors_by_hour", "findings_by_hour"):
            op.drop_index(name)
        op.create_index(
            "findings_by_hour",
            "findings",
            [sa.text("time / 3600000"), "detector", "time", "retracted", "status", "agent", "tool", "severity"],
        )
    else:
        op.create_index(
            "findings_by_source",
            "findings",
            ["agent", "tool", "detector", "severity", "status", "time", "retracted", "incident_id"],
        )
        op.execute("ALTER TABLE span_blocks ALTER terms SET STORAGE MAIN")


def _create_run_tables() -> None:
    op.create_table(
        "run_tasks",
        sa.Column("run_row_id", _ROW_ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("task", sa.Text, primary_key=True),
        *_build_columns(sa.BigInteger, "due"),
        *_build_columns(sa.Integer, "attempts"),
        sqlite_with_rowid=False,
    )
    op.create_index("run_tasks_by_due", "run_tasks", ["task", "due"])
    op.create_table(
        "run_texts",
        sa.Column("run_row_id", _ROW_ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        *_build_columns(sa.BigInteger, "received"),
        *_build_columns(sa.Integer, "size"),
        *_build_columns(sa.Text, "request", "answer", nullable=True),
        *_build_columns(sa.Text().with_variant(TSVECTOR, "postgresql"), "words"),
    )
    op.create_index("run_texts_by_age", "run_texts", ["received", "size"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE INDEX run_words ON run_texts USING gin (words)")
        return
    op.execute(
        "CREATE VIRTUAL TABLE run_words USING fts5"
        "(words, content=run_texts, content_rowid=run_row_id, tokenize=ascii, detail=none, columnsize=0)"
    )
    op.execute(
        "CREATE TRIGGER index_words AFTER INSERT ON run_texts BEGIN"
        " INSERT INTO run_words(rowid, words) VALUES (new.run_row_id, new.words); END"
    )
    op.execute(
        "CREATE TRIGGER unindex_words AFTER DELETE ON run_texts BEGIN"
        " INSERT INTO run_words(run_words, rowid, words) VALUES ('delete', old.run_row_id, old.words); END"
    )


def _create_rollups() -> None:
    op.create_table(
        "run_counts",
        *_build_columns(sa.Integer, "width", "duration_bucket"),
        *_build_columns(sa.Text, "agent", "environment", "version"),
        *_build_columns(sa.BigInteger, "time", "runs", "failed", "first_seen", "last_seen"),
        *_build_columns(sa.Double, "cost_usd", "failed_cost_usd", "duration_ms"),
        sa.PrimaryKeyConstraint("width", "time", "duration_bucket", "agent", "environment", "version"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_outcomes",
        *_build_columns(sa.Integer, "width"),
        *_build_columns(sa.Text, "agent"),
        *_build_columns(sa.BigInteger, "time", "runs", "failed"),
        sa.PrimaryKeyConstraint("width", "time", "agent"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "error_counts",
        *_build_columns(sa.BigInteger, "time", "group_id", "quarter_0", "quarter_1", "quarter_2", "quarter_3"),
        *_build_columns(sa.Text, "error_class", "environment", "agent"),
        *_build_columns(sa.Text, "tool", "model", nullable=True),
        sa.PrimaryKeyConstraint("time", "error_class", "group_id", "environment"),
        sqlite_with_rowid=False,
    )
