"""`spantriage evaluate`."""

from argparse import Namespace
from contextlib import closing
from importlib.metadata import entry_points

from collector.commands.labelled_input import check_matched_labels, print_report
from collector.commands.offline import OfflineAnalyzer
from collector.commands.offline_evaluation import OfflineEvaluation
from collector.commands.stderr import configure_logging, print_notices
from collector.config import load_processing
from collector.evaluation.accuracy import compute_accuracy
from collector.evaluation.labels import read_labels
from collector.otlp.files import read_requests


def main(arguments: Namespace) -> int:
    labels = read_labels(arguments.labels)
    processing = load_processing(arguments.config)
    print_notices(processing.notices)
    configure_logging(with_timestamps=False)
    sources = [*sorted(entry_points(group="spantriage.detectors").names), *(item.id for item in processing.evaluators)]
    flagged_by_source: dict[str, set[str]] = {source: set() for source in sources}
    flagged_ids: set[str] = set()
    is_failed_by_trace: dict[str, bool] = {}

    analyzer = OfflineAnalyzer(processing)
    with closing(OfflineEvaluation(processing.evaluators)) as evaluation:
        results = analyzer.analyze_requests(evaluation.spool_requests(read_requests(arguments.paths)))
        for _, records in evaluation.evaluate_results(results, labels):
            for record in records:
                is_failed_by_trace[record.trace_id] = labels[record.trace_id].is_failed
                if record.status == "failed":
                    flagged_ids.add(record.trace_id)
                for finding in record.findings:
                    flagged_by_source.setdefault(finding.detector, set()).add(record.trace_id)
    analyzer.input_errors.raise_if_any()
    check_matched_labels(labels, len(is_failed_by_trace))
    print_notices(evaluation.list_notices())

    overall = compute_accuracy(is_failed_by_trace, flagged_ids)
    by_source = {source: compute_accuracy(is_failed_by_trace, ids) for source, ids in flagged_by_source.items()}
    outcomes = {evaluator.runner.name: dict(evaluator.runner.outcome_counts) for evaluator in evaluation.evaluators}
    fields = {"overall": overall, "by_source": by_source, "evaluator_runs": outcomes}
    print_report(arguments.format, is_failed_by_trace, {"overall": overall, **by_source}, fields)
    return 0
