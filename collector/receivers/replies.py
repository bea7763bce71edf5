"""Export responses and request errors, shared by the gRPC and HTTP transports."""

import hmac
import logging
from enum import Enum
from typing import Any

from google.rpc import code_pb2, status_pb2

from collector.config.receiver import AuthOptions
from collector.exporter import Signal
from collector.otlp.consumer import ExportResult, MalformedRequestError, NoPipelineError, UnavailableError
from collector.otlp.schema import get_schema
from collector.receivers.metrics import ReceiverMetrics

RETRY_AFTER_SECONDS = 1
"""Short, because an SDK drops its batch immediately when the delay exceeds its remaining export timeout."""

_log = logging.getLogger(__name__)


class ErrorReason(Enum):
    """The `reason` metric label, HTTP status and gRPC code of a refused request."""

    MALFORMED = "malformed", 400, code_pb2.INVALID_ARGUMENT
    UNAUTHENTICATED = "unauthenticated", 401, code_pb2.UNAUTHENTICATED
    NOT_FOUND = "not_found", 404, code_pb2.UNIMPLEMENTED
    METHOD_NOT_ALLOWED = "wrong_method", 405, code_pb2.UNIMPLEMENTED
    READ_TIMEOUT = "stalled", 408, code_pb2.DEADLINE_EXCEEDED
    TOO_LARGE = "too_large", 413, code_pb2.RESOURCE_EXHAUSTED
    UNSUPPORTED_MEDIA_TYPE = "wrong_media_type", 415, code_pb2.INVALID_ARGUMENT
    UNAVAILABLE = "unavailable", 503, code_pb2.UNAVAILABLE

    def __init__(self, label: str, http_status: int, grpc_code: int) -> None:
        self.label = label
        self.http_status = http_status
        self.grpc_code = grpc_code


class RequestError(Exception):
    def __init__(self, reason: ErrorReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def to_status(self) -> Any:
        return status_pb2.Status(code=self.reason.grpc_code, message=str(self))


def translate_error(error: Exception, metrics: ReceiverMetrics, transport: str) -> RequestError:
    """Convert any exception of a request's handler, and count it. The result has no reference to the payload."""
    reason, message = _classify_error(error)
    metrics.refused_requests.labels(transport, reason.label).inc()
    return RequestError(reason, message)


def _classify_error(error: Exception) -> tuple[ErrorReason, str]:
    match error:
        case RequestError():
            return error.reason, str(error)
        case MalformedRequestError():
            return ErrorReason.MALFORMED, str(error)
        case NoPipelineError():
            return ErrorReason.NOT_FOUND, str(error) or "no pipeline is configured for this signal"
        case UnavailableError():
            return ErrorReason.UNAVAILABLE, str(error) or "temporarily unavailable; retry later"
    # INTERNAL is not retryable: the client would drop valid spans.
    _log.error("Unexpected error while handling an export request", exc_info=error)
    return ErrorReason.UNAVAILABLE, "internal error; see the spantriage log"


def check_bearer_token(auth: AuthOptions, header: str) -> None:
    scheme, _, token = header.partition(" ")
    expected = auth.bearer_token.value.strip().encode()
    if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(errors="replace"), expected):
        raise RequestError(
            ErrorReason.UNAUTHENTICATED,
            "missing or invalid bearer token; send auth.bearer_token in the header Authorization: Bearer TOKEN",
        )


def build_export_response(signal: Signal, result: ExportResult) -> Any:
    response = get_schema(signal).response()
    if result.rejected or result.message:
        partial_success = response.partial_success
        # The rejected count is field 1 for every signal, but its name differs.
        setattr(partial_success, partial_success.DESCRIPTOR.fields_by_number[1].name, result.rejected)
        partial_success.error_message = result.message
    return response


def create_timeout_error(read_timeout: float) -> RequestError:
    return RequestError(ErrorReason.READ_TIMEOUT, f"request body not received within read_timeout ({read_timeout:g}s)")
