"""The engine's state store, in SQLite."""

from collector.state_store.sqlite import SqliteStateStore

__all__ = ["SqliteStateStore"]
