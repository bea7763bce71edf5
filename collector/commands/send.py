"""`spantriage send`."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from collector.commands.input_errors import InputErrors
from collector.commands.stderr import configure_logging, show_progress
from collector.config import load_forwarder
from collector.delivery.retry_sender import RetrySender
from collector.errors import UserError
from collector.exporter import Batch, Exporter, ExporterContext
from collector.otlp.consumer import ExportResult
from collector.otlp.files import FileRequest, read_requests
from collector.otlp.validation import validate_request

_MAX_BATCH_BYTES = 1024 * 1024
_RETRY_TIMEOUT = "10s"


def main(arguments: Namespace) -> int:
    for number, header in enumerate(arguments.header, 1):
        if "=" not in header:
            # The value may be a secret, so the message gives its position.
            raise UserError(f'--header must be NAME=VALUE, but header {number} has no "="')
    headers = dict(header.split("=", 1) for header in arguments.header)
    options = {"headers": headers, "retry_on_failure": {"max_elapsed_time": _RETRY_TIMEOUT}}
    component = load_forwarder("--endpoint", arguments.endpoint, options)
    exporter = component.factory(component.options, ExporterContext("send", Path(), Path(), 0))
    configure_logging(with_timestamps=False)
    input_errors = InputErrors()
    with show_progress(arguments.paths, "Sending") as advance:
        batches = input_errors.process_requests(read_requests(arguments.paths, advance), _validate_as_batch)
        sent_count = asyncio.run(_send_batches(exporter, _merge_batches(batches)))
    print(f"sent {sent_count} items", file=sys.stderr)
    input_errors.raise_if_any()
    return 0


async def _send_batches(exporter: Exporter, batches: Iterable[Batch]) -> int:
    sender = RetrySender("send", exporter, None)
    stop_notice = ""
    await exporter.start()
    try:
        for batch in batches:
            sent_before = sender.sent_count
            await sender.deliver_batch(batch)
            if sender.dropped_count and sender.sent_count == sent_before:
                stop_notice = "; stopped at a batch of which no item was accepted, so any later input was not sent"
                break
    finally:
        await exporter.shutdown()
    if sender.dropped_count:
        counts = f"{sender.sent_count} items sent, {sender.dropped_count} dropped"
        raise UserError(f"export to --endpoint failed: {counts}{stop_notice}")
    return sender.sent_count


def _validate_as_batch(request: FileRequest) -> tuple[Batch, ExportResult]:
    payload, item_count, export_result = validate_request(request.signal, request.payload)
    return Batch(request.signal, payload, item_count), export_result


def _merge_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Merge consecutive batches of one signal, up to `_MAX_BATCH_BYTES`."""
    pending: list[Batch] = []
    pending_bytes = 0
    for batch in batches:
        if pending and (pending[0].signal != batch.signal or pending_bytes + len(batch.payload) > _MAX_BATCH_BYTES):
            yield _concatenate_batches(pending)
            pending, pending_bytes = [], 0
        pending.append(batch)
        pending_bytes += len(batch.payload)
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(parts: list[Batch]) -> Batch:
    return Batch(parts[0].signal, b"".join(part.payload for part in parts), sum(part.count for part in parts))
