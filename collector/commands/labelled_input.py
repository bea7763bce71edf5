"""What `evaluate` and `train` share: matching labels to traces, and the report."""

from collections.abc import Mapping
from typing import Any

import msgspec

from collector.commands.stderr import print_notices
from collector.errors import UserError
from collector.evaluation.accuracy import Accuracy, format_accuracy_table
from collector.evaluation.labels import TraceLabel


def check_matched_labels(labels: Mapping[str, TraceLabel], matched_count: int) -> None:
    if not matched_count:
        raise UserError(f"--labels: none of the {len(labels)} labelled traces has a run in the input")
    if unmatched_count := len(labels) - matched_count:
        print_notices([f"{unmatched_count} of {len(labels)} labelled traces have no run in the input and are ignored"])


def print_report(
    output_format: str, is_failed_by_trace: Mapping[str, bool], rows: Mapping[str, Accuracy], fields: dict[str, Any]
) -> None:
    """`rows` are for the text format, and `fields` for JSON."""
    failed_count = sum(is_failed_by_trace.values())
    counts = {"failed": failed_count, "succeeded": len(is_failed_by_trace) - failed_count}
    if output_format == "json":
        print(msgspec.json.encode({"labels": counts, **fields}).decode())
    else:
        print(f"{len(is_failed_by_trace)} labelled traces: {failed_count} failed, {counts['succeeded']} succeeded\n")
        print(format_accuracy_table(rows))
