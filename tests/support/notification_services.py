"""Mock Slack and PagerDuty servers that enforce the documented limits, and a real Alertmanager process."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from datetime import datetime

import pytest

from tests.support.backends import Reply, WebhookSink
from tests.support.sidecar import fetch_json, find_free_port, is_serving, wait_until

ROUTING_KEY = "0123456789abcdef0123456789abcdef"
SLACK_TEXT_LIMITS = {"header": 150, "section": 3000, "context": 3000}


def list_slack_texts(body):
    """Return each text object, with the type of its block."""
    return [(block["type"], text) for block in body["blocks"] for text in block.get("elements") or [block["text"]]]


def find_slack_commands(body):
    """Return the mentions and links that Slack would parse, with or without angle brackets."""
    texts = [text for _, text in list_slack_texts(body)]
    commands = [match for text in [body, *texts] for match in re.findall(r"<([^<>]*)>", text["text"])]
    auto_parsed_texts = [text["text"] for text in texts if text["type"] == "mrkdwn" and not text.get("verbatim")]
    return commands + [match for text in auto_parsed_texts for match in re.findall(r"@\w+|https?://\S+", text)]


class Slack(WebhookSink):
    def __init__(self):
        super().__init__(rule=self._validate_request)

    def _validate_request(self, request):
        body = request.json()
        if not 0 < len(body.get("text", "")) <= 4000:
            return Reply(400, "no_text")
        is_valid = len(body["blocks"]) <= 50 and all(len(block.get("elements", ())) <= 10 for block in body["blocks"])
        for block, text in list_slack_texts(body):
            is_valid &= 0 < len(text["text"]) <= SLACK_TEXT_LIMITS[block]
            is_valid &= block != "header" or text["type"] == "plain_text"
        return Reply(200, "ok") if is_valid else Reply(400, "invalid_blocks")


class PagerDuty(WebhookSink):
    def __init__(self):
        super().__init__(rule=self._validate_request)

    def _validate_request(self, request):
        event = request.json()
        if event["event_action"] == "resolve":
            return Reply(202 if event["routing_key"] == ROUTING_KEY and event["dedup_key"] else 400)
        payload = event["payload"]
        is_valid = (
            len(request.body) <= 512_000
            and event["routing_key"] == ROUTING_KEY
            and event["event_action"] == "trigger"
            and 0 < len(event["dedup_key"]) <= 255
            and 0 < len(payload["summary"]) <= 1024
            and payload["source"]
            and payload["severity"] in ("critical", "error", "warning", "info")
            and datetime.fromisoformat(payload["timestamp"])
            and all(link["href"] for link in event.get("links", ()))
        )
        return Reply(202 if is_valid else 400)


class Alertmanager:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def list_alerts(self):
        return fetch_json(f"{self.url}/api/v2/alerts")


@contextmanager
def run_alertmanager(directory, receiver_url=None):
    executable = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    if not executable:
        pytest.skip("requires Alertmanager (Debian: prometheus-alertmanager)")
    port = find_free_port()
    route = {"receiver": "test", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
    receiver = {"name": "test", "webhook_configs": [{"url": receiver_url}] if receiver_url else []}
    (directory / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
    arguments = [f"--config.file={directory}/alertmanager.yml", f"--storage.path={directory}/alertmanager"]
    arguments += [f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="]
    with subprocess.Popen([executable, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            server = Alertmanager(port)
            wait_until(lambda: is_serving(f"{server.url}/api/v2/alerts"))
            yield server
        finally:
            process.kill()
