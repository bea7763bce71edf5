"""The configuration that needs no file: the defaults, and the exporters that `--forward` and `--webhook` add."""

import os
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult, urlsplit

from collector.config.components import get_component_type
from collector.config.model import PipelineOptions
from collector.errors import UserError
from collector.exporter import Signal

STANDARD_PROCESSORS = ("error_classifier", "retry_collapser", "recovered_marker", "cost_estimator", "detectors")
_DEFAULT_COMPONENTS = {"receivers": ("otlp",), "processors": STANDARD_PROCESSORS, "exporters": ("debug", "triage")}


def apply_defaults(user_config: dict[str, Any]) -> dict[str, Any]:
    """Complete a config that has no pipeline: put the default and the configured components in one traces pipeline.

    The triage store also gets logs, since some producers send message content only in log records.
    """
    config, pipeline = dict(user_config), {}
    for section, defaults in _DEFAULT_COMPONENTS.items():
        configured = user_config.get(section) or {}
        if isinstance(configured, dict):
            config[section] = merge_default_components(defaults, configured)
            pipeline[section] = list(config[section])
    if isinstance(service := user_config.get("service") or {}, dict):
        stores = [name for name in pipeline.get("exporters", ()) if get_component_type(str(name)) == "triage"]
        logs_pipeline = {"receivers": pipeline.get("receivers"), "exporters": stores}
        config["service"] = service | {"pipelines": {"traces": pipeline, "logs": logs_pipeline}}
    return config


def merge_default_components(defaults: tuple[str, ...], configured: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults in order, each replaced by a configured component of its type, followed by the others."""
    by_type = {get_component_type(str(component)): component for component in configured}
    return {by_type.get(default_type, default_type): None for default_type in defaults} | configured


def build_forward_exporter(flag: str, url: str) -> tuple[str, dict[str, Any]]:
    """Return the id and the options of the exporter that sends to `url`."""
    parts = _parse_url(flag, url, ("http", "https", "grpc", "grpcs"))
    if parts.scheme in ("http", "https"):
        return "otlp_http/forward", {"endpoint": url}
    if parts.path.strip("/") or parts.query or parts.username:
        raise UserError(f"{flag} takes {parts.scheme}://host:port, with no path or credentials")
    insecure = parts.scheme == "grpc"
    endpoint = parts.netloc if parts.port else f"{parts.netloc}:{4317 if insecure else 443}"
    return "otlp_grpc/forward", {"endpoint": endpoint, "tls": {"insecure": insecure}}


def build_webhook_exporter(url: str) -> tuple[str, dict[str, Any]]:
    _parse_url("--webhook", url, ("http", "https"))
    secret = os.environ.get("SPANTRIAGE_WEBHOOK_SECRET") or os.environ.get("WEBHOOK_SECRET")
    return "webhook/cli", {"endpoint": url} | ({"secret": secret} if secret else {})


def attach_exporter(pipelines: dict[str, PipelineOptions], exporter: str, signal: Signal) -> None:
    """Route each receiver's `signal` to `exporter` once, adding a pipeline if the signal has none."""
    routed_receivers: set[str] = set()
    for name, pipeline in pipelines.items():
        if pipeline.signal == signal and routed_receivers.isdisjoint(pipeline.receivers):
            routed_receivers.update(pipeline.receivers)
            pipelines[name] = replace(pipeline, exporters=(*pipeline.exporters, exporter))
    if pipelines and not any(pipeline.signal == signal for pipeline in pipelines.values()):
        receivers = dict.fromkeys(receiver for pipeline in pipelines.values() for receiver in pipeline.receivers)
        pipelines[signal] = PipelineOptions(signal=signal, receivers=tuple(receivers), exporters=(exporter,))


def _parse_url(flag: str, url: str, schemes: tuple[str, ...]) -> SplitResult:
    """The URL may be a secret, so the message does not quote it."""
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    prefixes = " or ".join(f"{scheme}://" for scheme in schemes)
    raise UserError(f"{flag} takes a URL that starts with {prefixes} and has a host and, if any, a valid port")
