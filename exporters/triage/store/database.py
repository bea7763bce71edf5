"""Connections and transactions. All differences between SQLite and PostgreSQL are here and in `sql`."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from collector.support.sqlite import is_corruption_error
from exporters.triage.store import migrations
from exporters.triage.store.exceptions import DatabaseUnavailableError

# An advisory lock serializes writers, across sidecars too, so a write transaction can rely on what it reads.
# The timeouts keep a sidecar that hangs while it holds the lock from blocking the others.
_POSTGRES_WRITE = (
    "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), set_config('lock_timeout', '30s', true),"
    " pg_advisory_xact_lock(hashtext('spantriage'))"
)
# All queries of a request use one snapshot, so that its totals are consistent.
# JIT compilation and the start of parallel workers cost more than they save. At the default `random_page_cost`, which
# assumes a spinning disk, the planner prefers a table scan to a thousand index lookups.
_POSTGRES_READ = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off;"
    " SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL random_page_cost = 1.1"
)
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30"}


class Database:
    """Connects and migrates on first use, so a database outage at start-up only delays storage."""

    def __init__(self, engine: Engine, *, begin_read_sql: str, begin_write_sql: str) -> None:
        self._engine = engine
        self._begin_read_sql = begin_read_sql
        self._begin_write_sql = begin_write_sql
        self.is_migrated = False
        self.on_corruption: Callable[[str], None] = lambda message: None
        """Called with SQLite's message, on the thread whose statement found the database file corrupt."""
        self._write_lock = threading.Lock()

    @classmethod
    def open_sqlite(cls, path: Path, *, fsync: bool = True) -> Database:
        path.touch(mode=0o600)
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 30, "isolation_level": None},
            # A connection discards its page cache once another has written.
            pool_use_lifo=True,
            hide_parameters=True,
        )

        @event.listens_for(engine, "connect")
        def configure_connection(connection: sqlite3.Connection, _: object) -> None:
            if not path.stat().st_size:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
                "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 16777216;"
                f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'};"
            )

        return cls(engine, begin_read_sql="BEGIN", begin_write_sql="BEGIN IMMEDIATE")

    @classmethod
    def open_postgres(cls, address: str) -> Database:
        url = make_url(address)
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query}),
            # A prepared statement has one plan for both selective and unselective filters, and does not suit a
            # connection pooler.
            connect_args={"prepare_threshold": None},
            pool_pre_ping=True,
            hide_parameters=True,
        )
        return cls(engine, begin_read_sql=_POSTGRES_READ, begin_write_sql=_POSTGRES_WRITE)

    def begin_read(self) -> AbstractContextManager[Connection]:
        self._migrate_once()
        return self._begin_transaction(self._begin_read_sql)

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        self._migrate_once()
        # A blocked SQLite writer polls, so continuous ingestion would starve it without this lock.
        with self._write_lock, self._begin_transaction(self._begin_write_sql) as connection:
            yield connection

    @contextmanager
    def lock_for_maintenance(self) -> Iterator[Connection]:
        """Exclude writers, without the transaction that VACUUM and a checkpoint cannot run in."""
        with self._write_lock, self._begin_transaction("SELECT 1") as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _migrate_once(self) -> None:
        if not self.is_migrated:
            with self._write_lock, self._begin_transaction(self._begin_write_sql) as connection:
                migrations.upgrade_schema(connection)
            self.is_migrated = True

    @contextmanager
    def _begin_transaction(self, begin_statement: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin_statement)
                yield connection
        except exc.DataError, exc.IntegrityError:
            raise
        except exc.DBAPIError as error:
            message = str(error.orig).partition("\n")[0]
            if is_corruption_error(error.orig):
                self.on_corruption(message)
            raise DatabaseUnavailableError(message) from error
        except exc.TimeoutError as error:
            raise DatabaseUnavailableError("timed out waiting for a pooled connection") from error
