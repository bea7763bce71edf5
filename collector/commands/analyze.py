"""`spantriage analyze`."""

import sys
from argparse import Namespace
from contextlib import closing
from itertools import chain

import msgspec

from collector.commands.offline import OfflineAnalyzer
from collector.commands.offline_evaluation import OfflineEvaluation
from collector.commands.report import TextReport
from collector.commands.stderr import configure_logging, print_notices, show_progress
from collector.config import Processing, load_processing
from collector.errors import UserError
from collector.otlp.files import read_requests
from collector.otlp.json_codec import encode_json_request
from collector.records import SEVERITY_RANK, RunRecord
from collector.run import Run
from collector.support import runtime


def main(arguments: Namespace) -> int:
    processing = load_processing(arguments.config)
    print_notices(processing.notices)
    configure_logging(with_timestamps=False)
    runtime.tune_allocator()
    runtime.tune_garbage_collection()
    # OTLP output has no field for an evaluator's finding, so there it can affect only the exit code.
    uses_records = arguments.format != "otlp" or arguments.fail_on is not None
    with closing(OfflineEvaluation(processing.evaluators if uses_records else ())) as evaluation:
        return _analyze_paths(arguments, processing, evaluation)


def _analyze_paths(arguments: Namespace, processing: Processing, evaluation: OfflineEvaluation) -> int:
    analyzer = OfflineAnalyzer(processing, release_spans=arguments.format == "otlp")
    with show_progress(arguments.paths, "Reading") as advance:
        results = analyzer.analyze_requests(evaluation.spool_requests(read_requests(arguments.paths, advance)))
        # The first result follows the last read, so the progress bar is removed before any output.
        first_results = [result] if (result := next(results, None)) else []

    report = TextReport(sys.stdout) if arguments.format == "text" else None
    write = sys.stdout.buffer.write
    max_severity_rank, run_count = -1, 0
    for result, records in evaluation.evaluate_results(chain(first_results, results)):
        for run, record in zip(result.runs, records, strict=True):
            run_count += 1
            max_severity_rank = max(max_severity_rank, _get_severity_rank(run, record))
            if report:
                report.add_run(run, record)
            elif arguments.format == "json":
                write(msgspec.json.encode(record, enc_hook=str) + b"\n")
        if result.released:
            write(encode_json_request("traces", result.encode_released_spans()) + b"\n")
    if report and (report.verdict_counts or not analyzer.input_errors.messages):
        report.print_summary()
    sys.stdout.flush()
    print_notices(evaluation.list_notices())
    analyzer.input_errors.raise_if_any()
    if arguments.fail_on is None:
        return 0
    if not run_count:
        raise UserError(f"--fail-on {arguments.fail_on} requires at least 1 run, but the input contains none")
    return int(max_severity_rank >= SEVERITY_RANK[arguments.fail_on])


def _get_severity_rank(run: Run, record: RunRecord) -> int:
    """A run can fail without a finding, such as on a model timeout, and `--fail-on` must count it."""
    ranks = [SEVERITY_RANK[finding.severity] for finding in record.findings]
    if record.status == "failed":
        declared_status = run.root.declared.status if run.root and run.root.declared else None
        is_medium = record.verdict in ("suspect", "unrecovered") and (declared_status or "").lower() != "failed"
        ranks.append(SEVERITY_RANK["medium" if is_medium else "high"])
    return max(ranks, default=-1)
