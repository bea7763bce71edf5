from collector.config.model import Component
from collector.demo.terminal import skip_history
from collector.exporter import Batch
from tests.exporters.triage.traces import HOUR, build_failing_trace


async def test_backdated_runs_and_their_findings_are_not_exported():
    class RecordingExporter:
        async def export(self, batch):
            self.events = batch.events

    exporter = skip_history(Component("debug", RecordingExporter, None)).factory()
    backdated, recent = (build_failing_trace(age=age).build_events() for age in (24 * HOUR, 0))

    await exporter.export(Batch("traces", events=[*backdated, *recent]))

    assert exporter.events == recent
