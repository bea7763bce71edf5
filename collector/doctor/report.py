"""Formats one service's instrumentation statistics as text."""

from collections.abc import Iterator
from typing import get_args

from collector.doctor.impact import GAP_HEADINGS, get_gap_impact
from collector.doctor.instrumentation_stats import GapCount, ServiceStats
from collector.doctor.libraries import find_library, get_remediation
from collector.engine.coverage import SpanGap
from collector.support.terminal import escape_unprintable

_MAX_RARE_FRACTION = 0.05
_GAPS_WITHOUT_SETTING = {"root", "parent_spans", "language", *get_args(SpanGap.__value__)}
_NO_RUNS_LINES = (
    "No run was seen. Either none has ended yet, this service only serves tools to another,",
    "or no span is marked as an agent, a model call or a tool call: see docs/frameworks.md.",
)


def format_service_report(service: ServiceStats) -> Iterator[str]:
    yield f"{escape_unprintable(service.name)}: {_format_run_count(service.runs)}"
    for scope, convention in service.libraries.items():
        library = find_library(scope)
        description = (
            f"{library.convention}, from {library.title}"
            if library
            else escape_unprintable(convention or "none recognised")
        )
        yield f"  Dialect: {description} ({_format_scope(scope)})"
    if not service.runs and (unrecognized := service.unrecognized_library) is not None:
        yield f"  No run was seen. {GAP_HEADINGS['unrecognized_spans']} ({_format_scope(unrecognized)})"
        yield f"    Fix:   {get_remediation('unrecognized_spans', unrecognized)}"
    elif not service.runs:
        yield from (f"  {line}" for line in _NO_RUNS_LINES)
    elif not service.gaps:
        yield "  Nothing is missing: every detector can judge."
    order = list(GAP_HEADINGS)
    for gap_count in sorted(service.gaps, key=lambda gap_count: order.index(gap_count.gap)):
        yield ""
        yield from _format_gap(gap_count, service.runs)


def _format_gap(gap_count: GapCount, run_count: int) -> Iterator[str]:
    label, scope = GAP_HEADINGS[gap_count.gap], _format_scope(gap_count.library)
    heading = f"  {label} in {gap_count.runs} of {_format_run_count(run_count)} ({scope})"
    if gap_count.runs <= run_count * _MAX_RARE_FRACTION and gap_count.gap not in _GAPS_WITHOUT_SETTING:
        yield f"{heading}: too few for a setting to be the cause."
        return
    yield heading
    impact = get_gap_impact(gap_count.gap)
    lines = [line for line in (", ".join(impact.disabled_checks), "; ".join(impact.other_effects)) if line]
    yield from (f"    {prefix} {line}" for prefix, line in zip(("Blind:", "Also: "), lines, strict=False))
    yield f"    Fix:   {get_remediation(gap_count.gap, gap_count.library)}"


def _format_run_count(run_count: int) -> str:
    return f"{run_count} run{'s' * (run_count != 1)}"


def _format_scope(name: str) -> str:
    return escape_unprintable(name) or "unnamed scope"
