"""Applies per-agent detector options within a run that contains several agents."""

from collections.abc import Mapping

from msgspec import structs

from collector.model import Span
from collector.processor import Detector
from collector.records import SEVERITY_RANK
from collector.run import Finding, Run


class CallDetector(Detector):
    """A detector that evaluates calls and errors, so it can evaluate a sub-agent's with that agent's options."""


def detect_by_agent(
    run: Run, default_detector: Detector | None, agent_detectors: Mapping[str, Detector | None]
) -> Finding | None:
    """Partition `run` by detector instance and return the most severe finding.

    `agent_detectors` contains the agents that have overrides. A detector of None is disabled.
    """
    partitions: dict[Detector | None, Run] = {}

    def get_partition(span: Span) -> Run:
        detector = agent_detectors.get(run.agent_of(span), default_detector)
        if detector not in partitions:
            partitions[detector] = structs.replace(run, spans=[], model_calls=[], tool_calls=[], errors=[])
        return partitions[detector]

    for span in run.spans:
        get_partition(span).spans.append(span)
    for call in run.model_calls:
        get_partition(call).model_calls.append(call)
    for call in run.tool_calls:
        get_partition(call).tool_calls.append(call)
    for error in run.errors:
        get_partition(error.spans[0]).errors.append(error)
    findings = [
        finding for detector, partition in partitions.items() if detector and (finding := detector.detect(partition))
    ]
    return max(findings, key=lambda finding: SEVERITY_RANK[finding.severity], default=None)
