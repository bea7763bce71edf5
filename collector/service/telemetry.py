"""Serves `/healthz`, `/readyz`, `/metrics`, and `/doctor` for the command of that name."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
from aiohttp import hdrs, web
from prometheus_client import CollectorRegistry, disable_created_metrics
lazy from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from collector.doctor.instrumentation_stats import ServiceStats
from collector.support.endpoint import Endpoint
from collector.support.sockets import bind_sockets

log = logging.getLogger(__name__)


class TelemetryServer:
    def __init__(self, registry: CollectorRegistry, list_service_stats: Callable[[], list[ServiceStats]]) -> None:
        self.is_ready = False
        """Whether the receivers listen. Backends and backlog are ignored: an unready sidecar makes its pod unready."""
        self._registry = registry
        self._list_service_stats = list_service_stats

    @asynccontextmanager
    async def serve_endpoint(self, endpoint: Endpoint) -> AsyncIterator[None]:
        sockets = bind_sockets(endpoint, "service.telemetry.endpoint")
        runner = web.ServerRunner(web.Server(self._handle_request, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        try:
            for listener in sockets:
                await web.SockSite(runner, listener).start()
            log.info("health and metrics are at %s", replace(endpoint, port=sockets[0].getsockname()[1]))
            yield
        finally:
            await runner.cleanup()

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, (hdrs.METH_GET, hdrs.METH_HEAD))
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz" if self.is_ready:
                return web.Response(text="ready\n")
            case "/readyz":
                return web.Response(status=503, text="starting or stopping\n")
            case "/metrics":
                headers = {hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=generate_latest(self._registry), headers=headers)
            case "/doctor":
                return web.json_response(body=msgspec.json.encode(self._list_service_stats()))
        raise web.HTTPNotFound
