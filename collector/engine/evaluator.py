"""Evaluate one state: run the processors, close or revise its completed runs and release held spans."""

from math import inf
from typing import Literal

from msgspec import Struct, structs

from collector.config import RunOptions
from collector.engine.assembly import RunAssembler, SpanGroup
from collector.engine.close_policy import ClosePolicy
from collector.engine.enrichment import build_group_span, build_revision_span, encode_enrichments, get_severity_rank
from collector.engine.evaluation_planner import Assembly
from collector.engine.facts import Fingerprint
from collector.engine.processor_chain import ProcessorChain
from collector.engine.reporter import Reporter
from collector.engine.run_reports import RunReport
from collector.engine.run_state import RunState
from collector.engine.step_result import StepResult
from collector.model import Span
from collector.otlp.enrich import encode_span_attributes
from collector.run import Run
from collector.support.faults import FaultCounter

_MIN_RECHECK_SECONDS = 0.1
"""So that `grace: 0s` does not spin while senders are congested."""

type EvaluationTrigger = Literal["timer", "congested_timer", "stop", "end"]
"""`stop` releases every held span and leaves runs without a root open. `end` also closes those, provisionally."""


class EvaluationContext(Struct, frozen=True):
    processors: ProcessorChain
    options: RunOptions
    close_policy: ClosePolicy
    faults: FaultCounter
    builds_records: bool
    exports_spans: bool


class TraceEvaluator:
    """Afterwards, the spans in `releasing_ids` are to be released with their `enrichments`."""

    def __init__(
        self,
        context: EvaluationContext,
        state: RunState,
        now: float,
        trigger: EvaluationTrigger,
        result: StepResult,
    ) -> None:
        self.enrichments: dict[bytes, bytes] = {}
        self.releasing_ids: set[bytes] = set()
        self.group_spans: dict[bytes, bytes] = {}
        """The added parent of a retry chain, by the id of its first attempt."""
        self.close_deadlines: dict[SpanGroup, float] = {}
        """When each group that is still open must be evaluated again."""
        self.has_processed = False
        """Whether processors have run, which may change the assembly."""
        self.is_forced = trigger in {"stop", "end"}
        self._context = context
        self._state = state
        self.now = now
        self._trigger = trigger
        self._result = result
        self._reporter = Reporter(state, result, context.builds_records)
        self._worst_runs: dict[bytes, Run] = {}
        """By the id of the entry span above them."""
        self._open_trees: set[int] = set()
        self._closed_trees: set[int] = set()

    def evaluate_groups(self, assembly: Assembly, overdue_ids: set[bytes]) -> None:
        self._facts, self._assembler, self._is_full = assembly.facts, assembly.assembler, assembly.is_full
        self._held_ids = {held.span_id for held in self._state.held}
        self._overdue_ids = self._held_ids if self.is_forced else overdue_ids
        if self._overdue_ids:
            self.releasing_ids |= self._overdue_ids
        for group in self._assembler.groups:
            if group.is_run:
                self._evaluate_run(group)
        for group in self._assembler.groups:
            if not group.is_run:
                self._evaluate_fragment(group)

    def _evaluate_run(self, group: SpanGroup) -> None:
        now = self.now
        fingerprint = self._facts.compute_fingerprint(group.spans)
        previous = self._reporter.list_reports(group.spans)
        close_time = idle_time = inf
        if self._is_full:
            close_time = self._get_close_time(group, previous)
            idle_time = fingerprint[1] + self._context.options.idle
        is_final = close_time <= now or (close_time < inf and self.is_forced)
        if is_final or idle_time <= now or self._trigger == "end":
            self._closed_trees.add(group.tree)
            if not is_final and self._trigger != "end":
                self.close_deadlines[group] = close_time
            try:
                self._close_run(group, fingerprint, previous, is_final=is_final)
            except Exception as error:
                self._context.faults.record_fault("engine", error)
                self.releasing_ids.update([span.id for span in group.spans])
                self._reporter.report_unevaluated_run(group.spans, group.root, fingerprint)
            return
        self._open_trees.add(group.tree)
        if self._trigger == "congested_timer" and close_time < inf:
            close_time = min(close_time, now + max(self._context.options.grace, _MIN_RECHECK_SECONDS))
        self.close_deadlines[group] = min(close_time, idle_time)
        overdue_ids = self._overdue_ids and self._overdue_ids & {
            span.id for span in [*group.spans, group.entry] if span
        }
        if overdue_ids or (close_time == inf and self._has_new_facts(fingerprint)):
            try:
                self._evaluate_open_run(group, overdue_ids)
            except Exception as error:
                self._context.faults.record_fault("engine", error)

    def _has_new_facts(self, fingerprint: Fingerprint) -> bool:
        return fingerprint[1] >= self._state.evaluated_time or bool(fingerprint[2])

    def _get_close_time(self, group: SpanGroup, previous: list[RunReport]) -> float:
        """When a run closes: some time after its root is known to be outermost. A revision does not wait."""
        root = group.root
        if root is None or not group.anchored:
            return inf
        if previous and any(report.is_final and report.run_id == root.id for report in previous):
            return -inf
        entry = group.entry or root
        if entry.parent_id and self._trigger != "end" and len(self._assembler.groups) > 1:
            # A remote parent may be a span still to come of a run that another service has open here.
            callers = [other.spans[0] for other in self._assembler.groups if other.is_run and other.root is None]
            if any(caller.start <= entry.start and caller.source.service != entry.source.service for caller in callers):
                return inf
        has_gap = group.has_orphans or self._facts.is_awaiting_logs(group.spans)
        return self._facts.get_arrival_time(root, entry) + self._get_wait_seconds(root, has_gap=has_gap)

    def _get_wait_seconds(self, root: Span, *, has_gap: bool = False) -> float:
        wait_seconds = self._context.close_policy.get_wait_seconds(root.source.service, self.now, has_gap=has_gap)
        if self._trigger == "congested_timer":
            return max(wait_seconds, self._context.options.max_hold)
        return wait_seconds

    def _process_group(self, group: SpanGroup, *, live: bool) -> Run:
        self.has_processed = True
        return self._context.processors.process_group(
            self._assembler, group, live=live, is_incomplete=self._state.lost_facts
        )

    def _evaluate_open_run(self, group: SpanGroup, overdue_ids: set[bytes]) -> None:
        run = self._process_group(group, live=not (overdue_ids and group.root))
        if run.fragment:
            return
        findings = self._reporter.report_findings(run, is_closing=False, is_full=self._is_full)
        if overdue_ids:
            self.enrichments.update(encode_enrichments(run, findings))
            self._track_worst_run(group, run)
            if run.root is None:
                self._evaluate_outermost_agents(run, overdue_ids)
            elif run.root.id in overdue_ids and run.root.id not in self._state.exported_verdicts:
                self._state.record_exported_verdict(run.root.id, (run.verdict, run.status))
        if self._held_ids and self._is_full:
            # Release the possible retries that turned out to be none.
            self.releasing_ids.update(
                span.id
                for span in group.spans
                if not (span.failure or span.local_root or span.kind == "agent" or span.role == "chain")
                and span.id not in run.annotations
            )

    def _evaluate_outermost_agents(self, run: Run, overdue_ids: set[bytes]) -> None:
        """An agent span that is released before its run has a root carries the verdict of what lies under it."""
        subtree_by_span: dict[bytes, dict[bytes, Span]] = {}
        subtrees: dict[bytes, dict[bytes, Span]] = {}
        for span in run.spans:
            subtree = subtree_by_span.get(span.parent_id)
            if subtree is None and span.kind == "agent":
                subtree = subtrees[span.id] = {}
            if subtree is not None:
                subtree[span.id], subtree_by_span[span.id] = span, subtree
        for agent_id in subtrees.keys() & overdue_ids:
            assembler = RunAssembler(run.trace_id, subtrees[agent_id])
            subrun = self._context.processors.process_group(assembler, assembler.groups[0], live=False)
            self._append_enrichment(agent_id, encode_span_attributes(subrun.attributes))
            self._state.record_exported_verdict(agent_id, (subrun.verdict, subrun.status))

    def _close_run(
        self, group: SpanGroup, fingerprint: Fingerprint, previous: list[RunReport], *, is_final: bool
    ) -> None:
        held_ids = self._held_ids
        if len(self._assembler.groups) > 1:
            held_ids = held_ids.intersection([span.id for span in group.spans])
        first = group.root or group.spans[0]
        is_unchanged = len(previous) == 1 and (previous[0].run_id, previous[0].fingerprint) == (first.id, fingerprint)
        is_entry_held = group.entry is not None and group.entry.id in self._held_ids
        if is_unchanged:
            if is_final:
                self._state.add_report(structs.replace(previous[0], is_final=True), previous)
            if not is_entry_held and not held_ids:
                return
        run = self._process_group(group, live=False)
        if run.fragment:
            return
        findings = self._reporter.report_findings(run, is_closing=True)
        self.enrichments.update(encode_enrichments(run, findings))
        self.releasing_ids |= held_ids
        self._track_worst_run(group, run)
        if run.chains:
            self._add_group_spans(run)
        if is_unchanged:
            report = previous[0]
        else:
            report = self._reporter.report_run(run, findings, fingerprint, previous, is_final=is_final)
            if previous or fingerprint[1] > self._facts.get_arrival_time(first):
                self._record_delays(group, fingerprint[1], previous)
        if run.root and self._context.exports_spans:
            self._export_verdict(run, run.root, report.revision, is_carried=is_entry_held or first.id in self._held_ids)

    def _record_delays(self, group: SpanGroup, last_arrival: float, previous: list[RunReport]) -> None:
        """Record in the close policy how long after this run's root, and the roots that it replaces, spans arrived."""
        facts = self._facts
        roots = [facts.spans[report.run_id] for report in previous if report.is_final]
        for root in [*roots, group.root] if group.root and group.anchored else roots:
            entry = group.entry if root is group.root and group.entry else root
            root_arrival = facts.get_arrival_time(root, entry)
            self._context.close_policy.record_delay(root.source.service, last_arrival - root_arrival, self.now)

    def _export_verdict(self, run: Run, root: Span, revision: int, *, is_carried: bool) -> None:
        """`is_carried` says that the root, or the entry above it, is released with the verdict now."""
        verdict, exported = (run.verdict, run.status), self._state.exported_verdicts.get(root.id)
        if verdict != exported and run.verdict and (exported or not is_carried):
            self._result.add_span(*build_revision_span(run, root, revision))
        self._state.record_exported_verdict(root.id, verdict)

    def _add_group_spans(self, run: Run) -> None:
        for chain in run.chains:
            if chain.grouped and (span := build_group_span(run, chain, self._held_ids, self.enrichments)):
                self.group_spans[chain.attempts[0].id] = span

    def _track_worst_run(self, group: SpanGroup, run: Run) -> None:
        if (entry := group.entry) and entry is not group.root:
            self._worst_runs[entry.id] = max(self._worst_runs.get(entry.id, run), run, key=get_severity_rank)

    def _evaluate_fragment(self, group: SpanGroup) -> None:
        """Evaluate spans that are in no run."""
        span_ids = {span.id for span in group.spans}
        if self._is_full:
            self._reporter.withdraw_runs(span_ids)
        releasing_ids = span_ids if self._is_fragment_complete(group) else self._overdue_ids & span_ids
        self.releasing_ids |= releasing_ids
        stray_ids = self._state.stray_errors.keys() & span_ids
        if stray_ids or (releasing_ids and any(span.failure for span in group.spans)):
            run = self._process_group(self._assembler.include_failed_runs(group), live=True)
            enrichments = encode_enrichments(run, [])
            self.enrichments.update({span_id: enrichments[span_id] for span_id in enrichments.keys() & span_ids})
            self._reporter.report_stray_errors(run, releasing_ids, stray_ids if self._is_full else set())
        if group.entry and (worst := self._worst_runs.get(group.entry.id)):
            self._append_enrichment(group.entry.id, encode_span_attributes(worst.attributes))

    def _is_fragment_complete(self, group: SpanGroup) -> bool:
        if self.is_forced:
            return True
        if group.entry is None or group.tree in self._open_trees:
            return False
        if group.tree in self._closed_trees:
            return True
        # A local root with no run under it yet. An open run whose top is missing may turn out to be its child.
        close_time = self._facts.get_arrival_time(group.entry) + self._get_wait_seconds(group.entry)
        if close_time > self.now:
            self.close_deadlines[group] = close_time
        return close_time <= self.now and not (self._open_trees and not group.entry.parent_id)

    def _append_enrichment(self, span_id: bytes, encoded: bytes) -> None:
        self.enrichments[span_id] = self.enrichments.get(span_id, b"") + encoded
