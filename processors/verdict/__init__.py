"""Derives a run's verdict and status from its errors, its findings and the values that the application declares."""

from collector.records import SEVERITY_RANK, Status, Verdict
from collector.run import Error, Finding, Outcome, Run
from processors.verdict.infrastructure import find_background_span_ids, is_background_error
from processors.verdict.termination import find_fatal_error, get_interruption_verdict

_STATUS_BY_VERDICT: dict[Verdict, Status] = {
    "ok": "success",
    "recovered": "warning",
    "suspect": "failed",
    "unrecovered": "failed",
    "failed": "failed",
    "paused": "success",
    "cancelled": "warning",
}
_DECLARABLE_STATUSES: dict[str, Status] = {"success": "success", "warning": "warning", "failed": "failed"}


def update_verdict(run: Run) -> None:
    """Set the verdict, status and failure reason of `run`, and their attributes.

    Call it again after changing any of them, the errors or the findings. A value that another processor assigned is
    kept, and the values that depend on it are derived from it.
    """
    verdict, reason = _derive_verdict(run) if run.errors or run.control or run.findings else ("ok", None)
    previous, derived_verdict = run.derived_outcome, verdict
    # A value that differs from the previously derived one was assigned by another processor.
    if run.verdict is not None and run.verdict not in (previous.verdict, verdict):
        verdict, reason = run.verdict, None
    status = _derive_status(run, verdict)
    if run.root and run.root.declared:
        reason = run.root.declared.failure_reason or reason
    run.derived_outcome = Outcome(derived_verdict, status, reason)

    if run.status is None or run.status == previous.status:
        run.status = status
    if run.failure_reason is None or run.failure_reason == previous.failure_reason:
        run.failure_reason = reason
    run.attributes["triage.run.verdict"] = run.verdict = verdict
    run.attributes["triage.run.status"] = run.status
    if run.failure_reason:
        run.attributes["triage.run.failure_reason"] = run.failure_reason
    else:
        run.attributes.pop("triage.run.failure_reason", None)


def is_verdict_final(run: Run) -> bool:
    """Return whether errors decided the outcome of `run` and no processor overrode it, so no finding can change it."""
    outcome = Outcome(run.verdict, run.status, run.failure_reason)
    return run.verdict in {"failed", "unrecovered"} and outcome == run.derived_outcome


def _derive_verdict(run: Run) -> tuple[Verdict, str | None]:
    """Return the verdict and the failure reason."""
    errors = run.errors
    if background_ids := find_background_span_ids(run):
        errors = [error for error in errors if not is_background_error(error, background_ids)]
    if errors and not run.live and (fatal_error := find_fatal_error(run, errors, background_ids)):
        return "failed", _format_error_reason(fatal_error)
    if run.control and (verdict := get_interruption_verdict(run, background_ids)):
        return verdict, None
    # If the root span is missing, the spans that recovered from an error may be missing too.
    for error in reversed(errors) if run.root else ():
        if not error.recovered:
            return "unrecovered", _format_error_reason(error)
    if run.findings and (finding := _find_suspect_finding(run.findings)):
        return "suspect", f"{finding.detector} ({', '.join(finding.signals)})" if finding.signals else finding.detector
    return "recovered" if errors else "ok", None


def _derive_status(run: Run, verdict: Verdict) -> Status:
    status = _STATUS_BY_VERDICT[verdict]
    if status == "success" and (run.root is None or run.is_incomplete or (verdict == "ok" and run.findings)):
        status = "warning"
    if run.root and (declared := run.root.declared):
        status = _DECLARABLE_STATUSES.get((declared.status or "").lower(), status)
        if declared.failure_reason and status == "success":
            status = "warning"
    return status


def _find_suspect_finding(findings: list[Finding]) -> Finding | None:
    """Return the most severe finding that reports an incomplete task."""
    suspect_findings = [finding for finding in findings if finding.marks_suspect and finding.severity != "low"]
    return max(suspect_findings, key=lambda finding: SEVERITY_RANK[finding.severity]) if suspect_findings else None


def _format_error_reason(error: Error) -> str:
    """Use names only, never message text, because the reason is sent to the same destinations as findings."""
    source = error.spans[0]
    if source.kind == "step":
        outer = next((span for span in error.spans if span.kind != "step"), source)
        source = source if outer.kind == "agent" else outer
    return f"{error.error_class if error.cause == 'unknown' else error.cause} in {source.subject or source.name}"
