"""Turns requests and timer expirations into spans and events. Its only I/O is through the state store.

It is deterministic: the same calls at the same times give the same results, so the journal can be replayed.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from collector.config import Component, RunOptions
from collector.engine import evaluation_planner
from collector.engine.assembly import RunAssembler
from collector.engine.close_policy import ClosePolicy
from collector.engine.evaluation_planner import Assembly
from collector.engine.evaluator import EvaluationContext, EvaluationTrigger, TraceEvaluator
from collector.engine.partitioning import MAX_RUNS_PER_STATE, Partitioner
from collector.engine.processor_chain import ProcessorChain
from collector.engine.reporter import Reporter
from collector.engine.request import TraceRequest
from collector.engine.run_state import RunState, StateRole
from collector.engine.span_releaser import MAX_RELEASED_BYTES, SpanReleaser
from collector.engine.state_cache import StateCache
from collector.engine.state_store import StateStore, StoreError
from collector.engine.state_updater import HoldMode, StateUpdater
from collector.engine.step_result import StepResult
from collector.semconv.logs import LogAttributes
from collector.support.faults import FaultCounter

_STATES_PER_STEP = 32
"""So that a burst of closes does not delay a request for long."""


class Engine:
    def __init__(
        self,
        processors: Iterable[Component],
        options: RunOptions,
        store: StateStore,
        *,
        faults: FaultCounter | None = None,
        records: bool = True,
        holds: HoldMode = "some",
        max_bytes: float = inf,
    ) -> None:
        """`records` asks for a record of each closed run. `holds` says which spans are held until it closes.

        `max_bytes` limits the estimated memory of the cached states.
        """
        self.faults = faults or FaultCounter()
        self._options = options
        self._store = store
        summary = store.read_summary()
        self._cache = StateCache(store, summary, options.max_hold, max_bytes)
        self._partitioner = Partitioner(store, self._cache)
        self._updater = StateUpdater(self._cache, self._partitioner, self.faults, grace=options.grace, holds=holds)
        self._releaser = SpanReleaser(store, options.max_hold)
        self._context = EvaluationContext(
            ProcessorChain(processors, self.faults),
            options,
            ClosePolicy(options, summary.late_services),
            self.faults,
            builds_records=records,
            exports_spans=holds != "none",
        )

    @property
    def open_traces(self) -> int:
        return self._cache.open_count

    @property
    def held_spans(self) -> int:
        return self._cache.held_count

    @property
    def estimated_bytes(self) -> int:
        return self._cache.estimated_bytes

    @property
    def next_deadline(self) -> float:
        """`process_timers` does nothing before this time."""
        return self._cache.next_deadline

    def prepare_processors(self) -> None:
        self._context.processors.prepare_processors()

    def accept_request(self, payload: bytes, now: float) -> StepResult:
        """Raise `MalformedRequestError`, with nothing changed, if no part of the trace request can be read."""
        request = TraceRequest(payload, self.faults)
        result = StepResult(passed_count=len(request.spans), export_result=request.export_result)
        self._updater.add_request(request, now, result)
        result.passed = request.encode_remaining_spans()
        return self._finish_step(result)

    def add_log_attributes(self, attributes: LogAttributes, now: float) -> StepResult:
        """Add the span attributes that log records carry, whether or not those spans have arrived."""
        self._updater.add_log_attributes(attributes, now)
        return self._finish_step(StepResult())

    def process_timers(self, now: float, *, is_congested: bool = False) -> StepResult:
        """Call again while `next_deadline` is not in the future.

        `is_congested` says that senders are queued or refused, so that any run may have spans outstanding.
        """
        result = StepResult()
        trigger: EvaluationTrigger = "congested_timer" if is_congested else "timer"
        for state_id in self._cache.pop_due_ids(now, _STATES_PER_STEP):
            # A partition may have been absorbed by one that was evaluated before it.
            if (state := self._cache.get_state(state_id)) is None:
                continue
            if result.released_bytes >= MAX_RELEASED_BYTES:
                self._cache.update_state(state)  # It stays due for the next step.
            elif state.held and state.held[0].enrichment is not None:
                self._releaser.release_deferred_spans(state, result)
                self._cache.update_state(state)
            elif not self._postpone_state(state, now, is_congested):
                self._evaluate_state(state, now, trigger, result)
        return self._finish_step(result)

    def list_holding_state_ids(self) -> list[int]:
        return self._cache.list_holding_ids()

    def release_held_spans(self, now: float, state_ids: Sequence[int | bytes]) -> StepResult:
        """Runs whose root has arrived close, and the others stay open."""
        return self._evaluate_states(state_ids, now, "stop")

    def close_runs(self, now: float, state_ids: Sequence[int | bytes]) -> StepResult:
        """Close the runs of these states, provisionally if need be, so that the store can evict them."""
        return self._evaluate_states(state_ids, now, "end")

    def close_all_runs(self) -> Iterator[StepResult]:
        """Close every run, at the end of the input. The engine cannot be used afterwards."""
        for state in self._cache.iter_open_states():
            result = StepResult()
            self._run_evaluator(state, inf, TraceEvaluator(self._context, state, inf, "end", result), result)
            yield result

    def list_unsaved_state_ids(self) -> list[int]:
        return self._cache.list_dirty_ids()

    def save_states(self, state_ids: Iterable[int] | None = None) -> None:
        """Write the changes of these states, or of all, to the store, for a checkpoint.

        Afterwards no closed state is cached, so the store may delete any.
        """
        self._cache.evict_closed_states()
        self._cache.save_states(state_ids)
        self._store.save_late_services(self._context.close_policy.late_services)

    def _postpone_state(self, state: RunState, now: float, is_congested: bool) -> bool:
        options = self._options
        if not (is_congested or state.reports) or (state.held and state.held[0].arrival_time + options.max_hold <= now):
            return False
        time = evaluation_planner.get_next_revision_time(state, options)
        if is_congested and state.held:
            # Doubling the wait bounds the checks, which would otherwise add to the congestion.
            time = max(time, now + max(options.grace, now - state.held[0].arrival_time))
        if time > now:
            state.postpone_evaluation(time)
            self._cache.update_state(state)
        return time > now

    def _evaluate_states(self, state_ids: Sequence[int | bytes], now: float, trigger: EvaluationTrigger) -> StepResult:
        """A format 1 journal names a state by its trace id."""
        result = StepResult()
        for state_id in state_ids:
            if isinstance(state_id, bytes):
                state_id = self._cache.get_trace_states([state_id])[0].id
            if state := self._cache.get_state(state_id):
                self._evaluate_state(state, now, trigger, result)
        return self._finish_step(result)

    def _evaluate_state(self, state: RunState, now: float, trigger: EvaluationTrigger, result: StepResult) -> None:
        evaluator = TraceEvaluator(self._context, state, now, trigger, result)
        assembler = self._run_evaluator(state, now, evaluator, result)
        if assembler and (
            state.role is StateRole.PARTITION
            or (
                len(assembler.groups) > MAX_RUNS_PER_STATE
                and sum(group.is_run for group in assembler.groups) > MAX_RUNS_PER_STATE
            )
        ):
            self._split_state(state, assembler, evaluator)
        else:
            self._cache.update_state(state, evict=evaluation_planner.is_long(state))

    def _split_state(self, state: RunState, assembler: RunAssembler, evaluator: TraceEvaluator) -> None:
        try:
            self._partitioner.split_state(state, assembler, evaluator.close_deadlines)
        except StoreError:
            raise
        except Exception as error:
            self.faults.record_fault("engine", error)
            if self._cache.get_state(state.id):
                self._cache.update_state(state)

    def _run_evaluator(
        self, state: RunState, now: float, evaluator: TraceEvaluator, result: StepResult
    ) -> RunAssembler | None:
        """Return None unless the evaluation was full and succeeded."""
        if state.pending_logs:
            state.append_pending_logs()
        is_long = evaluation_planner.is_long(state)
        overdue_ids = evaluation_planner.select_overdue_ids(state, now, self._options)
        try:
            assembly: Assembly | None = state.pop_assembly()
            if is_long and not evaluator.is_forced:
                assembly = evaluation_planner.assemble_window(self._store, state, now, overdue_ids)
            if assembly is None:
                assembly = evaluation_planner.assemble_all_facts(self._store, state)
                if state.role is StateRole.PARTITION:
                    while self._partitioner.absorb_related_states(state, assembly.assembler):
                        assembly = evaluation_planner.assemble_all_facts(self._store, state)
                    overdue_ids = evaluation_planner.select_overdue_ids(state, now, self._options)
            evaluator.evaluate_groups(assembly, overdue_ids)
        except StoreError:
            raise
        except Exception as error:
            self.faults.record_fault("engine", error)
            self._abandon_evaluation(state, now, evaluator, result)
            return None
        if evaluator.releasing_ids:
            self._releaser.release_spans(state, evaluator, result)
        evaluation_planner.schedule_next_evaluation(
            state, now, evaluator.close_deadlines, self._options, is_full=assembly.is_full
        )
        if state.held and not (evaluator.has_processed or is_long) and state.role is StateRole.TRACE:
            state.keep_assembly(assembly)
        return assembly.assembler if assembly.is_full else None

    def _abandon_evaluation(self, state: RunState, now: float, evaluator: TraceEvaluator, result: StepResult) -> None:
        """Release every span, and report the state as one run without a verdict unless it has been reported."""
        evaluator.releasing_ids.update([held.span_id for held in state.held])
        self._releaser.release_spans(state, evaluator, result)
        state.complete_evaluation(now, inf, is_full=True)
        if not state.reports and (spans := list({span.id: span for span in state.facts if span.id}.values())):
            root = next((span for span in spans if span.local_root), None)
            reporter = Reporter(state, result, self._context.builds_records)
            reporter.report_unevaluated_run(spans, root, (0, 0, 0))

    def _finish_step(self, result: StepResult) -> StepResult:
        if (payloads := self._store.pop_orphaned_payloads()) is not None:
            for envelope, encoded in payloads:
                result.released[envelope].append(encoded)
            self._cache.recount_states()
        self._cache.write_back()
        return result
