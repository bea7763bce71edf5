"""Detects a mismatch between the counts that the application declares and the spans received."""

from collector.processor import Detector
from collector.run import Finding, Run


class SummaryMismatch(Detector):
    report_order = 60
    required_facts = frozendict({"root": ()})
    counted = False

    def detect(self, run: Run) -> Finding | None:
        if run.root is None or run.live or (declared := run.root.declared) is None:
            return None
        evaluation_count = sum(span.evaluations or span.role == "evaluator" for span in run.spans)
        # Exclude retry group spans added by an upstream spantriage: they are the only notes with children.
        parent_ids = {span.parent_id for span in run.spans}
        span_count = sum(not (span.role == "note" and span.id in parent_ids) for span in run.spans)
        counts = {
            "spans": (declared.span_count, span_count),
            "evaluations": (declared.evaluation_count, evaluation_count),
        }
        mismatches = {
            label: (declared_count, actual_count)
            for label, (declared_count, actual_count) in counts.items()
            if declared_count not in (None, actual_count)
        }
        if not mismatches:
            return None
        return Finding(
            title="; ".join(
                f"{declared_count} {label} declared, {actual_count} arrived"
                for label, (declared_count, actual_count) in mismatches.items()
            ),
            signals=["count"],
            severity="medium",
            spans=[run.root],
            evidence={
                label: {"declared": declared_count, "arrived": actual_count}
                for label, (declared_count, actual_count) in mismatches.items()
            },
        )
