"""The `spantriage` command. A subcommand's module is imported only when it runs, to keep startup fast."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
lazy from importlib.metadata import entry_points, version

from collector.errors import UserError
from collector.support.lazy_imports import defer_library_imports
from collector.support.terminal import escape_unprintable

_EXIT_CODE_INTERRUPTED = 130
_EXIT_CODE_BROKEN_PIPE = 141
_PATHS_HELP = (
    "trace files (OTLP, Jaeger, Tempo or Python console exporter), gzipped or not; directories of them; "
    "or - for standard input"
)
_PLUGIN_COMMANDS = {
    "export": "write stored runs to a directory, with their transcripts and labels",
    "mcp": "serve the triage tools to a coding agent, over stdio",
}
"""Commands that plugins provide through the entry-point group `spantriage.commands`."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    is_gate = False
    try:
        if arguments and arguments[0] in _PLUGIN_COMMANDS:
            return int(entry_points(group="spantriage.commands")[arguments[0]].load()(arguments[1:]) or 0)
        options = _build_parser().parse_args(arguments)
        is_gate = getattr(options, "fail_on", None) is not None
        defer_library_imports()
        return int(import_module(f"collector.commands.{options.command}").main(options))
    except UserError as error:
        print("spantriage:", "\n".join(map(escape_unprintable, str(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _EXIT_CODE_INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # The remaining runs were not checked, so `--fail-on` must not pass.
        return _EXIT_CODE_BROKEN_PIPE if is_gate else 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spantriage", description="Tells which AI agent runs really failed.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    for subparser in (
        add_command("run", "run the sidecar"),
        add_command("demo", "run the sidecar, with traces from a sample agent"),
    ):
        subparser.add_argument(
            "--config", type=Path, metavar="FILE", help="default: every processor, the terminal and the console"
        )
        subparser.add_argument(
            "--forward", metavar="URL", help="your backend: http(s):// for OTLP/HTTP, grpc(s):// for gRPC"
        )
        subparser.add_argument("--webhook", metavar="URL", help="where to post findings; WEBHOOK_SECRET signs them")
        _add_forward_arguments(subparser)

    validate = add_command("validate", "check a config file without starting")
    validate.add_argument("--config", type=Path, metavar="FILE", required=True)

    analyze = add_command("analyze", "evaluate the runs in trace files")
    analyze.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS_HELP)
    analyze.add_argument(
        "--config", type=Path, metavar="FILE", help="take the processors' options and the evaluators from this file"
    )
    analyze.add_argument(
        "--format",
        choices=("text", "json", "otlp"),
        default="text",
        help="json: one run per line; otlp: the enriched spans",
    )
    analyze.add_argument(
        "--fail-on",
        choices=("low", "medium", "high", "critical"),
        metavar="SEVERITY",
        help="exit 1 on a finding this severe or worse: low, medium or high. "
        "A suspect or unrecovered run counts as medium, any other run with status failed as high. "
        "Exits 2 if the input has no run",
    )

    _add_evaluation_arguments(
        add_command("evaluate", "measure the detectors and evaluators against labelled runs"),
        add_command("train", "fit a model for trained_classifier to labelled runs"),
    )

    doctor = add_command("doctor", "report the facts that each service's spans omit, and how to add them")
    doctor.add_argument("paths", nargs="*", metavar="PATH", help=f"{_PATHS_HELP}. Default: query a running sidecar")
    doctor.add_argument("--config", type=Path, metavar="FILE", help="the sidecar's config, for its telemetry address")
    doctor.add_argument(
        "--endpoint", metavar="HOST:PORT", help="the sidecar's telemetry address (default localhost:13133)"
    )

    send = add_command("send", "replay trace files to an OTLP endpoint")
    send.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS_HELP)
    send.add_argument(
        "--endpoint",
        metavar="URL",
        default="http://localhost:4318",
        help="http(s):// or grpc(s):// (default %(default)s)",
    )
    send.add_argument(
        "--header", action="append", default=[], metavar="NAME=VALUE", help="such as a token; may be repeated"
    )

    for name, summary in _PLUGIN_COMMANDS.items():
        add_command(name, summary)
    return parser


def _add_evaluation_arguments(evaluate: argparse.ArgumentParser, train: argparse.ArgumentParser) -> None:
    for parser in (evaluate, train):
        parser.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS_HELP)
        parser.add_argument(
            "--labels",
            type=Path,
            metavar="FILE",
            required=True,
            help='one object a line: {"trace_id": "...", "label": "failed" or "succeeded"}',
        )
        parser.add_argument("--format", choices=("text", "json"), default="text")
    evaluate.add_argument(
        "--config", type=Path, metavar="FILE", help="take the processors' options and the evaluators from this file"
    )
    train.add_argument("--output", type=Path, metavar="MODEL", required=True, help="the model file to write")
    train.add_argument(
        "--max-false-alarm-rate",
        type=float,
        default=0.03,
        metavar="FRACTION",
        help="the fraction of succeeded runs that the model may flag in cross-validation (default %(default)s)",
    )


def _add_forward_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what --forward sends", "Applied after the analysis, which sees every span.")
    group.add_argument(
        "--sample-healthy", metavar="FRACTION", help="send this fraction of traces whose runs all succeeded, as in 0.1"
    )
    group.add_argument("--sample-other", metavar="FRACTION", help="send this fraction of traces with no run")
    group.add_argument(
        "--redact",
        choices=("mask", "remove"),
        help="mask credentials and personal data, or remove prompts, replies, arguments, results and error text",
    )
    group.add_argument("--redact-key", action="append", metavar="KEY", help="remove this attribute; may be repeated")
    group.add_argument(
        "--redact-pattern",
        action="append",
        metavar="REGEX",
        help="mask this too; may be repeated, and makes mask the default of --redact",
    )


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print("spantriage", version("spantriage"))
        parser.exit()
