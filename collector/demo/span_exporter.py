"""The SDK exporter that sends the demo's spans to the sidecar's own HTTP receiver."""

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from collector.errors import UserError
from collector.service.service import Service


def create_span_exporter(service: Service) -> OTLPSpanExporter:
    listeners = (receiver.protocols.http for receiver in service.config.receivers.values())
    listener = next(filter(None, listeners), None)
    if listener is None or listener.tls:
        raise UserError("the demo sends OTLP over plain HTTP; configure receivers.otlp.protocols.http without tls")
    session = requests.Session()
    session.trust_env = False  # The SDK would send even loopback requests to HTTP_PROXY.
    path = next(path for path, signal in listener.get_signals_by_path().items() if signal == "traces")
    return OTLPSpanExporter(
        f"http://{service.endpoints['http'].resolve_wildcard()}{path}",
        headers={"Authorization": f"Bearer {listener.auth.bearer_token.value.strip()}"} if listener.auth else None,
        session=session,
    )
