"""The unit of engine state: the append-only facts of a run, and what has been held and reported for it.

A trace with few runs has one state for all of them. One with many is partitioned (see `partitioning.py`).
The store encodes these structs by position.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from math import inf
from typing import Any

from msgspec import Struct, field, structs

from collector.engine.findings import ReportedFinding
from collector.engine.hold_policy import HoldPolicy
from collector.engine.run_reports import RunReport
from collector.model import Span
from collector.otlp.wire import Envelope
from collector.records import Status, StrayError, Verdict
from collector.semconv.logs import merge_log_attributes
from collector.support.structs import enable_slot_assignment

_STATE_BYTES = 2500
_SPAN_BYTES = 700
"""The memory of a span's facts, apart from its excerpts."""
_HELD_SPAN_BYTES = 300


class StateRole(IntEnum):
    TRACE = 0
    """The only state of its trace."""
    PARTITIONED_TRACE = 1
    """It has the trace's hold policy and no spans."""
    PARTITION = 2


@enable_slot_assignment
class HeldSpan(Struct, array_like=True, gc=False):
    span_id: bytes
    arrival_time: float
    enriched: bool
    context_start: int
    """The start time of the earliest span that its enrichment depends on."""
    envelope: Envelope | None
    encoded: bytes
    payload_id: int = 0
    """Once set, the store has `envelope` and `encoded`, and they are empty here."""
    enrichment: bytes | None = None
    """Set if its export is deferred: it has been evaluated, and did not fit into that step."""
    group_span: bytes | None = None
    """The added parent that is exported with a deferred span."""


@enable_slot_assignment
class RunState(Struct, array_like=True, gc=False):
    """Only its own methods write its fields."""

    id: int
    trace_id: bytes
    role: StateRole = StateRole.TRACE
    last_arrival: float = 0.0
    deadline: float = inf
    """The earliest of its timers. Infinite if nothing is pending: the state is then closed."""
    evaluation_deadline: float = inf
    """When to evaluate the new facts."""
    close_deadline: float = inf
    """When a run, or an entry span of a short state, may next close, which takes a full evaluation."""
    lost_facts: bool = False
    forgotten_time: int = 0
    """`StateStore.forgotten_time` when it was created. A span that started by then may have lost siblings."""
    held: list[HeldSpan] = field(default_factory=list)
    """Oldest first."""
    hold_policy: HoldPolicy = field(default_factory=HoldPolicy)
    reports: dict[bytes, RunReport] = field(default_factory=dict)
    """By run id."""
    retired_revisions: dict[bytes, int] = field(default_factory=dict)
    """The revision at which each former run id was replaced or withdrawn. If it returns, it continues from there."""
    findings: list[ReportedFinding] = field(default_factory=list)
    stray_errors: dict[bytes, StrayError] = field(default_factory=dict)
    exported_verdicts: dict[bytes, tuple[Verdict | None, Status | None]] = field(default_factory=dict)
    """What the backend has for each released root."""
    sibling_links: list[int] = field(default_factory=list)
    """The link keys under which new siblings of its spans join it."""
    fact_count: int = 0
    stored_count: int = 0
    chunk_count: int = 0
    evaluated_count: int = 0
    evaluated_time: float = -inf
    fully_evaluated_count: int = 0
    fully_evaluated_time: float = -inf
    pending_logs: dict[bytes, Span] | None = None
    """Merged until the next evaluation, since each model call logs the whole conversation again."""

    # The fields from here on are not part of the stored header.
    facts: list[Span] = field(default_factory=list)
    """The newest facts, duplicates included. Log attributes have no `id`, and their key as `parent_id`."""
    arrival_times: list[float] = field(default_factory=list)
    fact_bytes: int = 0
    held_bytes: int = 0
    envelopes: set[Envelope] = field(default_factory=set)
    """Those that `held_bytes` includes, each once."""
    assembly: Any = None
    """Of all its facts, kept while its root waits. Its type is `Assembly`, for which msgspec has no decoder."""

    @property
    def estimated_bytes(self) -> int:
        return _STATE_BYTES + self.fact_bytes + self.held_bytes

    @property
    def has_final_report(self) -> bool:
        return any(report.is_final for report in self.reports.values())

    @property
    def has_provisional_report(self) -> bool:
        return False in [report.is_final for report in self.reports.values()]

    def get_header(self) -> tuple[object, ...]:
        return structs.astuple(self)[:_HEADER_LENGTH]

    def record_arrival(self, now: float, evaluation_deadline: float = inf) -> None:
        self.last_arrival = now
        self.evaluation_deadline = min(self.evaluation_deadline, evaluation_deadline)

    def append_facts(self, facts: list[Span], arrival_times: Iterable[float]) -> None:
        self.facts += facts
        self.arrival_times += arrival_times
        self.fact_count += len(facts)
        self.fact_bytes += _estimate_bytes(facts)
        self.assembly = None
        if self.forgotten_time and any(span.id and span.start <= self.forgotten_time for span in facts):
            self.lost_facts = True

    def add_log_attributes(self, key: bytes, attributes: Span) -> None:
        pending = self.pending_logs = self.pending_logs or {}
        if key not in pending:
            self.fact_bytes += _estimate_bytes([attributes])
        pending[key] = merge_log_attributes(pending.get(key), attributes)

    def append_pending_logs(self) -> None:
        if pending := self.pending_logs:
            self.pending_logs = None
            facts = [structs.replace(attributes, id=b"", parent_id=key) for key, attributes in pending.items()]
            self.append_facts(facts, [self.last_arrival] * len(facts))

    def get_unstored_facts(self) -> tuple[list[Span], list[float]]:
        first = len(self.facts) - (self.fact_count - self.stored_count)
        return self.facts[first:], self.arrival_times[first:]

    def mark_facts_stored(self, chunk_count: int) -> None:
        self.stored_count = self.fact_count
        self.chunk_count = chunk_count

    def restore_facts(self, facts: list[Span], arrival_times: list[float]) -> None:
        """Put the newest stored facts before the unstored ones."""
        unstored_facts, unstored_times = self.get_unstored_facts()
        self.facts, self.arrival_times = facts + unstored_facts, arrival_times + unstored_times
        self.fact_bytes += _estimate_bytes(facts)

    def replace_facts(self, facts: list[Span], arrival_times: list[float]) -> None:
        """Replace all facts, and mark them as evaluated. The store must have none of this state."""
        self.facts, self.arrival_times = facts, arrival_times
        self.fact_count = self.evaluated_count = self.fully_evaluated_count = len(facts)
        self.stored_count = self.chunk_count = 0
        self.fact_bytes, self.assembly = _estimate_bytes(facts), None

    def keep_assembly(self, assembly: object) -> None:
        self.assembly = assembly

    def pop_assembly(self) -> Any:
        assembly, self.assembly = self.assembly, None
        return assembly

    def mark_facts_lost(self) -> None:
        self.lost_facts = True

    def hold_span(self, held: HeldSpan) -> None:
        self.held.append(held)
        self.held_bytes += _HELD_SPAN_BYTES + len(held.encoded)
        if (envelope := held.envelope) and envelope not in self.envelopes:
            self.envelopes.add(envelope)
            self.held_bytes += len(envelope.resource) + len(envelope.scope)

    def mark_payloads_stored(self, payload_ids: Iterable[int]) -> None:
        """There is one id for each held span that has an `envelope`."""
        for held, payload_id in zip([held for held in self.held if held.envelope], payload_ids, strict=True):
            held.envelope, held.encoded, held.payload_id = None, b"", payload_id
        self._replace_held_spans(self.held)

    def remove_held_spans(self, span_ids: set[bytes]) -> list[HeldSpan]:
        removed = [held for held in self.held if held.span_id in span_ids]
        is_all = len(removed) == len(self.held)
        self._replace_held_spans([] if is_all else [held for held in self.held if held.span_id not in span_ids])
        return removed

    def defer_spans(self, deferred: list[HeldSpan]) -> None:
        """Hold removed spans again, before all others."""
        self._replace_held_spans(deferred + self.held)

    def pop_deferred_span(self) -> HeldSpan | None:
        if not self.held or self.held[0].enrichment is None:
            return None
        self.held_bytes = max(0, self.held_bytes - _HELD_SPAN_BYTES - len(self.held[0].encoded))
        return self.held.pop(0)

    def add_report(self, report: RunReport, replaced: list[RunReport]) -> None:
        for previous in replaced:
            del self.reports[previous.run_id]
            if previous.run_id != report.run_id:
                self.retired_revisions[previous.run_id] = report.revision
        self.reports[report.run_id] = report

    def remove_report(self, run_id: bytes) -> None:
        self.retired_revisions[run_id] = self.reports.pop(run_id).revision

    def add_stray_error(self, span_id: bytes, event: StrayError) -> None:
        self.stray_errors[span_id] = event

    def remove_stray_error(self, span_id: bytes) -> StrayError:
        return self.stray_errors.pop(span_id)

    def record_exported_verdict(self, root_id: bytes, verdict: tuple[Verdict | None, Status | None]) -> None:
        self.exported_verdicts[root_id] = verdict

    def set_sibling_links(self, keys: list[int]) -> None:
        self.sibling_links = keys

    def complete_evaluation(self, now: float, close_deadline: float, *, is_full: bool) -> None:
        self.evaluation_deadline, self.close_deadline = inf, close_deadline
        self.evaluated_count, self.evaluated_time = self.fact_count, now
        if is_full:
            self.fully_evaluated_count, self.fully_evaluated_time = self.fact_count, now
            if close_deadline == inf and self.reports:
                self.hold_policy.forget_failures()

    def schedule_reevaluation(self, span_ids: set[bytes], time: float) -> None:
        """Count the facts from the oldest of `span_ids` on as unevaluated, so that the next window includes them."""
        unvisited_ids, depth = set(span_ids), 0
        while unvisited_ids and depth < len(self.facts):
            depth += 1
            unvisited_ids.discard(self.facts[-depth].id)
        self.evaluation_deadline, self.evaluated_count = time, self.fact_count - depth

    def postpone_evaluation(self, time: float) -> None:
        self.evaluation_deadline = time
        self.close_deadline = max(self.close_deadline, time)

    def update_deadline(self, max_hold: float) -> None:
        hold_deadline = self.held[0].arrival_time + max_hold if self.held else inf
        self.deadline = min(self.evaluation_deadline, self.close_deadline, hold_deadline)

    def absorb_state(self, other: RunState) -> None:
        """Take over everything of `other`, whose facts must all be loaded."""
        self.append_pending_logs()
        self.append_facts(other.facts, other.arrival_times)
        self.last_arrival = max(self.last_arrival, other.last_arrival)
        self.evaluation_deadline = min(self.evaluation_deadline, other.evaluation_deadline)
        self.close_deadline = min(self.close_deadline, other.close_deadline)
        self.evaluated_time = min(self.evaluated_time, other.evaluated_time)
        self.lost_facts |= other.lost_facts
        for held in other.held:
            self.hold_span(held)
        self.held.sort(key=lambda held: held.arrival_time)
        self.reports |= other.reports
        self.retired_revisions |= other.retired_revisions
        self.findings += other.findings
        self.stray_errors |= other.stray_errors
        self.exported_verdicts |= other.exported_verdicts
        self.sibling_links = list({*self.sibling_links, *other.sibling_links})

    def distribute_state(self, targets: Mapping[bytes, RunState], default: RunState) -> None:
        """Move what belongs to each span, apart from its facts, to the state in `targets` under the span's id."""
        for held in self.held:
            targets.get(held.span_id, default).hold_span(held)
        for finding in self.findings:
            targets.get(finding.anchor, default).findings.append(finding)
        for run_id, report in self.reports.items():
            targets.get(run_id, default).reports[run_id] = report
        for run_id, revision in self.retired_revisions.items():
            targets.get(run_id, default).retired_revisions[run_id] = revision
        for span_id, event in self.stray_errors.items():
            targets.get(span_id, default).stray_errors[span_id] = event
        for root_id, verdict in self.exported_verdicts.items():
            targets.get(root_id, default).exported_verdicts[root_id] = verdict
        self.findings, self.reports, self.stray_errors, self.exported_verdicts = [], {}, {}, {}
        self.retired_revisions = {}
        self._replace_held_spans([])
        self.replace_facts([], [])

    def mark_partitioned(self) -> None:
        self.role = StateRole.PARTITIONED_TRACE
        self.evaluation_deadline = self.close_deadline = inf

    def _replace_held_spans(self, spans: list[HeldSpan]) -> None:
        self.held, self.held_bytes = [], 0
        self.envelopes.clear()
        for held in spans:
            self.hold_span(held)


_HEADER_LENGTH = RunState.__struct_fields__.index("facts")


def _estimate_bytes(facts: list[Span]) -> int:
    size = _SPAN_BYTES * len(facts)
    for span in facts:
        if span.text is not None:
            size += len(span.text)
        if span.result is not None and type(span.result) is str:
            size += len(span.result)
    return size
