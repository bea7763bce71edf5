"""`spantriage train`."""

import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec
from typing import NamedTuple

from collector.commands.labelled_input import check_matched_labels, print_report
from collector.commands.offline import OfflineAnalyzer
from collector.commands.stderr import configure_logging, print_notices
from collector.commands.trace_spool import TraceSpool
from collector.config import load_processing
from collector.errors import UserError
from collector.evaluation.accuracy import compute_accuracy
from collector.evaluation.labels import TraceLabel, read_labels
from collector.evaluation.run_features import extract_run_features
from collector.otlp.files import read_requests
from collector.records import RunClosed
from collector.support.text_model import Features
lazy from collector.support.text_model import learner

MIN_TRACES_PER_LABEL = 20


class _LabelledRun(NamedTuple):
    trace_id: str
    features: Features
    group: str


def main(arguments: Namespace) -> int:
    max_rate = arguments.max_false_alarm_rate
    if not 0 <= max_rate < 1:
        raise UserError(f"--max-false-alarm-rate must be at least 0 and less than 1, got {max_rate:g}")
    if not find_spec("sklearn"):
        raise UserError("train requires scikit-learn; install spantriage with the extra train, as in spantriage[train]")
    # The matrices are sparse, so more BLAS threads only busy-wait. NumPy reads this when it is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    configure_logging(with_timestamps=False)
    labels = read_labels(arguments.labels)
    runs = _read_labelled_runs(arguments.paths, labels)
    is_failed_by_trace = {run.trace_id: labels[run.trace_id].is_failed for run in runs}
    check_matched_labels(labels, len(is_failed_by_trace))
    _check_label_counts(is_failed_by_trace, max_rate)

    samples = [learner.Sample(run.features, is_failed_by_trace[run.trace_id], run.group) for run in runs]
    try:
        result = learner.train_model(samples, max_rate)
    except learner.TooFewSamplesError as error:
        raise UserError(
            f"--labels: {error}; positive means failed, and a group is a label's group, or else a conversation"
        ) from None
    try:
        result.model.write_file(arguments.output)
    except OSError as error:
        raise UserError(f"--output: cannot write {arguments.output}: {error.strerror}") from None

    threshold = result.model.threshold
    flagged_ids = {run.trace_id for run, score in zip(runs, result.scores, strict=True) if score > threshold}
    accuracy = compute_accuracy(is_failed_by_trace, flagged_ids)
    fields = {"cross_validation": accuracy, "threshold": threshold}
    print_report(arguments.format, is_failed_by_trace, {"cross-validation": accuracy}, fields)
    return 0


def _read_labelled_runs(paths: Sequence[str], labels: Mapping[str, TraceLabel]) -> list[_LabelledRun]:
    analyzer = OfflineAnalyzer(load_processing(None))
    runs = []
    with closing(TraceSpool()) as spool:
        for result in analyzer.analyze_requests(spool.spool_requests(read_requests(paths))):
            for record in (event.run for event in result.events if isinstance(event, RunClosed)):
                label = labels.get(record.trace_id)
                if label and (transcript := spool.load_transcript(record.trace_id, record.run_id)):
                    group = label.group or record.conversation_id or record.trace_id
                    runs.append(_LabelledRun(record.trace_id, extract_run_features(transcript), group))
    analyzer.input_errors.raise_if_any()
    # The folds depend on the order of the samples, which must not depend on that of the input.
    return sorted(runs, key=lambda run: run.trace_id)


def _check_label_counts(is_failed_by_trace: Mapping[str, bool], max_false_alarm_rate: float) -> None:
    failed_count = sum(is_failed_by_trace.values())
    succeeded_count = len(is_failed_by_trace) - failed_count
    if min(failed_count, succeeded_count) < MIN_TRACES_PER_LABEL:
        raise UserError(
            f"--labels: too few labels; training requires at least {MIN_TRACES_PER_LABEL} failed and "
            f"{MIN_TRACES_PER_LABEL} succeeded traces, got {failed_count} and {succeeded_count}"
        )
    if 0 < max_false_alarm_rate * succeeded_count < 1:
        print_notices(
            [f"{succeeded_count} succeeded traces cannot confirm a false alarm rate of {max_false_alarm_rate:g}"]
        )
