"""The `webhook` exporter: passes the pipeline's findings and runs to a `Notifier`."""

from collector.exporter import Batch, Exporter, ExporterContext
from exporters.notifications import WebhookOptions
lazy from exporters.notifications import Notifier


class WebhookExporter(Exporter):
    Options = WebhookOptions
    signals = frozenset({"traces"})
    takes_payloads = False
    takes_events = True

    def __init__(self, options: WebhookOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self._notifier: Notifier | None = None

    async def start(self) -> None:
        self._notifier = Notifier(self.options, self.context)
        await self._notifier.start()

    async def export(self, batch: Batch) -> None:
        assert self._notifier, "export() called before start()"
        await self._notifier.notify(batch.events)

    async def drain(self) -> None:
        if self._notifier:
            await self._notifier.drain()

    async def shutdown(self) -> None:
        if self._notifier:
            await self._notifier.shutdown()
