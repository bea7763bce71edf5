"""The encoded bytes of held spans. A resource or scope is stored once for all the spans that share it."""

import sqlite3
from collections.abc import Iterable
from typing import Literal

from collector.otlp.wire import Envelope
from collector.state_store.schema import HELD_SPAN_STATEMENTS

_MAX_CACHED_BYTES = 4 * 1024 * 1024
_ENTRY_BYTES = 200

type PayloadRow = tuple[int, bytes, bytes, bytes, bytes]
"""A payload id, a trace id, and the encoded resource, scope and span."""


class HeldPayloadTable:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._part_ids: dict[bytes, int] = {}
        self._parts: dict[int, bytes] = {}
        """These two cache the recently used rows of `envelope_parts`."""
        self._cached_bytes = self._largest_bytes = 0

    def add_payloads(self, rows: Iterable[PayloadRow]) -> None:
        for payload_id, trace_id, resource, scope, span in rows:
            row = (payload_id, trace_id, self._save_part(resource), self._save_part(scope), span)
            self._database.execute("INSERT INTO held_spans VALUES (?, ?, ?, ?, ?)", row)

    def pop_payloads(self, column: Literal["id", "trace_id"], value: int | bytes) -> list[tuple[Envelope, bytes]]:
        statement = f"DELETE FROM held_spans WHERE {column} = ? RETURNING resource_id, scope_id, span"
        return [
            (Envelope(self._load_part(resource_id), self._load_part(scope_id)), span)
            for resource_id, scope_id, span in self._database.execute(statement, (value,)).fetchall()
        ]

    def delete_unused_parts(self) -> None:
        self.clear_cache()
        self._database.execute(
            """DELETE FROM envelope_parts
            WHERE id NOT IN (SELECT resource_id FROM held_spans UNION SELECT scope_id FROM held_spans)"""
        )

    def migrate_format_2(self) -> None:
        """That format had the resource and the scope in each span's row."""
        self._database.execute("ALTER TABLE held_spans RENAME TO format_2_held_spans")
        for statement in HELD_SPAN_STATEMENTS:
            self._database.execute(statement)
        self.add_payloads(self._database.execute("SELECT id, trace_id, resource, scope, span FROM format_2_held_spans"))
        self._database.execute("DROP TABLE format_2_held_spans")

    def clear_cache(self) -> None:
        """Call after a rollback."""
        self._part_ids, self._parts = {}, {}
        self._cached_bytes = self._largest_bytes = 0

    def _save_part(self, content: bytes) -> int:
        if (part_id := self._part_ids.get(content)) is None:
            statement = "INSERT INTO envelope_parts (content) VALUES (?) RETURNING id"
            ((part_id,),) = self._database.execute(statement, (content,)).fetchall()
            self._cache_part(part_id, content)
        return part_id

    def _load_part(self, part_id: int) -> bytes:
        if (content := self._parts.get(part_id)) is None:
            (content,) = self._database.execute(
                "SELECT content FROM envelope_parts WHERE id = ?", (part_id,)
            ).fetchone()
            self._cache_part(part_id, content)
        return content

    def _cache_part(self, part_id: int, content: bytes) -> None:
        # The largest part is not counted, so that a small scope does not evict the large resource beside it.
        if self._cached_bytes > _MAX_CACHED_BYTES + self._largest_bytes:
            self.clear_cache()
        self._part_ids[content], self._parts[part_id] = part_id, content
        self._cached_bytes += _ENTRY_BYTES + len(content)
        self._largest_bytes = max(self._largest_bytes, len(content))
