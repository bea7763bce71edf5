"""Mock OTLP and webhook servers on loopback. Each runs in its own threads, so sync and async tests can use it.

with GrpcBackend(max_bytes=4 << 20) as backend:
    backend.queue_replies(Reply(503, retry_after=2), Reply(400))
    ...                                   # export to backend.endpoint
    spans = backend.wait_for_spans(3)
"""

import asyncio
import json
import socket
import ssl
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import grpc
from aiohttp import web
from google.protobuf.any_pb2 import Any
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

lazy from collector.otlp.json_codec import decode_json_request

TIMEOUT_SECONDS = 20.0
REQUESTS = {
    "traces": trace_service_pb2.ExportTraceServiceRequest,
    "logs": logs_service_pb2.ExportLogsServiceRequest,
    "metrics": metrics_service_pb2.ExportMetricsServiceRequest,
}
SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    502: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


@dataclass(frozen=True)
class Reply:
    """One mock response. `GrpcBackend` maps an HTTP status through `GRPC_CODES`, and sends a gRPC code unchanged."""

    status: int | grpc.StatusCode = 200
    message: str = ""
    retry_after: float | str | None = None
    rejected: int = 0
    """With status 200, the rejected count of a partial success."""
    body: bytes | None = None
    """Overrides the body that the protocol defines."""
    headers: dict = field(default_factory=dict)
    stall: bool = False
    """Send no response until the server stops."""

    @property
    def is_success(self):
        return isinstance(self.status, int) and 200 <= self.status < 300 and not self.stall


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    """With lower-case names."""
    body: bytes
    """Decompressed."""
    signal: str | None = None
    time: float = field(default_factory=time.monotonic)

    def json(self):
        return json.loads(self.body)

    def decode_message(self):
        """Decode the OTLP request from JSON or protobuf."""
        if "json" in self.headers.get("content-type", ""):
            return REQUESTS[self.signal].FromString(decode_json_request(self.signal, self.body))
        return REQUESTS[self.signal].FromString(self.body)


class Recorder:
    """Records every request in `attempts`, and those that it accepted in `requests`.

    The first of these that applies selects the reply: `max_bytes`, the scripted replies, `always`, `rule(request)`.
    The default is success.
    """

    def __init__(self, *, max_bytes=None, rule=None, port=0):
        self.max_bytes = max_bytes
        self.rule = rule
        self.always = None
        self.port = port
        self.attempts = []
        self.requests = []
        self._scripted_replies = deque()
        self._request_received = threading.Condition()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start listening. After `stop`, the same port is reused."""
        raise NotImplementedError

    def stop(self):
        raise NotImplementedError

    def queue_replies(self, *replies):
        self._scripted_replies.extend(replies)

    def wait_for(self, condition, timeout=TIMEOUT_SECONDS):
        """Return `condition()` once it is true. It is checked after each request."""
        with self._request_received:
            result = self._request_received.wait_for(condition, timeout)
        assert result, (
            f"timed out after {timeout}s: {len(self.attempts)} requests received, {len(self.requests)} accepted"
        )
        return result

    def wait_for_attempts(self, count, timeout=TIMEOUT_SECONDS):
        self.wait_for(lambda: len(self.attempts) >= count, timeout)
        return list(self.attempts)

    def wait_for_requests(self, count, timeout=TIMEOUT_SECONDS):
        self.wait_for(lambda: len(self.requests) >= count, timeout)
        return list(self.requests)

    def _record_request(self, request):
        with self._request_received:
            if self.max_bytes is not None and len(request.body) > self.max_bytes:
                reply = Reply(413, f"message larger than max ({len(request.body)} vs. {self.max_bytes})")
            elif self._scripted_replies:
                reply = self._scripted_replies.popleft()
            else:
                reply = self.always or (self.rule and self.rule(request)) or Reply()
            self.attempts.append(request)
            if reply.is_success:
                self.requests.append(request)
            self._request_received.notify_all()
        return reply


class OtlpRecorder(Recorder):
    def __init__(self, **options):
        super().__init__(**options)
        self._parsed_messages = []

    def list_messages(self, signal="traces"):
        with self._request_received:
            self._parsed_messages += [
                (request.signal, request.decode_message()) for request in self.requests[len(self._parsed_messages) :]
            ]
            return [message for message_signal, message in self._parsed_messages if message_signal == signal]

    def list_spans(self):
        return [
            span
            for message in self.list_messages()
            for resource in message.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def wait_for_spans(self, count, timeout=TIMEOUT_SECONDS):
        self.wait_for(lambda: len(self.list_spans()) >= count, timeout)
        return self.list_spans()


def build_success_body(reply):
    """All three signals share one response wire format."""
    response = trace_service_pb2.ExportTraceServiceResponse()
    if reply.rejected or reply.message:
        response.partial_success.rejected_spans = reply.rejected
        response.partial_success.error_message = reply.message
    return response.SerializeToString()


class GrpcBackend(OtlpRecorder):
    def __init__(self, *, credentials: grpc.ServerCredentials | None = None, server_options=(), **options):
        super().__init__(**options)
        self._credentials = credentials
        self._server_options = {"grpc.max_receive_message_length": -1, "grpc.so_reuseport": 0, **dict(server_options)}
        self._server = None

    @property
    def endpoint(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"grpc{'s' if self._credentials else ''}://{self.endpoint}"

    def start(self):
        self._stopping = threading.Event()
        self._thread_pool = ThreadPoolExecutor(4)
        self._server = grpc.server(self._thread_pool, options=list(self._server_options.items()))
        for signal, service in SERVICES.items():
            export = grpc.unary_unary_rpc_method_handler(partial(self._handle_export, signal))
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
        if self._credentials:
            self.port = self._server.add_secure_port(self.endpoint, self._credentials)
        else:
            self.port = self._server.add_insecure_port(self.endpoint)
        self._server.start()

    def stop(self):
        """Waits for in-flight responses, so that stopping causes no duplicates."""
        if self._server:
            self._stopping.set()
            self._server.stop(1).wait()
            self._thread_pool.shutdown()
            self._server = None

    def _handle_export(self, signal, body, call):
        reply = self._record_request(
            Request(f"/{SERVICES[signal]}/Export", dict(call.invocation_metadata()), body, signal)
        )
        if reply.stall:
            self._stopping.wait()
            call.abort(grpc.StatusCode.UNAVAILABLE, "stopping")
        if reply.is_success:
            return build_success_body(reply) if reply.body is None else reply.body
        code = GRPC_CODES.get(reply.status, reply.status)
        if reply.retry_after is not None:
            info, detail = error_details_pb2.RetryInfo(), Any()
            info.retry_delay.FromNanoseconds(int(reply.retry_after * 1e9))
            detail.Pack(info)
            status = status_pb2.Status(code=code.value[0], message=reply.message, details=[detail])
            call.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return call.abort(code, reply.message)


class HttpRecorder(Recorder):
    def __init__(self, *, tls: ssl.SSLContext | None = None, **options):
        super().__init__(**options)
        self._tls = tls
        self._thread = None

    @property
    def url(self):
        return f"http{'s' if self._tls else ''}://127.0.0.1:{self.port}"

    endpoint = url

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve_until_stopped(listener)], daemon=True
        )
        self._thread.start()

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._loop.close()
            self._thread = None

    async def _serve_until_stopped(self, listener):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=self._tls).start()
        await self._stopping.wait()
        await runner.cleanup()

    async def _handle_request(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        signal = next((signal for signal in SERVICES if request.path.endswith(signal)), None)
        reply = self._record_request(Request(request.path_qs, headers, await request.read(), signal))
        if reply.stall:
            await self._stopping.wait()
            return web.Response(status=503)
        content_type, body = self._build_body(reply, request.content_type)
        headers = {"Content-Type": content_type, **reply.headers}
        if reply.retry_after is not None:
            headers["Retry-After"] = str(reply.retry_after)
        return web.Response(status=reply.status, headers=headers, body=body if reply.body is None else reply.body)

    def _build_body(self, reply, content_type):
        return "text/plain", reply.message.encode()


class HttpBackend(OtlpRecorder, HttpRecorder):
    def _build_body(self, reply, content_type):
        if content_type != "application/json":
            status = status_pb2.Status(message=reply.message)
            return content_type, build_success_body(reply) if reply.is_success else status.SerializeToString()
        if not reply.is_success:
            return content_type, json.dumps({"message": reply.message}).encode()
        response = {"partialSuccess": {"rejectedSpans": str(reply.rejected), "errorMessage": reply.message}}
        return content_type, json.dumps(response if reply.rejected or reply.message else {}).encode()


class WebhookSink(HttpRecorder):
    def list_bodies(self):
        return [request.json() for request in self.requests]

    def list_entries(self, entry_type):
        """Return the entries posted in the `json` format for `entry_type`, such as `findings` or `runs`."""
        return [
            entry for body in self.list_bodies() if body["type"] == entry_type for entry in body["data"][entry_type]
        ]

    def wait_for_findings(self, count, timeout=TIMEOUT_SECONDS):
        self.wait_for(lambda: len(self.list_entries("findings")) >= count, timeout)
        return self.list_entries("findings")

    def wait_for_runs(self, count, timeout=TIMEOUT_SECONDS):
        self.wait_for(lambda: len(self.list_entries("runs")) >= count, timeout)
        return self.list_entries("runs")
