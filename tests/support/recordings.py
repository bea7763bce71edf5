"""Traces from real agent frameworks and their real instrumentation, run against a scripted model.

The expected results were derived by script and checked by a language model.
"""

import lzma
from functools import cache
from pathlib import Path

import msgspec

from collector.otlp.json_codec import decode_json_request


class Recording(msgspec.Struct):
    name: str
    """`<set-up>/<scenario>`"""
    description: str = msgspec.field(name="what")
    runs: list[dict]
    """The expected results, in order of start time. An absent key is not checked."""
    requests: list[msgspec.Raw]
    """OTLP/JSON, in order of arrival."""

    def decode_payloads(self):
        return [decode_json_request("traces", bytes(request)) for request in self.requests]


@cache
def load_recordings():
    with lzma.open(Path(__file__).parents[1] / "data" / "recordings.jsonl.xz") as lines:
        return {recording.name: recording for recording in map(msgspec.json.Decoder(Recording).decode, lines)}
