"""Detects a run for which the application's own evaluator reported a failing label."""

from dataclasses import dataclass

from collector.processor import Detector, DetectorOptions
from collector.run import Finding, Run

_MAX_NAMES_IN_TITLE = 3


@dataclass(frozen=True, kw_only=True)
class FailedEvaluationOptions(DetectorOptions):
    ignore_evaluations: frozenset[str] = frozenset()
    """Values of `gen_ai.evaluation.name` whose results are skipped."""


class FailedEvaluation(Detector):
    Options = FailedEvaluationOptions
    options: FailedEvaluationOptions
    report_order = 45
    marks_suspect = True

    def detect(self, run: Run) -> Finding | None:
        # A merged call can have results that its span in `run.spans` lacks.
        spans = [span for span in run.spans + run.model_calls + run.tool_calls if span.failed_evaluations]
        if not spans:
            return None
        ignored_names = self.options.ignore_evaluations
        spans = [span for span in spans if not ignored_names.issuperset(span.failed_evaluations)]
        if not spans:
            return None
        names = sorted({*span.failed_evaluations for span in spans} - ignored_names)
        title = f"Failed evaluation{'s' * (len(names) > 1)}: {', '.join(names[:_MAX_NAMES_IN_TITLE])}"
        if (omitted_count := len(names) - _MAX_NAMES_IN_TITLE) > 0:
            title += f" and {omitted_count} more"
        return Finding(
            title=title,
            signals=["result"],
            severity="medium",
            spans=sorted({span.id: span for span in spans}.values(), key=lambda span: span.start),
            evidence={"failed_evaluations": len(names)},
        )
