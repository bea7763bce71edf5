"""The interface between a receiver and the pipelines: the consumer, its result and its errors."""

from dataclasses import dataclass
from typing import Protocol

from collector.exporter import Signal


@dataclass(frozen=True, slots=True)
class ExportResult:
    """The request is on disk. A nonzero `rejected` or a `message` makes the response a partial success."""

    rejected: int = 0
    message: str = ""


class MalformedRequestError(Exception):
    """No part of the request can be decoded: INVALID_ARGUMENT or 400."""


class UnavailableError(Exception):
    """The request was not accepted, and the client should retry: UNAVAILABLE or 503."""


class NoPipelineError(Exception):
    """No pipeline accepts this signal from this receiver: UNIMPLEMENTED or 404."""


class Consumer(Protocol):
    async def consume_request(self, signal: Signal, payload: bytes) -> ExportResult:
        """Store an export request in protobuf, uncompressed and not yet validated."""
