"""Classifies failed spans by class and cause, and counts each exception once, at its origin."""

from msgspec import structs

from collector.processor import Processor
from collector.run import Error, Run
from processors.attempt_events import list_steps_with_attempt_events
from processors.error_classifier.options import ErrorClassifierOptions
from processors.error_classifier.propagation import trace_failure_paths


class ErrorClassifier(Processor):
    Options = ErrorClassifierOptions
    options: ErrorClassifierOptions
    sees_fragments = True

    def process(self, run: Run) -> None:
        if run.suspects:
            self._record_control_flow(run)
            self._classify_failures(run)
            self._classify_attempt_events(run)
        run.attributes["triage.run.error_count"] = len(run.errors)

    def _record_control_flow(self, run: Run) -> None:
        for span in run.suspects:
            if span.finish == "pause" or span.finish == "cancel":
                run.control.append((span, span.finish))
            elif span.caught and (control := self.options.get_control_flow(span.caught)):
                run.control.append((span, control))

    def _classify_attempt_events(self, run: Run) -> None:
        """Add one error for each step that succeeded after failed attempts. The step itself has not failed."""
        for span, attempts in list_steps_with_attempt_events(run):
            if span.failure:
                continue
            failure = attempts.last_failure
            diagnosis = self.options.diagnose_failure(span, failure, span.kind)
            if diagnosis.error_class != "none":
                attempt = structs.replace(span, failure=failure)
                run.errors.append(
                    Error([attempt], diagnosis.error_class, diagnosis.cause, diagnosis.code, failure.message)
                )

    def _classify_failures(self, run: Run) -> None:
        for path in trace_failure_paths(run, self.options.diagnose_failure):
            spans, diagnosis = path.spans, path.diagnosis
            error_class, cause, code = diagnosis.error_class, diagnosis.cause, diagnosis.code
            if control := diagnosis.control:
                run.control += [(span, control) for span in spans]
            if error_class == "none":
                continue
            error = Error(spans, error_class, cause, code, path.message, diagnosis.correctable)
            run.errors.append(error)
            for span in spans:
                run.failed[span.id] = error
                run.annotate(
                    span,
                    {
                        "triage.error.class": error_class,
                        "triage.error.cause": cause,
                        "triage.error.code": code,
                        "triage.error.origin": span is spans[0],
                    },
                )
