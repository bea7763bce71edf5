"""A sender, a backend and the collector under test (spantriage or Rotel), all on loopback."""

import gzip
import http.client
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import grpc
import psutil

from benchmarks.workloads import Request
from collector.otlp.json_codec import decode_json_request
from collector.otlp.views import SpansView
from tests.support.programs import find_peer_executable, is_listening
from tests.support.sidecar import Sidecar, find_free_port, wait_until

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_UNLIMITED_MESSAGE_SIZE = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
_TIMEOUT_SECONDS = 600
MIB = 1024 * 1024


def list_span_keys(payload: bytes) -> list[bytes]:
    return [span.trace_id + span.span_id for span in SpansView.FromString(payload).resources.scopes.spans]


class Backend:
    """Accepts gRPC and HTTP, and records each span's first arrival time."""

    def __init__(self) -> None:
        self.arrivals: dict[bytes, float] = {}
        self.duplicate_count = 0
        self.is_up = True
        self._lock = threading.Lock()
        self._grpc = grpc.server(ThreadPoolExecutor(2), options=_UNLIMITED_MESSAGE_SIZE)
        export = grpc.unary_unary_rpc_method_handler(self._handle_export)
        self._grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, {"Export": export})])
        self.endpoint = f"127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.backend = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self) -> Backend:
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def record_arrivals(self, payload: bytes) -> None:
        now, keys = time.perf_counter(), list_span_keys(payload)
        with self._lock:
            initial_count = len(self.arrivals)
            for key in keys:
                self.arrivals.setdefault(key, now)
            self.duplicate_count += len(keys) - (len(self.arrivals) - initial_count)

    def wait_for_keys(self, expected: set[bytes]) -> None:
        wait_until(lambda: len(self.arrivals) >= len(expected), _TIMEOUT_SECONDS)
        assert self.arrivals.keys() >= expected, f"{len(expected - self.arrivals.keys())} expected spans are missing"

    def _handle_export(self, payload: bytes, context: Any) -> bytes:
        if not self.is_up:
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        self.record_arrivals(payload)
        return b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.backend.record_arrivals(
            decode_json_request("traces", body) if "json" in self.headers["Content-Type"] else body
        )
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Program(NamedTuple):
    pid: int
    grpc_endpoint: str
    http_endpoint: str
    sidecar: Sidecar | None = None

    def _list_processes(self) -> list[psutil.Process]:
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        """User plus system, of the whole process tree."""
        return sum(sum(process.cpu_times()[:4]) for process in self._list_processes())

    def get_peak_mib(self) -> float:
        lines = (
            line
            for process in self._list_processes()
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024

    def get_memory_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._list_processes()) / MIB


@contextmanager
def run_spantriage_sidecar(exporters: dict[str, Any], **service: Any) -> Iterator[Program]:
    """All five processors, the journal and fsync. Some recordings have no root, so spans are held 3 s at most."""
    service = {"runs": {"grace": "1s", "max_hold": "3s"}, **service}
    with TemporaryDirectory() as directory, Sidecar(directory, exporters, service=service) as sidecar:
        yield Program(sidecar.process.pid, sidecar.grpc_endpoint, sidecar.http_endpoint, sidecar)


def build_grpc_exporters(backend: Backend, compression: str = "none") -> dict[str, Any]:
    return {"otlp_grpc": {"endpoint": backend.endpoint, "compression": compression, "tls": {"insecure": True}}}


@contextmanager
def run_rotel(backend: Backend, compression: str = "none") -> Iterator[Program]:
    """Version 0.0.1a15 sends gzip regardless of `compression`."""
    executable = find_peer_executable("rotel", "rotel-agent")
    ports = find_free_port(), find_free_port()
    grpc_endpoint, http_endpoint = (f"127.0.0.1:{port}" for port in ports)
    command = [
        *(executable, "start", "--disable-batching", "--otlp-grpc-max-recv-msg-size-mib", "64"),
        *("--otlp-grpc-endpoint", grpc_endpoint, "--otlp-http-endpoint", http_endpoint),
        *("--otlp-exporter-endpoint", f"http://{backend.endpoint}", "--otlp-exporter-protocol", "grpc"),
        *("--otlp-exporter-compression", compression),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(ports[0]))
            yield Program(process.pid, grpc_endpoint, http_endpoint)
        finally:
            process.kill()


@contextmanager
def open_grpc_sender(endpoint: str) -> Iterator[Callable[[bytes], None]]:
    """Like an SDK, the sender retries a request until it is acknowledged."""
    reconnect = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
    with grpc.insecure_channel(endpoint, _UNLIMITED_MESSAGE_SIZE + reconnect) as channel:
        export = channel.unary_unary(f"/{_SERVICE}/Export")

        def send(payload: bytes) -> None:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while True:
                try:
                    export(payload, timeout=60)
                    return
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)

        yield send


@contextmanager
def open_http_sender(endpoint: str, content_type: str = "application/x-protobuf") -> Iterator[Callable[[bytes], None]]:
    connection = http.client.HTTPConnection(endpoint)

    def send(body: bytes) -> None:
        connection.request("POST", "/v1/traces", body, {"Content-Type": content_type})
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            response.read()

    yield send
    connection.close()


class Measurement(NamedTuple):
    micros_per_span: float
    peak_mib: float
    spans_per_second: float


def measure_program(
    program: Program,
    backend: Backend,
    requests: list[Request],
    send: Callable[[Any], None],
    *,
    bodies: list[bytes] | None = None,
    wait_until_drained: Callable[[], object] = lambda: None,
    interval_seconds: float = 0,
) -> Measurement:
    """Send requests sequentially. CPU time is counted from the first request until the backend has every span."""
    expected = {key for request in requests for key in list_span_keys(request.payload)}
    initial_cpu_seconds, start_time = program.get_cpu_seconds(), time.perf_counter()
    for body in bodies or (request.payload for request in requests):
        send(body)
        if interval_seconds:
            time.sleep(interval_seconds)
    send_seconds = time.perf_counter() - start_time
    backend.wait_for_keys(expected)
    wait_until_drained()
    span_count = sum(request.span_count for request in requests)
    return Measurement(
        (program.get_cpu_seconds() - initial_cpu_seconds) / span_count * 1e6,
        program.get_peak_mib(),
        span_count / send_seconds,
    )


def measure_grpc(requests: list[Request]) -> Measurement:
    """Measure a new sidecar, gRPC in and out, uncompressed."""
    with (
        Backend() as backend,
        run_spantriage_sidecar(build_grpc_exporters(backend)) as program,
        open_grpc_sender(program.grpc_endpoint) as send,
    ):
        return measure_program(program, backend, requests, send)
