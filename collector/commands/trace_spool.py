"""Keeps input requests in a temporary file, by trace, until their transcripts are needed."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress

from collector.delivery.trace_chunks import group_by_trace
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.files import FileRequest
from collector.otlp.validation import validate_request
from collector.otlp.wire import encode_request
from collector.transcript import Transcript
from collector.transcripts import build_transcripts


class TraceSpool:
    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.executescript(
            "CREATE TABLE chunks (trace_id TEXT, signal TEXT, payload BLOB); CREATE INDEX by_trace ON chunks (trace_id)"
        )
        self._cached_trace_id: str | None = None
        self._cached_transcripts: dict[str, Transcript] = {}

    def spool_requests(self, requests: Iterable[FileRequest]) -> Iterator[FileRequest]:
        """Yield each request unchanged. The consumer reports a malformed one."""
        for request in requests:
            if request.signal != "metrics":
                with suppress(MalformedRequestError):
                    self._save_request(request)
            yield request

    def load_transcript(self, trace_id: str, run_id: str) -> Transcript | None:
        if trace_id != self._cached_trace_id:
            rows = self._connection.execute(
                "SELECT signal, payload FROM chunks WHERE trace_id = ?", [trace_id]
            ).fetchall()
            traces, logs = ([payload for signal, payload in rows if signal == name] for name in ("traces", "logs"))
            self._cached_transcripts = {transcript.run_id: transcript for transcript in build_transcripts(traces, logs)}
            self._cached_trace_id = trace_id
        return self._cached_transcripts.get(run_id)

    def close(self) -> None:
        self._connection.close()

    def _save_request(self, request: FileRequest) -> None:
        payload = validate_request(request.signal, request.payload)[0]
        rows = (
            (trace_id.hex(), request.signal, encode_request([(envelope, items)]))
            for envelope, items_by_trace in group_by_trace(request.signal, payload).items()
            for trace_id, items in items_by_trace.items()
        )
        self._connection.executemany("INSERT INTO chunks VALUES (?, ?, ?)", rows)
