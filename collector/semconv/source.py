"""The service and library that sent a span, from its resource and scope."""

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from collector.model import Source
from collector.semconv.values import read_name


def read_source(resource: bytes, scope: bytes) -> Source:
    """Raise `DecodeError` if `resource` or `scope` is invalid."""
    values = {item.key: read_name(item.value) for item in Resource.FromString(resource).attributes}
    return Source(
        values.get("service.name") or "unknown_service",
        values.get("deployment.environment.name") or values.get("deployment.environment"),
        values.get("service.version"),
        InstrumentationScope.FromString(scope).name[:256],
    )
