"""The `otlp` receiver."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from collector.config.receiver import OtlpReceiverOptions
from collector.otlp.consumer import Consumer
from collector.receivers.in_flight_limiter import InFlightLimiter
from collector.receivers.metrics import ReceiverMetrics
from collector.support.endpoint import Endpoint

# Lazy, because each server stack is slow and large to import, and either protocol can be disabled.
lazy from collector.receivers.grpc import GrpcListener
lazy from collector.receivers.http import HttpListener

_SHUTDOWN_GRACE_SECONDS = 3.0
"""For requests in flight. A request normally takes milliseconds, so only a stalled client reaches this timeout."""


class _Listener(Protocol):
    async def start(self) -> Endpoint: ...

    def prepare_reload(self, options: Any) -> Callable[[], Awaitable[None]]: ...

    async def shutdown(self, grace: float) -> None: ...


class OtlpReceiver:
    def __init__(
        self, options: OtlpReceiverOptions, consumer: Consumer, metrics: ReceiverMetrics, limiter: InFlightLimiter
    ) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        """The bound address of `grpc` and `http` after `start`, with the assigned port if the configured one is 0."""
        self._listeners: dict[str, _Listener] = {}
        if options.protocols.grpc:
            self._listeners["grpc"] = GrpcListener(options.protocols.grpc, consumer, limiter, metrics)
        if options.protocols.http:
            self._listeners["http"] = HttpListener(options.protocols.http, consumer, limiter, metrics)

    async def start(self) -> None:
        """Raise `UserError`, with every listener closed, if a port or a certificate cannot be used."""
        try:
            for protocol, listener in self._listeners.items():
                self.endpoints[protocol] = await listener.start()
        except BaseException:
            await self.shutdown()
            raise

    def prepare_reload(self, options: OtlpReceiverOptions) -> list[Callable[[], Awaitable[None]]]:
        """Read the TLS files, or raise `UserError`. Nothing changes until the returned functions are called."""
        listeners = options.protocols.get_listeners()
        return [listener.prepare_reload(listeners[protocol]) for protocol, listener in self._listeners.items()]

    async def shutdown(self, grace: float = _SHUTDOWN_GRACE_SECONDS) -> None:
        """Stop listening and complete the requests in flight. Idempotent, and safe before `start`."""
        await asyncio.gather(*(listener.shutdown(grace) for listener in self._listeners.values()))
