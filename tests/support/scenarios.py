"""The scenarios of tests/frameworks/recorder, as each set-up's real instrumentation exported them."""

import json
import lzma
from functools import cache

from collector.otlp.json_codec import decode_json_request
from collector.semconv.logs import read_log_attributes
from collector.testing import Timeline
from tests.support.project import ROOT

DATA_DIRECTORY = ROOT / "tests" / "data" / "frameworks"
SETUPS = sorted(path.name.removesuffix(".json.xz") for path in DATA_DIRECTORY.glob("*.json.xz"))
PRODUCERS = sorted(path.name.removesuffix(".json.xz") for path in (DATA_DIRECTORY / "producers").iterdir())
"""Each is loaded as the set-up `producers/NAME`."""


@cache
def load_scenarios(setup):
    """Each scenario's OTLP/JSON requests."""
    return json.loads(lzma.decompress((DATA_DIRECTORY / f"{setup}.json.xz").read_bytes()))


def build_payload(setup, scenario, signal):
    """The scenario's traces or logs, as one protobuf request."""
    key = {"traces": "resourceSpans", "logs": "resourceLogs"}[signal]
    return b"".join(
        decode_json_request(signal, json.dumps(request).encode())
        for request in load_scenarios(setup)[scenario]
        if key in request
    )


def send_logs(timeline, logs):
    timeline.engine.add_log_attributes(read_log_attributes(logs), timeline.now)
    return timeline


def play_scenario(setup, scenario):
    """The timeline once its run has closed."""
    timeline = send_logs(Timeline(), build_payload(setup, scenario, "logs"))
    return timeline.send(build_payload(setup, scenario, "traces")).finish()
