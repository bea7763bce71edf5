"""A loopback Chat Completions endpoint, and runs for it to judge."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from collector.otlp.json_codec import encode_json_request
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.sample_runs import shift_to_present

FAULT_MARKER = "amount-too-large"
"""The endpoint finds fault with the first step that contains it."""
REASON = "The refund exceeds the price of the order."


class JudgeRequest(NamedTuple):
    path: str
    headers: dict
    body: dict

    @property
    def steps(self):
        return json.loads(self.body["messages"][1]["content"])["steps"]


def encode_completion(content, finish_reason="stop"):
    content = json.dumps(content) if isinstance(content, dict) else content
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return json.dumps({"choices": [choice], "usage": {"prompt_tokens": 300, "completion_tokens": 20}}).encode()


def judge_by_marker(request):
    span_id = next((step["span_id"] for step in request.steps if FAULT_MARKER in json.dumps(step)), None)
    verdict = {"reason": REASON, "verdict": "failed" if span_id else "succeeded", "span_id": span_id}
    return 200, {}, encode_completion(verdict)


class JudgeEndpoint(ThreadingHTTPServer):
    """`respond` maps a request to (status, headers, body), or to None to close the connection."""

    def __init__(self, respond=judge_by_marker):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.requests = []
        self.is_closing = threading.Event()
        self.options = {"endpoint": f"http://127.0.0.1:{self.server_port}/v1", "model": "judge-1"}

    def never_respond(self, _request):
        self.is_closing.wait()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.is_closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request := JudgeRequest(self.path, dict(self.headers), body))
        if response := self.server.respond(request):
            status, headers, content = response
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def build_refund_request(trace, note="none", *, name="support", error=None):
    """A run that has just ended. Its tool span has id 3, and `note` is among its arguments."""
    prompt = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Refund order 7."}]}])
    run = agent(
        chat(requests=["refund"], attributes={"gen_ai.input.messages": prompt}),
        tool("refund", {"order": 7, "note": note}, "done"),
        chat("Order 7 is refunded."),
        name=name,
        error=error,
    )
    return request_of(shift_to_present(spans_of(run, trace=trace)))


def write_traces(path, payloads):
    path.write_bytes(b"".join(encode_json_request("traces", payload) + b"\n" for payload in payloads))
    return path
