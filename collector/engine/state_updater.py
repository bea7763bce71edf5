"""Adds received spans and log attributes to their states, and holds the spans that wait for enrichment."""

from collections.abc import Iterator
from typing import Literal

from collector.engine.enrichment import REVISION_SPAN_NAME
from collector.engine.partitioning import Partitioner
from collector.engine.request import TraceRequest
from collector.engine.run_state import HeldSpan, RunState, StateRole
from collector.engine.state_cache import StateCache
from collector.engine.state_store import StoreError
from collector.engine.step_result import StepResult
from collector.model import Span
from collector.semconv.logs import LogAttributes
from collector.support.faults import FaultCounter

type HoldMode = Literal["none", "some", "all"]


class StateUpdater:
    def __init__(
        self, cache: StateCache, partitioner: Partitioner, faults: FaultCounter, *, grace: float, holds: HoldMode
    ) -> None:
        self._cache = cache
        self._partitioner = partitioner
        self._faults = faults
        self._grace = grace
        self._holds = holds

    def add_request(self, request: TraceRequest, now: float, result: StepResult) -> None:
        """Move the held spans from `request` to `result.taken`."""
        states, all_spans = self._cache.get_trace_states(request.by_trace), request.spans
        for state, indexes in zip(states, request.by_trace.values(), strict=True):
            spans = [all_spans[index] for index in indexes]
            held = self._select_held_spans(state, spans)
            if state.role is StateRole.TRACE:
                self._add_spans(state, request, indexes, spans, held, now, result)
                continue
            for partition, positions in self._route_spans(state.trace_id, spans):
                own_indexes = [indexes[position] for position in positions]
                own_spans = [spans[position] for position in positions]
                self._add_spans(partition, request, own_indexes, own_spans, held, now, result)
            state.record_arrival(now)
            self._cache.update_state(state)

    def add_log_attributes(self, attributes: LogAttributes, now: float) -> None:
        for state, attributes_by_key in zip(self._cache.get_trace_states(attributes), attributes.values(), strict=True):
            for key, log_attributes in attributes_by_key.items():
                is_partitioned = state.role != StateRole.TRACE
                target = self._partitioner.route_log_key(state.trace_id, key) if is_partitioned else state
                target.add_log_attributes(key, log_attributes)
                target.record_arrival(now, now + self._grace)
                self._cache.update_state(target)
            state.record_arrival(now)
            self._cache.update_state(state)

    def _select_held_spans(self, state: RunState, spans: list[Span]) -> dict[bytes, int]:
        """If the hold policy raises, all of `spans` are held, which delays them but changes no verdict."""
        if self._holds == "some":
            try:
                return state.hold_policy.select_held_spans(spans)
            except Exception as error:
                self._faults.record_fault("engine", error)
        return {} if self._holds == "none" else {span.id: span.start for span in spans}

    def _route_spans(self, trace_id: bytes, spans: list[Span]) -> Iterator[tuple[RunState, list[int]]]:
        """If routing raises, the remaining spans get a partition of their own, so that they are still exported."""
        unrouted = set(range(len(spans)))
        try:
            for partition, positions in self._partitioner.route_spans(trace_id, spans):
                unrouted.difference_update(positions)
                yield partition, positions
        except StoreError:
            raise
        except Exception as error:
            self._faults.record_fault("engine", error)
            partition = self._cache.create_state(trace_id, StateRole.PARTITION)
            partition.mark_facts_lost()
            yield partition, sorted(unrouted)

    def _add_spans(
        self,
        state: RunState,
        request: TraceRequest,
        indexes: list[int],
        spans: list[Span],
        held: dict[bytes, int],
        now: float,
        result: StepResult,
    ) -> None:
        """`spans` are those of `request` at `indexes`."""
        all_spans = request.spans
        held_indexes = [index for index in indexes if all_spans[index].id in held] if held else ()
        for index in held_indexes:
            span = all_spans[index]
            envelope, encoded = request.extract_span(index)
            result.taken[envelope].append(encoded)
            state.hold_span(HeldSpan(span.id, now, span.enriched, held[span.id], envelope, encoded))
        result.passed_count -= len(held_indexes)
        facts = [span for span in spans if not (span.enriched and span.name == REVISION_SPAN_NAME)]
        state.append_facts(facts, [now] * len(facts))
        if request.unread_indexes and not request.unread_indexes.isdisjoint(indexes):
            state.mark_facts_lost()
        is_late = held_indexes and state.reports and state.has_final_report
        state.record_arrival(now, now if is_late else now + self._grace)
        self._cache.update_state(state)
