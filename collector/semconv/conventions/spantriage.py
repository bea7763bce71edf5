"""Attributes that spantriage writes, or that an application sets for it."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="spantriage",
    implied_kinds={"triage.retry.group": (10, ("step", "note"))},
    marker_keys={
        "triage.declared.status": (100, "declared"),
        "triage.declared.failure_reason": (110, "declared"),
        "triage.declared.span_count": (120, "declared"),
        "triage.declared.evaluation_count": (130, "declared"),
    },
    non_content_patterns=[r"triage\..*"],
)
