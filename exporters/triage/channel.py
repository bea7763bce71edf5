"""The protocol between the sidecar and the triage process: framed batches on a socket, one reply per batch."""

import struct
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from collector.exporter import ExporterContext
from exporters.triage.options import TriageOptions

BATCH_HEADER = struct.Struct("<?QQ")
"""Whether the payload has log records, then the byte lengths of the payload and the JSON events that follow.

End of stream requests a drain. In the other direction, each message is one line of JSON.
"""
HEARTBEAT_INTERVAL_SECONDS = 2.0


class Reply(Struct, tag=True):
    outcome: Literal["stored", "database_down", "bad_data"]
    message: str = ""


class CounterIncrement(Struct):
    name: str
    description: str
    labels: dict[str, str]
    amount: float


class Heartbeat(Struct, tag=True):
    """Shows that the process is not hung, and carries its counters to the sidecar's `/metrics`."""

    increments: list[CounterIncrement]


@dataclass(frozen=True)
class ProcessConfig:
    """Pickled to the process's standard input, because a command line would expose the tokens."""

    options: TriageOptions
    context: ExporterContext
    channel_fd: int
    listener_fds: list[int]
    log_level: int
