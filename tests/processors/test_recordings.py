"""Recorded traces of real frameworks produce their expected records."""

from collections import defaultdict

import pytest

from collector.testing import Timeline
from tests.support.recordings import load_recordings


def normalize_retries(retries):
    """Drop model names, which have aliases, and step retries, which differ by framework."""
    return sorted((kind, name if kind == "tool" else "", *rest) for kind, name, *rest in retries if kind != "step")


def get_actual_fields(record):
    return {
        "model_calls": record.model_calls,
        "tool_calls": record.tool_calls,
        "input_tokens": record.input_tokens or 0,
        "fallbacks": len(record.fallbacks),
        "error_classes": sorted({error.error_class for error in record.errors}),
        "retries": normalize_retries(
            (retry.kind, retry.name, retry.attempts, retry.outcome) for retry in record.retries
        ),
    }


def get_expected_fields(labels):
    """Return only the fields that have an expected value."""
    expected = {key: value for key, value in labels.items() if value is not None}
    if "error_classes" in expected:
        expected["error_classes"] = sorted(expected["error_classes"])
    if "retries" in expected:
        expected["retries"] = normalize_retries(
            (retry["kind"], retry.get("name"), retry["attempts"], retry["outcome"]) for retry in expected["retries"]
        )
    return expected


def group_by_trace(items, get_trace_id):
    groups = defaultdict(list)
    for item in items:
        groups[get_trace_id(item)].append(item)
    return groups


def list_expected_verdicts(record, span_verdicts):
    """The labels give the verdict from span failures alone. A loop or a silent failure makes a clean run `suspect`."""
    if {"stuck_loop", "silent_failure"}.isdisjoint(finding.detector for finding in record.findings):
        return span_verdicts
    return ["suspect" if verdict in ("ok", "recovered") else verdict for verdict in span_verdicts]


def assert_record_matches(record, expected):
    actual = {key: value for key, value in get_actual_fields(record).items() if key in expected}
    assert actual == {key: expected[key] for key in actual}
    if "verdict" in expected:
        assert record.verdict in list_expected_verdicts(record, expected["verdict"])
    # Findings are always checked: a detector that is neither required nor optional must not fire.
    required, optional = set(expected.get("findings", ())), set(expected.get("may_find", ()))
    detectors = [finding.detector for finding in record.findings]
    assert sorted(name for name in detectors if name not in optional) == sorted(required - optional)
    assert set(detectors) >= required


@pytest.mark.parametrize("recording", load_recordings().values(), ids=load_recordings().keys())
def test_records_match_expected_values(recording):
    timeline = Timeline()
    for payload in recording.decode_payloads():
        timeline.send(payload)

    records = group_by_trace(timeline.finish().records, lambda record: record.trace_id)

    labels_by_trace = group_by_trace(recording.runs, lambda labels: labels["trace_id"])
    assert records.keys() == labels_by_trace.keys()
    for trace_id, trace_labels in labels_by_trace.items():
        for labels, record in zip(trace_labels, records[trace_id], strict=True):
            assert_record_matches(record, get_expected_fields(labels))
