"""Stores one batch in one transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import json
from sqlalchemy import Connection

from collector.exporter import Signal
from collector.records import Event, FindingChanged, RunClosed, RunWithdrawn, StrayError
from collector.semconv.redaction import Redactor
from exporters.triage.options import TriageOptions
from exporters.triage.store import block_builder, blocks, search_index, tasks, timestamps
from exporters.triage.store.agent_names import limit_agent_names
from exporters.triage.store.changes import mark_new_versions
from exporters.triage.store.database import Database
from exporters.triage.store.error_writer import save_errors
from exporters.triage.store.finding_writer import save_findings
from exporters.triage.store.run_writer import save_runs

TRACE_ID_BYTES = 16


class Ingester:
    def __init__(self, database: Database, options: TriageOptions, task_names: Sequence[str] = ()) -> None:
        """Each of `task_names` is enqueued for every new or revised run."""
        redact_options = options.redact if options.stores_content else replace(options.redact, content="remove")
        self.redactor = Redactor(redact_options, mask_credentials=True)
        self._database = database
        self._max_agents = options.max_agents
        self._task_names = task_names
        self._indexes_text = options.stores_content

    def ingest_batch(self, payload: bytes, events: Sequence[Event], signal: Signal = "traces") -> None:
        received = timestamps.get_current_time()
        new_blocks = self._build_blocks(payload, signal, received)
        events = self._redact_events(events)
        with self._database.begin_write() as connection:
            blocks.save_blocks(connection, new_blocks)
            if signal == "logs" and self._indexes_text:
                trace_ids = {trace_id.hex() for block in new_blocks for trace_id in block.trace_ids}
                search_index.enqueue_affected_runs(connection, trace_ids, received)
            if events:
                self._save_events(connection, events, received)

    def _build_blocks(self, payload: bytes, signal: Signal, received: int) -> list[blocks.Block]:
        """Each block is redacted, indexed and compressed in turn, while it is in the processor's cache."""
        parts: Iterable[list[bytes]]
        if has_logs := signal == "logs":
            groups = blocks.filter_groups(blocks.parse_groups(payload), _is_valid_trace_id, has_logs=True)
            parts = ([request] for request in block_builder.pack_groups(groups))
        else:
            parts = block_builder.split_request(payload)
        requests = (self._redact_and_join(signal, part) for part in parts)
        return block_builder.build_blocks(requests, received, has_logs=has_logs)

    def _redact_and_join(self, signal: Signal, requests: list[bytes]) -> bytes:
        candidates = self.redactor.find_candidates(requests)
        if len(candidates) == len(requests):
            return self.redactor.redact_request(signal, b"".join(requests))
        for index in candidates:
            requests[index] = self.redactor.redact_request(signal, requests[index])
        return b"".join(requests)

    def _redact_events(self, events: Sequence[Event]) -> list[Event]:
        redacted = list(events)
        for index in self.redactor.find_candidates(list(map(json.encode, events))):
            redacted[index] = self.redactor.redact_event(events[index])
        return redacted

    def _save_events(self, connection: Connection, events: Sequence[Event], received: int) -> None:
        events = limit_agent_names(connection, events, self._max_agents, received)
        run_events = [event for event in events if isinstance(event, RunClosed | RunWithdrawn)]
        added_runs, removed_runs, current_runs = save_runs(connection, run_events, received)
        tasks.enqueue_tasks(connection, self._task_names, list(added_runs))
        if self._indexes_text:
            search_index.index_new_runs(connection, added_runs)
        mark_new_versions(connection, (event.run for event in current_runs), received)
        strays = [event for event in events if isinstance(event, StrayError)]
        save_errors(connection, removed_runs, current_runs, strays, received)
        save_findings(connection, [event for event in events if isinstance(event, FindingChanged)], received)


def _is_valid_trace_id(trace_id: bytes) -> bool:
    return len(trace_id) == TRACE_ID_BYTES and any(trace_id)
