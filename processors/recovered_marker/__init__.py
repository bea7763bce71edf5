"""Marks each error as recovered or unrecovered, and assigns the run's verdict."""

from dataclasses import dataclass

from collector.options import Duration
from collector.processor import Processor
from collector.run import Run
from processors.recovered_marker.recovery import RecoveryAnalyzer
from processors.verdict import update_verdict
from processors.verdict.infrastructure import find_background_span_ids, is_background_error


@dataclass(frozen=True, kw_only=True)
class RecoveredMarkerOptions:
    slow_threshold: Duration = Duration(1.5)


class RecoveredMarker(Processor):
    Options = RecoveredMarkerOptions
    options: RecoveredMarkerOptions
    needs = ("error_classifier", "retry_collapser")

    def __init__(self, options: RecoveredMarkerOptions) -> None:
        super().__init__(options)
        self._slow_threshold_ns = round(options.slow_threshold * 1e9)

    def process(self, run: Run) -> None:
        if run.errors:
            _mark_errors(run)
        update_verdict(run)
        interval = run.root or run
        run.attributes["triage.run.slow"] = run.slow = interval.end - interval.start >= self._slow_threshold_ns


def _mark_errors(run: Run) -> None:
    analyzer = RecoveryAnalyzer(run)
    background_ids = find_background_span_ids(run)
    for error in run.errors:
        is_recovered = analyzer.is_recovered(error)
        # In a live run, an unrecovered error stays unmarked because a later span may recover it.
        # A background error needs no recovery, so it is never marked as unrecovered.
        if is_recovered or not (run.live or (background_ids and is_background_error(error, background_ids))):
            error.recovered = is_recovered
            for span in error.spans:
                run.annotations.setdefault(span.id, {})["triage.recovered"] = is_recovered
