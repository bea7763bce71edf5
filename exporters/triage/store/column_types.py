"""Column types that accept the same values on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import Dialect, Text, TypeDecorator
from sqlalchemy.types import TypeEngine
lazy from sqlalchemy.dialects.postgresql import TSVECTOR

MAX_NAME_LENGTH = 200


def sanitize_text(text: str, max_length: int | None = MAX_NAME_LENGTH) -> str:
    """Truncate to `max_length` and replace NUL, which PostgreSQL rejects in rows and filters, with U+FFFD."""
    return text[:max_length].replace("\0", "\ufffd")


class SanitizedText(TypeDecorator[str]):
    impl = Text
    cache_ok = True
    max_length: int | None = None

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and sanitize_text(value, self.max_length)


class IndexedName(SanitizedText):
    """Truncated so that three values fit in one PostgreSQL index entry."""

    cache_ok = True
    max_length = MAX_NAME_LENGTH


class ShortName(SanitizedText):
    """Truncated further, for an index with more than three names."""

    cache_ok = True
    max_length = MAX_NAME_LENGTH // 2


class SearchWords(TypeDecorator[str]):
    """Unlike `with_variant`, this imports the PostgreSQL dialect, 3 MiB, only if it is used."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return TSVECTOR() if dialect.name == "postgresql" else Text()
