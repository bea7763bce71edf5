"""One loopback server: the scripted model, the order service behind the tool, and an OTLP/HTTP receiver."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.json_format import MessageToDict
from model_apis import MODEL_APIS
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from scenarios import THROTTLED, scenario_state
from scrubbing import scrub_value

REQUESTS = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}

received_requests = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/orders/"):
            return self.send_body(404, b"{}")
        try:
            return self.send_body(200, scenario_state.get_next_result().encode(), "text/plain")
        except ConnectionError as error:
            return self.send_body(503, str(error).encode(), "text/plain")

    def do_POST(self):
        path, body = self.path.partition("?")[0], self.read_body()
        if path in REQUESTS:
            is_json = "json" in self.headers["Content-Type"]
            request = json.loads(body) if is_json else encode_json(REQUESTS[path].FromString(body))
            received_requests.append(scrub_value(request))
            return self.send_body(200, b"{}" if is_json else b"", self.headers["Content-Type"])
        for suffix, api in MODEL_APIS.items():
            if path.endswith(suffix):
                return self.send_reply(json.loads(body), *api)
        return self.send_body(200 if path == "/v1/metrics" else 404, b"{}")

    def read_body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def send_reply(self, request_body, build_response, rate_limit_error):
        if (reply := scenario_state.get_next_reply()) is THROTTLED:
            return self.send_body(429, json.dumps({"error": rate_limit_error}).encode())
        response = build_response(reply, request_body)
        if isinstance(response, dict):
            return self.send_body(200, json.dumps(response).encode())
        return self.send_body(200, "".join(map(encode_event, response)).encode(), "text/event-stream")

    def send_body(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if self.path.endswith("/chat/completions"):
            self.send_header("X-Should-Retry", "false")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def encode_event(event):
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name_line}data: {json.dumps(event)}\n\n"


def encode_json(request):
    """OTLP/JSON, which has ids in hex."""
    line = json.dumps(MessageToDict(request, use_integers_for_enums=True))
    line = re.sub(r'("(?:traceId|spanId|parentSpanId)": ")([^"]*)', lambda m: m[1] + base64.b64decode(m[2]).hex(), line)
    return json.loads(line)


def start_server():
    """Serve until the process exits, and return the URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
