"""Applies every installed detector to a run, with the options configured for that run's agents."""

from collections.abc import Callable
from functools import partial

from collector.model import Span
from collector.processor import Detector, DetectorOptions, Processor
from collector.records import SEVERITY_RANK
from collector.run import Finding, Run
from processors.detectors.ignored_tools import remove_ignored_tools
from processors.detectors.options import DetectorsOptions, parse_detectors_options
from processors.detectors.per_agent import CallDetector, detect_by_agent
from processors.detectors.registry import load_detector_classes
from processors.verdict import is_verdict_final, update_verdict

type DetectFunction = Callable[[Run], Finding | None]


class Detectors(Processor):
    options: DetectorsOptions
    needs = ("error_classifier", "retry_collapser", "recovered_marker")

    @classmethod
    def parse_options(cls, raw: object) -> DetectorsOptions:
        return parse_detectors_options(raw)

    @classmethod
    def also_needs(cls, options: DetectorsOptions) -> tuple[str, ...]:
        all_options = [*section.values() for section in (options.defaults, *options.agents.values())]
        return tuple(dict.fromkeys(*detector.needs for detector in all_options if detector.enabled))

    def __init__(self, options: DetectorsOptions) -> None:
        super().__init__(options)
        self._ignores_tools = any(shared.ignore_tools for shared in (options.shared, *options.agent_shared.values()))
        self._detector_classes = load_detector_classes()
        self._default_detectors = {
            name: self._create_detector(name, section) for name, section in options.defaults.items()
        }
        self._agent_detectors = {
            name: {
                agent: self._create_detector(name, overrides[name])
                for agent, overrides in options.agents.items()
                if name in overrides
            }
            for name in self._detector_classes
        }
        self._default_functions = self._list_detect_functions(None, set())

    def process(self, run: Run) -> None:
        functions = self._default_functions
        if self.options.agents:
            functions = self._list_detect_functions(run.agent, {run.agent_of(span) for span in run.spans})
        filtered_run = remove_ignored_tools(run, partial(self._is_tool_ignored, run)) if self._ignores_tools else run
        for name, detect in functions:
            try:
                finding = detect(filtered_run)
                if not finding or (self._ignores_tools and self._is_finding_ignored(run, finding)):
                    continue
                # Removing calls must not cause a finding, such as a claim that only an ignored call supports.
                if filtered_run is run or detect(run):
                    self._add_finding(run, finding, name)
            except Exception as error:
                run.faults.append((name, error))
        if run.findings:
            _annotate_findings(run)
            if not is_verdict_final(run):
                update_verdict(run)

    def _create_detector(self, name: str, options: DetectorOptions) -> Detector | None:
        return self._detector_classes[name](options) if options.enabled else None

    def _list_detect_functions(self, run_agent: str | None, agents: set[str]) -> list[tuple[str, DetectFunction]]:
        """Return the enabled detectors by name, for a run of `run_agent` whose spans belong to `agents`."""
        functions: list[tuple[str, DetectFunction]] = []
        for name, detector_class in self._detector_classes.items():
            overrides = self._agent_detectors[name]
            detector = self._default_detectors[name]
            if run_agent in overrides:
                detector = overrides[run_agent]
            if not agents.isdisjoint(overrides) and agents != {run_agent} and issubclass(detector_class, CallDetector):
                functions.append((name, partial(detect_by_agent, default_detector=detector, agent_detectors=overrides)))
            elif detector:
                functions.append((name, detector.detect))
        return functions

    def _add_finding(self, run: Run, finding: Finding, name: str) -> None:
        detector_class = self._detector_classes[name]
        finding.detector = name
        if not detector_class.counted:
            finding.counted = False
        if detector_class.marks_suspect:
            finding.marks_suspect = True
        run.findings.append(finding)

    def _is_finding_ignored(self, run: Run, finding: Finding) -> bool:
        return self._is_tool_ignored(run, next(iter(finding.spans), run.first), finding.tool)

    def _is_tool_ignored(self, run: Run, span: Span, tool: str | None) -> bool:
        return tool in self.options.agent_shared.get(run.agent_of(span), self.options.shared).ignore_tools


def _annotate_findings(run: Run) -> None:
    severity = run.findings[0].severity
    for finding in run.findings:
        if SEVERITY_RANK[finding.severity] > SEVERITY_RANK[severity]:
            severity = finding.severity
    run.attributes["triage.run.findings"] = tuple([finding.detector for finding in run.findings])
    run.attributes["triage.run.severity"] = severity
