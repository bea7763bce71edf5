"""A finding's lifecycle: opened once under a fixed id, then updated, or retracted if the closed run disproves it."""

from typing import Any, Literal

from msgspec import Struct, msgpack, structs
from xxhash import xxh3_128_hexdigest

from collector.records import SEVERITY_RANK, Event, FindingChanged, FindingRecord, Severity, rfc3339
from collector.run import Finding, Run

_MAX_EVIDENCE_SPANS = 50
_encode = msgpack.Encoder(enc_hook=str).encode
_decode = msgpack.Decoder(tuple[str, list[str], Severity, str, str, str | None, dict[str, Any]]).decode


class ReportedFinding(Struct, array_like=True, gc=False):
    record: FindingRecord
    anchor: bytes
    """The id of its first evidence span when it was first reported."""
    evidence_count: int
    retracted: bool = False


def report_findings(
    run: Run, reported: list[ReportedFinding], events: list[Event], *, is_closing: bool, is_full: bool = True
) -> list[FindingRecord]:
    """Reconcile `reported` with the findings of `run`, append the changes to `events`, and return the records.

    Unless `is_full`, `run` has only its newest spans, so it can escalate a finding but not downgrade it.
    """
    unmatched = []
    if reported:
        span_ids = {span.id for span in run.spans}
        unmatched = [
            previous
            for previous in reported
            if previous.anchor in span_ids or not (is_full or previous.anchor in run.by_id)
        ]
    records = []
    for finding in run.findings:
        candidates = [previous for previous in unmatched if previous.record.detector == finding.detector]
        previous = min(candidates, key=lambda candidate: candidate.retracted) if candidates else None
        record = _build_record(run, finding, previous.record if previous else None, live=not is_closing)
        if previous is None:
            reported.append(ReportedFinding(record, (finding.spans or run.spans)[0].id, len(finding.spans)))
            events.append(FindingChanged(record, "opened", finding.counted, finding.pages or is_closing))
        else:
            unmatched.remove(previous)
            if previous.retracted or (record != previous.record and (is_full or _is_escalation(finding, previous))):
                record.revision += 1
                state: Literal["opened", "updated"] = "opened" if previous.retracted else "updated"
                events.append(FindingChanged(record, state, finding.counted, finding.pages or is_closing))
                previous.record, previous.evidence_count, previous.retracted = record, len(finding.spans), False
        records.append(record)
    if is_closing:
        retract_findings(unmatched, events)
    return records


def retract_findings(findings: list[ReportedFinding], events: list[Event]) -> None:
    for finding in findings:
        if not finding.retracted:
            finding.record = structs.replace(finding.record, revision=finding.record.revision + 1, live=False)
            finding.retracted = True
            events.append(FindingChanged(finding.record, "retracted"))


def _is_escalation(finding: Finding, previous: ReportedFinding) -> bool:
    return (SEVERITY_RANK[finding.severity], len(finding.spans)) > (
        SEVERITY_RANK[previous.record.severity],
        previous.evidence_count,
    )


def _build_record(run: Run, finding: Finding, previous: FindingRecord | None, *, live: bool) -> FindingRecord:
    spans = finding.spans or run.spans[:1]
    first, agent = run.first, run.agent_of(spans[0])
    evidence = {"span_ids": [span.id.hex() for span in finding.spans[:_MAX_EVIDENCE_SPANS]], **finding.evidence}
    # Round-trip what a plugin can set, so that a value that cannot be stored fails here and not in a checkpoint.
    detector, signals, severity, title, agent, tool, evidence = _decode(
        _encode((finding.detector, finding.signals, finding.severity, finding.title, agent, finding.tool, evidence))
    )
    return FindingRecord(
        id=previous.id if previous else xxh3_128_hexdigest(run.trace_id + detector.encode() + spans[0].id),
        revision=previous.revision if previous else 1,
        detector=detector,
        signals=signals,
        severity=severity,
        title=title,
        trace_id=run.trace_id.hex(),
        run_id=None if live and run.root is None else first.id.hex(),
        agent=agent,
        service=first.source.service,
        environment=first.source.environment,
        tool=tool,
        live=live,
        time=rfc3339(spans[-1].end),
        evidence=evidence,
    )
