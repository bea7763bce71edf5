"""Reads public benchmark runs: one directory per data set, with `runs.jsonl.gz` (OTLP/JSON) and `labels.json`."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

_HELD_OUT_PERCENT = 40


@dataclass(frozen=True)
class BenchmarkRun:
    trace_id: str
    task: str
    succeeded: bool
    replies: list[str]
    """The replies that request no tool, in order: what the user was told."""
    tool_names: list[str]

    @property
    def is_held_out(self) -> bool:
        """The split is by task, because runs of one task share their wording."""
        return int.from_bytes(sha256(self.task.encode()).digest()) % 100 < _HELD_OUT_PERCENT


def read_benchmark_runs(directory: Path) -> Iterator[BenchmarkRun]:
    labels = json.loads((directory / "labels.json").read_bytes())
    with gzip.open(directory / "runs.jsonl.gz") as file:
        for line in file:
            spans = [
                *scope["spans"] for resource in json.loads(line)["resourceSpans"] for scope in resource["scopeSpans"]
            ]
            spans.sort(key=lambda span: int(span["startTimeUnixNano"]))
            trace_id = spans[0]["traceId"]
            label = labels[trace_id]
            replies = [*_read_replies(span) for span in spans]
            tool_names = [*_read_attribute(span, "gen_ai.tool.name") for span in spans]
            yield BenchmarkRun(trace_id, label["task"], label["success"], replies, tool_names)


def _read_replies(span: dict[str, Any]) -> Iterator[str]:
    for messages in _read_attribute(span, "gen_ai.output.messages"):
        for message in json.loads(messages):
            if message["parts"] and all(part["type"] == "text" for part in message["parts"]):
                yield "".join(part["content"] for part in message["parts"])


def _read_attribute(span: dict[str, Any], key: str) -> list[str]:
    return [attribute["value"]["stringValue"] for attribute in span["attributes"] if attribute["key"] == key]
