"""The impact of a missing fact, from the declarations of the installed detectors."""

import logging
from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple, cast

from collector.doctor.gaps import Gap
from collector.processor import Detector, Fact

log = logging.getLogger(__name__)

GAP_HEADINGS: dict[Gap, str] = {
    # In report order.
    "unrecognized_spans": "Unrecognised spans that look like model or tool calls",
    "overwritten_agent": "Agent spans overwritten with a model call's attributes",
    "remote_agent_spans": "No spans from a remote agent",
    "remote_tool_spans": "No spans from a tool server",
    "parent_spans": "Spans whose parent is missing",
    "model_spans": "No model spans",
    "tool_spans": "No tool spans",
    "tool_arguments": "No tool arguments",
    "tool_results": "No tool results",
    "model_output": "No model output",
    "finish_reasons": "No finish reasons",
    "tokens": "No token counts",
    "root": "No root span",
    "language": "An answer in an unsupported language",
}
_EFFECTS_ON_RECORDS: dict[Gap, str] = {
    "unrecognized_spans": "the verdict, the call counts and the detectors omit those calls",
    "overwritten_agent": "only the last model call's attributes remain, so calls and tokens may be missing",
    "remote_agent_spans": "the verdict covers only the calling side",
    "remote_tool_spans": "errors and retries inside the server go unseen",
    "parent_spans": "a failure in the missing span goes unseen, and its children may count for the wrong agent",
    "language": "silent_failure cannot check gave_up, unbacked_claim or empty_retrieval",
    "model_spans": "failed model calls and fallbacks go unseen",
    "tool_arguments": "any later success of a tool is taken to make up for its failure",
    "tokens": "the cost is unknown",
    "root": "the verdict is a late guess",
}


class GapImpact(NamedTuple):
    disabled_checks: list[str]
    """Detectors that cannot run at all, then those that lose only the checks in parentheses."""
    other_effects: list[str]


def get_gap_impact(gap: Gap) -> GapImpact:
    fact = cast("Fact", gap)  # Any other gap is in no detector's declarations.
    disabled, partly_disabled = [], []
    other_effects = [_EFFECTS_ON_RECORDS[fact]] if fact in _EFFECTS_ON_RECORDS else []
    for name, detector in sorted(_load_detectors().items(), key=lambda item: item[1].report_order):
        if checks := detector.required_facts.get(fact):
            partly_disabled.append(f"{name} ({', '.join(checks)})")
        elif fact in detector.required_facts:
            disabled.append(name)
        if effect := detector.degraded_without.get(fact):
            other_effects.append(f"{name} {effect}")
    return GapImpact(disabled + partly_disabled, other_effects)


@cache
def _load_detectors() -> dict[str, type[Detector]]:
    detectors = {}
    for entry_point in entry_points(group="spantriage.detectors"):
        try:
            detectors[entry_point.name] = entry_point.load()
        except Exception as error:
            log.warning("detector %s is omitted: cannot load %s: %r", entry_point.name, entry_point.value, error)
    return detectors
