"""Replaces a corrupt SQLite database with an empty one."""

from pathlib import Path

from sqlalchemy import Connection, text

from exporters.triage.store import timestamps

_FILE_SUFFIXES = ("-shm", "-wal", "")


def get_corrupt_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.corrupt")


def quarantine_database(path: Path) -> Path:
    """Rename the database's files, replacing an earlier corrupt copy. The process must exit afterwards."""
    corrupt_path = get_corrupt_path(path)
    for suffix in _FILE_SUFFIXES:
        source, target = Path(f"{path}{suffix}"), Path(f"{corrupt_path}{suffix}")
        target.unlink(missing_ok=True)
        if source.exists():
            source.rename(target)
    return corrupt_path


def skip_lost_incident_ids(connection: Connection) -> None:
    """Start a new database's incident ids at the Unix time, because a notification for a known id is a duplicate."""
    statement = text(
        "INSERT INTO sqlite_sequence SELECT 'incidents', :first_id"
        " WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'incidents')"
    )
    connection.execute(statement, {"first_id": timestamps.get_current_time() // 1000})
