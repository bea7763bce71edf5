import asyncio
import os
import re
import sys
import threading

import pytest

from collector.exporter import Batch
from collector.records import RunWithdrawn
from exporters.debug import MAX_QUEUED_BATCHES, DebugExporter, format_event
from tests.support.exporting import TRACE_ID, build_finding_event, build_run_closed, start_exporter

LINE_CASES = {
    "closed run": (
        build_run_closed(),
        "10:00:00 failed       support  5.1 s, 2 model calls, 1 tool call, 1× tool_error  trace",
    ),
    "suspect run": (build_run_closed("suspect"), " suspect      support  status failed, 5.1 s"),
    "declared failure": (build_run_closed("ok"), " ok           support  status failed, "),
    "declared success": (build_run_closed(status="success"), " failed       support  status success, "),
    "revised run": (build_run_closed("recovered", status="warning", revision=2), " support  revision 2, 5.1 s"),
    "withdrawn run": (RunWithdrawn(TRACE_ID, "00f067aa0ba902b7"), " withdrawn    run 00f067aa0ba902b7 "),
    "provisional verdict": (build_run_closed("recovered", guess=True), " recovered? "),
    "run with findings": (build_run_closed(findings=[build_finding_event().finding]), ", stuck_loop (high) "),
    "control characters in the agent name": (build_run_closed(agent="a\x1b[2J\nb"), r" a\x1b[2J\nb "),
    "live finding": (
        build_finding_event(live=True),
        "live         support  stuck_loop (high): search_orders called 6 times",
    ),
    "retracted finding": (build_finding_event(state="retracted"), " retracted "),
}


@pytest.mark.parametrize(("event", "expected_text"), LINE_CASES.values(), ids=LINE_CASES.keys())
async def test_event_is_printed_as_one_line(tmp_path, capfd, event, expected_text):
    async with start_exporter(DebugExporter, tmp_path) as exporter:
        await exporter.export(Batch("traces", events=[event]))

    [line] = capfd.readouterr().out.splitlines()
    assert expected_text in line
    assert line.endswith(TRACE_ID)


@pytest.mark.parametrize(
    "event", [build_finding_event(), build_finding_event(live=True, state="updated")], ids=["run closed", "updated"]
)
def test_closed_or_updated_finding_is_not_printed(event):
    assert format_event(event) is None


async def test_blocked_stdout_drops_lines_and_reports_the_count(tmp_path, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor) as pipe, open(write_descriptor, "w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        async with start_exporter(DebugExporter, tmp_path) as exporter:
            for _ in range(2 * MAX_QUEUED_BATCHES):
                await exporter.export(Batch("traces", events=[build_run_closed()] * 20))
            warning_task = asyncio.create_task(asyncio.to_thread(next, (line for line in pipe if "skipped" in line)))
            while not warning_task.done():
                await exporter.export(Batch("traces", events=[build_run_closed()]))
                await asyncio.wait([warning_task], timeout=0.01)
            pipe.close()

    assert re.fullmatch(r"\(\d+ lines skipped while the output was blocked\)\n", warning_task.result())


async def test_closed_stdout_raises_no_exception(tmp_path, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    thread_exceptions = []
    monkeypatch.setattr(threading, "excepthook", thread_exceptions.append)
    with open(write_descriptor, "w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        async with start_exporter(DebugExporter, tmp_path) as exporter:
            await exporter.export(Batch("traces", events=[build_run_closed()]))

    assert thread_exceptions == []
