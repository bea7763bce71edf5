"""Detects failed tool calls."""

from dataclasses import dataclass

from collector.model import Span
from collector.options import require_at_least
from collector.processor import DetectorOptions
from collector.records import Severity
from collector.run import Error, Finding, Run
from processors.detectors.per_agent import CallDetector


@dataclass(frozen=True, kw_only=True)
class FaultyToolOptions(DetectorOptions):
    high_failures: int = 3
    """The failure count of one tool at which an unrecovered failure has high severity."""
    ignore_tools: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        require_at_least(self, high_failures=1)


class FaultyTool(CallDetector):
    Options = FaultyToolOptions
    options: FaultyToolOptions
    report_order = 20
    required_facts = frozendict({"tool_spans": (), "tool_results": ("errors that a tool returns",)})

    def detect(self, run: Run) -> Finding | None:
        if not run.errors:
            return None
        calls: list[Span] = []
        failure_counts: dict[str, int] = {}
        unrecovered: list[str] = []
        for error in run.errors:
            if (call := _find_tool_span(error)) and (
                name := call.subject or call.name
            ) not in self.options.ignore_tools:
                calls.append(call)
                failure_counts[name] = failure_counts.get(name, 0) + 1
                if not error.recovered:
                    unrecovered.append(name)
        if not calls:
            return None
        tool = max(unrecovered or failure_counts, key=failure_counts.__getitem__)
        severity: Severity = "medium" if unrecovered else "low"
        # In a live run, the next attempt may still succeed.
        if (
            unrecovered
            and not run.live
            and (run.verdict == "failed" or failure_counts[tool] >= self.options.high_failures)
        ):
            severity = "high"
        title = f"{tool} failed" + (f" {failure_counts[tool]} times" if failure_counts[tool] > 1 else "")
        if other_tool_count := len(failure_counts) - 1:
            title += f", as did {other_tool_count} other tool{'s' * (other_tool_count > 1)}"
        return Finding(
            title=title if unrecovered else f"{title}; the run made up for it",
            signals=["error"],
            severity=severity,
            spans=calls,
            tool=tool,
            evidence={"failures": len(calls), "unrecovered": len(unrecovered)},
        )


def _find_tool_span(error: Error) -> Span | None:
    for span in error.spans:
        if span.kind == "tool":
            return span
    return error.spans[0] if error.error_class == "tool_error" else None
