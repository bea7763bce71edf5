"""The SQLite format of the outbox. Table and column names are stored: a change needs a new `VERSION`.

waiting    queued notices (`NoticeQueue`)
sealed     the message in flight, at most one (`Outbox`)
shape      whether the notices were created for a grouped format (`Outbox`)
groupings  the timers of each group (`GroupSchedule`)
told       the highest level queued for each recent subject (`NotificationLog`)
alerts     the last notice sent for each recent alert and severity (`AlertLog`)
"""

import sqlite3
from pathlib import Path

from collector.errors import UserError

_CREATE_FORMAT_1 = """
CREATE TABLE waiting (
    position INTEGER PRIMARY KEY, grouping TEXT NOT NULL, slot TEXT NOT NULL, rank INTEGER NOT NULL,
    notice BLOB NOT NULL, UNIQUE (grouping, slot)
);
CREATE INDEX waiting_in_order ON waiting (grouping, position);
CREATE TABLE groupings (name TEXT PRIMARY KEY, due REAL, quiet_until REAL NOT NULL DEFAULT 0) WITHOUT ROWID;
CREATE INDEX groupings_by_due ON groupings (due, quiet_until);
CREATE TABLE sealed (message BLOB NOT NULL);
CREATE TABLE told (position INTEGER PRIMARY KEY, subject INTEGER NOT NULL UNIQUE, level INTEGER NOT NULL);
CREATE TABLE shape (grouped INTEGER NOT NULL);
"""
_UPGRADE_TO_FORMAT_2 = """
ALTER TABLE waiting ADD COLUMN trace_id TEXT;
CREATE INDEX waiting_by_slot ON waiting (slot);
CREATE INDEX waiting_by_trace ON waiting (trace_id) WHERE trace_id NOT NULL;
ALTER TABLE groupings ADD COLUMN pattern_key TEXT;
ALTER TABLE groupings ADD COLUMN rank INTEGER;
ALTER TABLE told ADD COLUMN alert TEXT;
ALTER TABLE told ADD COLUMN sent INTEGER NOT NULL DEFAULT 0;
ALTER TABLE told ADD COLUMN time REAL;
CREATE INDEX told_by_alert ON told (alert, sent, time) WHERE alert NOT NULL;
CREATE TABLE alerts (
    position INTEGER PRIMARY KEY, alert TEXT NOT NULL, rank INTEGER NOT NULL, notice BLOB NOT NULL, UNIQUE (alert, rank)
);
"""
MIGRATIONS = (_CREATE_FORMAT_1, _UPGRADE_TO_FORMAT_2)
VERSION = len(MIGRATIONS)


def initialize_database(database: sqlite3.Connection, path: Path, *, fsync: bool) -> None:
    """Configure the connection to `path` and create or upgrade the schema. A newer file is not modified."""
    [version] = database.execute("PRAGMA user_version").fetchone()
    if version not in range(VERSION + 1):
        raise UserError(
            f"{path} has format {version}, but this release reads format {VERSION}; upgrade, or remove the file"
        )
    database.executescript(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = TRUNCATE; PRAGMA temp_store = MEMORY;"
        f"PRAGMA synchronous = {'FULL' if fsync else 'OFF'};"
    )
    if version < VERSION:
        database.executescript(f"BEGIN; {''.join(MIGRATIONS[version:])} PRAGMA user_version = {VERSION}; COMMIT;")
