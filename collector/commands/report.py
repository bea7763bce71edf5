"""The text report: a table of all runs, then a span tree for each run with errors or findings."""

import io
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import TextIO

from collector.model import Span
from collector.records import RunRecord
from collector.run import Run
from collector.support.terminal import (
    DIM,
    GREEN,
    RED,
    STATUS_COLORS,
    YELLOW,
    apply_color,
    escape_unprintable,
    format_duration,
)

_HEADER = f"{'VERDICT':12} {'STATUS':7} {'AGENT':20} {'TIME':>8} MODEL  TOOL  ERR RETRY  {'TRACE':16}  FINDINGS"
_MAX_FULL_TREE_SPANS = 40
"""A larger tree shows only the paths to its errors, retries and findings."""
_MAX_PROBLEMS = 60
_MAX_DEPTH = 24


class TextReport:
    def __init__(self, output: TextIO) -> None:
        self.verdict_counts: Counter[str] = Counter()
        self._failed_count = 0
        self._unsupported_language_count = 0
        if isinstance(output, io.TextIOWrapper):
            output.reconfigure(errors="replace")
        self._output = output
        self._use_color = not os.environ.get("NO_COLOR") and (output.isatty() or bool(os.environ.get("FORCE_COLOR")))
        self._trees = SpooledTemporaryFile(1 << 20, "w+", encoding="utf-8")  # noqa: SIM115

    def add_run(self, run: Run, record: RunRecord) -> None:
        if not self.verdict_counts:
            print(self._apply_color(_HEADER, DIM), file=self._output)
        verdict = f"{record.verdict or 'run'}{'?' * record.guess}"
        self.verdict_counts[verdict] += 1
        self._failed_count += record.status == "failed"
        self._unsupported_language_count += "language" in record.blind
        color = STATUS_COLORS.get(record.status)
        findings = ", ".join(f"{finding.detector} ({finding.severity})" for finding in record.findings)
        counts = f"{record.model_calls:5} {record.tool_calls:5} {len(record.errors):4} {record.retry_count:5}"
        outcome = self._apply_color(f"{verdict:12} {record.status or '':7}", color)
        row = (
            f"{outcome} {escape_unprintable(record.agent, 20):20}"
            f" {self._format_duration(record.duration_ms, 8)} {counts}  {record.trace_id[:16]}"
            f"  {escape_unprintable(findings)}"
        )
        print(row.rstrip(), file=self._output)
        if record.errors or record.findings or record.status == "failed":
            reason = f": {escape_unprintable(record.failure_reason, 120)}" if record.failure_reason else ""
            lines = [
                f"\n{self._apply_color(verdict, color)}{reason}  {self._apply_color(f'trace {record.trace_id}', DIM)}"
            ]
            for finding in record.findings:
                label = self._apply_color(
                    f"! {finding.detector} ({finding.severity})", RED if finding.severity == "high" else YELLOW
                )
                lines.append(f"{label}: {escape_unprintable(finding.title)}")
            self._trees.write("\n".join([*lines, *self._format_tree(run), ""]))

    def print_summary(self) -> None:
        with self._trees as trees:
            trees.seek(0)
            shutil.copyfileobj(trees, self._output)
        run_count = self.verdict_counts.total()
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in self.verdict_counts.most_common())
        failed_summary = f" ({self._failed_count} with status failed)" if self._failed_count else ""
        print(
            f"\n{run_count} run{'s' * (run_count > 1)}: {verdicts}{failed_summary}"
            if run_count
            else "No runs: no span is an agent, a model call, a tool call or a failure.",
            file=self._output,
        )
        if count := self._unsupported_language_count:
            print(f"Answers not checked because their language is unsupported: {count}", file=self._output)

    def _format_tree(self, run: Run) -> Iterator[str]:
        displayed_spans = _select_displayed_spans(run)
        displayed_ids = {span.id for span in displayed_spans}
        children: dict[bytes | None, list[Span]] = {}
        for span in displayed_spans:
            children.setdefault(span.parent_id if span.parent_id in displayed_ids else None, []).append(span)
        stack = [(span, "", "") for span in reversed(children[None])]
        while stack:
            span, prefix, indent = stack.pop()
            yield prefix + self._format_span(run, span)
            child_spans = children.get(span.id, [])
            for child in reversed(child_spans):
                branch, continuation = ("└─ ", "   ") if child is child_spans[-1] else ("├─ ", "│  ")
                stack.append((child, indent + branch, (indent + continuation)[: 3 * _MAX_DEPTH]))
        if omitted_count := len(run.spans) - len(displayed_spans):
            yield self._apply_color(f"… and {omitted_count} more spans", DIM)

    def _format_span(self, run: Run, span: Span) -> str:
        parts = [escape_unprintable(span.name, 60), self._format_duration((span.end - span.start) / 1e6)]
        if span.kind == "tool" and span.subject and span.subject not in span.name:
            parts[0] += f" {escape_unprintable(span.subject, 40)}"
        annotations = run.annotations.get(span.id, {})
        if attempt := annotations.get("triage.retry.attempt"):
            parts.append(f"attempt {attempt}/{annotations.get('triage.retry.attempts', '?')}")
        if failed_model := annotations.get("triage.fallback.from"):
            parts.append(f"fallback from {escape_unprintable(str(failed_model), 40)}")
        if error := run.failed.get(span.id):
            message = (
                f": {escape_unprintable(error.message.strip().partition(chr(10))[0], 80)}" if error.message else ""
            )
            text = f"✗ {error.error_class}{message}" if error.spans[0].id == span.id else "✗ passed on"
            parts.append(self._apply_color(text, YELLOW if error.recovered else RED))
        return "  ".join(parts)

    def _format_duration(self, milliseconds: float, width: int = 0) -> str:
        return self._apply_color(
            format_duration(milliseconds).rjust(width),
            GREEN if milliseconds < 900 else YELLOW if milliseconds < 1500 else RED,
        )

    def _apply_color(self, text: str, color: int | None) -> str:
        return apply_color(text, color) if self._use_color else text


def _select_displayed_spans(run: Run) -> list[Span]:
    if len(run.spans) <= _MAX_FULL_TREE_SPANS:
        return run.spans
    problem_spans = [error.spans[0] for error in run.errors] + [chain.attempts[-1] for chain in run.chains]
    problem_spans = problem_spans[:_MAX_PROBLEMS] + [span for finding in run.findings for span in finding.spans[:10]]
    selected_ids = {run.first.id}
    for span in problem_spans:
        for path_span in (span, *islice(run.ancestors(span), _MAX_DEPTH)):
            selected_ids.add(path_span.id)
    return [span for span in run.spans if span.id in selected_ids]
