"""Classification of SQLite errors."""

import sqlite3

_PRIMARY_CODE_MASK = 0xFF


def is_corruption_error(error: BaseException | None) -> bool:
    """Whether `error` reports a corrupt file. After any other error, such as a full disk, the file is intact."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
