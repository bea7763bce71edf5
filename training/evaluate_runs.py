"""Prints the failed runs caught and the successful runs flagged by `spantriage analyze` on public benchmark runs."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from processors.answers import is_give_up
from training.benchmark_runs import read_benchmark_runs
from training.evaluate import format_rate, format_rates


def collect_signals(path: Path, config: Path | None) -> dict[str, set[str]]:
    """Return, by trace id, the signals of findings from medium up, and a verdict that reports an error."""
    command = [str(Path(sys.executable).with_name("spantriage")), "analyze", str(path), "--format", "json"]
    if config:
        command += ["--config", str(config)]
    signals: dict[str, set[str]] = defaultdict(set)
    for run in map(json.loads, subprocess.check_output(command).splitlines()):
        findings = [finding for finding in run["findings"] if finding["severity"] != "low"]
        # `growth` indicates only that a run is large.
        signals[run["trace_id"]] |= {*finding["signals"] for finding in findings} - {"growth"}
        signals[run["trace_id"]] |= {run["verdict"]} & {"failed", "unrecovered"}
    return signals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="each with runs.jsonl.gz and labels.json")
    parser.add_argument("--split", choices=("held_out", "training"), default="held_out")
    parser.add_argument("--config", type=Path, help="passed to `spantriage analyze`")
    arguments = parser.parse_args()
    for directory in arguments.directories:
        runs = [run for run in read_benchmark_runs(directory) if run.is_held_out == (arguments.split == "held_out")]
        signals = collect_signals(directory / "runs.jsonl.gz", arguments.config)
        print(f"{directory.name:24} {format_rates([(not run.succeeded, bool(signals[run.trace_id])) for run in runs])}")
        for signal in sorted({*signals[run.trace_id] for run in runs}):
            print(
                f"  {signal:22} {format_rates([(not run.succeeded, signal in signals[run.trace_id]) for run in runs])}"
            )
        turns = [*map(is_give_up, run.replies) for run in runs if run.succeeded]
        print(f"  single replies of successful runs read as gave_up: {format_rate(turns)}")


if __name__ == "__main__":
    main()
