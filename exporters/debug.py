"""Prints one line for each closed, revised or withdrawn run, and for each finding in a run that is still open."""

import asyncio
import os
import queue
import sys
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from collector.exporter import Batch, Exporter, ExporterContext, ExporterOptions
from collector.records import Event, FindingChanged, RunClosed, RunRecord, RunWithdrawn
from collector.support.terminal import RED, STATUS_COLORS, apply_color, escape_unprintable, format_duration

MAX_QUEUED_BATCHES = 256
DRAIN_TIMEOUT_SECONDS = 1.0
MAX_NAME_CHARS = 60
MAX_TITLE_CHARS = 160


@dataclass(frozen=True, kw_only=True)
class DebugOptions(ExporterOptions):
    required: bool = False


class DebugExporter(Exporter):
    Options = DebugOptions
    options: DebugOptions
    takes_payloads = False
    takes_events = True

    def __init__(self, options: DebugOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self._writer: _BackgroundWriter | None = None

    async def start(self) -> None:
        with suppress(AttributeError, OSError, ValueError):  # `sys.stdout` is None, closed or has no descriptor.
            self._writer = _BackgroundWriter(sys.stdout.fileno(), sys.stdout.encoding)

    async def export(self, batch: Batch) -> None:
        if writer := self._writer:
            writer.enqueue_lines([line for event in batch.events if (line := format_event(event, writer.use_color))])

    async def shutdown(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await asyncio.to_thread(writer.close)


def format_event(event: Event, use_color: bool = False) -> str | None:
    """Return the line for `event`, or None if it is not printed."""
    match event:
        case RunClosed():
            return _format_run(event.run, use_color)
        case RunWithdrawn():
            label = _format_label("withdrawn", None, use_color)
            return f"{'':8} {label} run {event.run_id} was reported in error  trace {event.trace_id}"
        case FindingChanged(state="retracted"):
            label = _format_label("retracted", None, use_color)
        case FindingChanged(state="opened") if event.finding.live:
            label = _format_label("live", RED, use_color)
        case _:
            return None
    finding = event.finding
    summary = f"{finding.detector} ({finding.severity}): {escape_unprintable(finding.title, MAX_TITLE_CHARS)}"
    return _format_line(finding.time, label, finding.agent, summary, finding.trace_id)


def _format_run(run: RunRecord, use_color: bool) -> str:
    label = _format_label(f"{run.verdict or 'run'}{'?' * run.guess}", STATUS_COLORS.get(run.status), use_color)
    fields = [f"revision {run.revision}"] if run.revision > 1 else []
    if (run.status == "failed") != (run.verdict == "failed"):
        fields.append(f"status {run.status}")
    fields.append(format_duration(run.duration_ms))
    counts = (
        (run.model_calls, "model call", "model calls"),
        (run.tool_calls, "tool call", "tool calls"),
        (run.retry_count, "retry", "retries"),
    )
    fields += [f"{count} {singular if count == 1 else plural}" for count, singular, plural in counts if count]
    if run.errors:
        fields += [f"{count}× {name}" for name, count in Counter(error.error_class for error in run.errors).items()]
    if run.cost_usd:
        fields.append(f"${run.cost_usd:.4f}")
    fields += [f"{finding.detector} ({finding.severity})" for finding in run.findings]
    return _format_line(run.start, label, run.agent, escape_unprintable(", ".join(fields)), run.trace_id)


def _format_line(timestamp: str, label: str, agent: str, summary: str, trace_id: str) -> str:
    return f"{timestamp[11:19]} {label} {escape_unprintable(agent, MAX_NAME_CHARS)}  {summary}  trace {trace_id}"


def _format_label(text: str, color: int | None, use_color: bool) -> str:
    return apply_color(f"{text:12}", color if use_color else None)


class _BackgroundWriter:
    """Writes lines from a thread, and drops lines while `MAX_QUEUED_BATCHES` batches are queued.

    It bypasses `sys.stdout`: a blocked write would hold its lock, which makes the interpreter abort at exit.
    """

    def __init__(self, descriptor: int, encoding: str) -> None:
        self.use_color = os.isatty(descriptor) and not os.environ.get("NO_COLOR")
        self._descriptor = descriptor
        self._encoding = encoding
        self._skipped_count = 0
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_until_closed, name="debug", daemon=True)
        self._thread.start()

    def enqueue_lines(self, lines: list[str]) -> None:
        if self._queue.qsize() >= MAX_QUEUED_BATCHES:
            self._skipped_count += len(lines)
        elif lines:
            skipped_count, self._skipped_count = self._skipped_count, 0
            warning = [f"({skipped_count} lines skipped while the output was blocked)"] if skipped_count else []
            self._queue.put("\n".join([*warning, *lines, ""]))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(DRAIN_TIMEOUT_SECONDS)

    def _write_until_closed(self) -> None:
        while (text := self._queue.get()) is not None:
            with suppress(OSError), open(self._descriptor, "wb", closefd=False) as output:
                output.write(text.encode(self._encoding, "replace"))
