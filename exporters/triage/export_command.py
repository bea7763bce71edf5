"""`spantriage export`: writes the stored runs that match the filters of `GET /runs` to a directory."""

import argparse
import asyncio
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import aiohttp
import msgspec

from collector.errors import UserError
from collector.exporter import SIGNALS, Signal
from collector.otlp.files import LABELS_FILE, TRANSCRIPTS_FILE
from collector.otlp.json_codec import decode_json_request
from collector.support.files import open_owner_only
from collector.transcripts import build_transcripts
from exporters.triage.api_address import create_parser, resolve_api
from exporters.triage.api_client import ApiClient, ResourceNotFoundError
from exporters.triage.store.run_search import RunQuery

TRACES_FILE = "traces.jsonl"
_PAGE_SIZE = 200
_encode_lines = msgspec.json.Encoder().encode_lines
_FILTER_NAMES = [
    field.encode_name for field in msgspec.structs.fields(RunQuery) if field.name not in ("limit", "cursor")
]


def main(argv: list[str]) -> int:
    arguments = _build_parser().parse_args(argv)
    api = ApiClient(*resolve_api(arguments.config, arguments.endpoint))
    filters = {name: getattr(arguments, name) for name in _FILTER_NAMES}
    try:
        with ExitStack() as cleanup:
            with ExitStack() as open_files:
                arguments.output.mkdir(parents=True, exist_ok=True)
                files: dict[str, BinaryIO] = {}
                for name in (TRACES_FILE, TRANSCRIPTS_FILE, LABELS_FILE):
                    path = arguments.output / name
                    files[name] = open_files.enter_context(open(path, "xb", opener=open_owner_only))
                    cleanup.callback(path.unlink)
                summary = asyncio.run(_export_runs(api, filters, files))
            cleanup.pop_all()
    except OSError as error:
        raise UserError(f"--output: cannot create {error.filename or arguments.output}: {error.strerror}") from None
    print(f"Exported {summary} to {arguments.output}", file=sys.stderr)
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser("export", "Write the runs of a running sidecar as OTLP/JSON, transcripts and labels.")
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", required=True, help="existing files are not replaced"
    )
    filters = parser.add_argument_group("filters", "As in GET /runs. --range is 1h, 24h, 7d (default), 30d or 90d.")
    for name in _FILTER_NAMES:
        filters.add_argument(f"--{name.replace('_', '-')}", metavar="VALUE")
    return parser


async def _export_runs(api: ApiClient, filters: Mapping[str, str | None], files: Mapping[str, BinaryIO]) -> str:
    expired_count = run_count = label_count = 0
    async with aiohttp.ClientSession() as session:
        api = replace(api, session=session)
        run_ids_by_trace, labels = await _list_runs(api, filters)
        for trace_id, run_ids in run_ids_by_trace.items():
            if not (requests := await _fetch_requests(api, trace_id)):
                expired_count += len(run_ids)
                continue
            run_count += len(run_ids)
            files[TRACES_FILE].writelines(request + b"\n" for request in requests.values())
            # Building transcripts here saves the server a second read of the trace's blocks.
            payloads = {signal: [decode_json_request(signal, request)] for signal, request in requests.items()}
            transcripts = build_transcripts(payloads["traces"], payloads.get("logs", ()))
            files[TRANSCRIPTS_FILE].write(_encode_lines(item for item in transcripts if item.run_id in run_ids))
            if trace_id in labels:
                label_count += 1
                files[LABELS_FILE].write(_encode_lines([{"trace_id": trace_id, "label": labels[trace_id]}]))
    omitted = f" ({expired_count} more runs have no retained spans)" if expired_count else ""
    return f"{run_count} runs and {label_count} labels{omitted}"


async def _list_runs(api: ApiClient, filters: Mapping[str, str | None]) -> tuple[dict[str, set[str]], dict[str, str]]:
    """Return the run ids and the label of each trace."""
    run_ids: dict[str, set[str]] = {}
    labels: dict[str, str] = {}
    cursor = None
    while True:
        page = await api.get("runs", **filters, limit=_PAGE_SIZE, cursor=cursor)
        for run in page["items"]:
            run_ids.setdefault(run["trace_id"], set()).add(run["run_id"])
            if run["label"]:
                labels[run["trace_id"]] = run["label"]
        if not (cursor := page["next"]):
            return run_ids, labels


async def _fetch_requests(api: ApiClient, trace_id: str) -> dict[Signal, bytes]:
    """Return the trace's OTLP/JSON requests, or none if its spans have expired, possibly since it was listed."""
    try:
        response = await api.get(f"runs/{trace_id}/otlp")
    except ResourceNotFoundError:
        return {}
    signals = filter(response.get, SIGNALS) if response["traces"] else ()
    return {signal: msgspec.json.encode(response[signal]) for signal in signals}
