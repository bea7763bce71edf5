"""Emits the events that bring what was reported of a state up to date with its latest evaluation."""

from collections.abc import Set as AbstractSet

from msgspec import structs

from collector.engine.facts import Fingerprint
from collector.engine.findings import report_findings, retract_findings
from collector.engine.run_records import build_run_closed, build_stray_error
from collector.engine.run_reports import RunReport, RunTotals, RunUpdate, build_report
from collector.engine.run_state import RunState
from collector.engine.step_result import StepResult
from collector.model import Span
from collector.records import FindingRecord, RunWithdrawn
from collector.run import Actor, Run


class Reporter:
    def __init__(self, state: RunState, result: StepResult, builds_records: bool) -> None:
        self._state = state
        self._result = result
        self._builds_records = builds_records

    def list_reports(self, spans: list[Span]) -> list[RunReport]:
        """The reports of the earlier runs that `spans` include."""
        reports = self._state.reports
        return [reports[span.id] for span in spans if span.id in reports] if reports else []

    def report_findings(self, run: Run, *, is_closing: bool, is_full: bool = True) -> list[FindingRecord]:
        if not run.findings and not self._state.findings:
            return []
        return report_findings(run, self._state.findings, self._result.events, is_closing=is_closing, is_full=is_full)

    def report_run(
        self,
        run: Run,
        findings: list[FindingRecord],
        fingerprint: Fingerprint,
        previous: list[RunReport],
        *,
        is_final: bool,
    ) -> RunReport:
        report, update = build_report(run, fingerprint, previous, is_final=is_final)
        if retired_revision := self._state.retired_revisions.get(report.run_id):
            report.revision = max(report.revision, retired_revision + 1)
        if self._state.stray_errors:
            self._retract_stray_errors(self._state.stray_errors.keys() & {span.id for span in run.spans})
        if self._builds_records:
            replaced_ids = [replaced.run_id for replaced in previous if replaced.run_id != report.run_id]
            self._result.events.append(build_run_closed(run, findings, replaced_ids, report.revision))
        self._state.add_report(report, previous)
        self._result.run_updates.append(update)
        return report

    def report_unevaluated_run(self, spans: list[Span], root: Span | None, fingerprint: Fingerprint) -> None:
        """Give a record without a verdict to spans whose evaluation raised."""
        previous = self.list_reports(spans)
        if len(previous) != 1 or previous[0].fingerprint != fingerprint:
            first = root or spans[0]
            by_id = {span.id: span for span in spans}
            run = Run(
                trace_id=self._state.trace_id,
                by_id=by_id,
                actors=dict.fromkeys(by_id, Actor(None, None, 0)),
                root=root,
                agent=first.agent or first.source.service,
                spans=spans,
                is_incomplete=True,
            )
            self.report_run(run, [], fingerprint, previous, is_final=False)

    def withdraw_runs(self, span_ids: set[bytes]) -> None:
        """Withdraw the runs and findings that were reported for spans that are now in no run."""
        state = self._state
        if state.findings:
            retract_findings([finding for finding in state.findings if finding.anchor in span_ids], self._result.events)
        for run_id in [run_id for run_id in state.reports if run_id in span_ids]:
            self._result.run_updates.append(RunUpdate(None, [state.reports[run_id].verdict], RunTotals()))
            self._result.events.append(RunWithdrawn(state.trace_id.hex(), run_id.hex()))
            state.remove_report(run_id)

    def report_stray_errors(self, fragment: Run, span_ids: set[bytes], reported_ids: set[bytes]) -> None:
        """Report the errors that originate in `span_ids`, and retract those of `reported_ids` that are no origin."""
        errors = {error.spans[0].id: error for error in fragment.errors}
        self._retract_stray_errors(reported_ids - errors.keys())
        for origin_id, error in errors.items():
            if origin_id in span_ids and origin_id not in self._state.stray_errors:
                self._result.events.append(event := build_stray_error(fragment, error))
                self._state.add_stray_error(origin_id, event)

    def _retract_stray_errors(self, span_ids: AbstractSet[bytes]) -> None:
        for span_id in sorted(span_ids):
            self._result.events.append(structs.replace(self._state.remove_stray_error(span_id), retracted=True))
