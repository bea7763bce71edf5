"""The handling of OpenTelemetry Collector settings that spantriage does not implement.

A setting is ignored, with a notice, only if omitting it changes neither what is sent nor who may send it.
"""

from fnmatch import fnmatchcase

from collector.config.document import KeyPath

IGNORED_PROCESSORS = {
    "batch": "exporters batch queued data automatically",
    "memory_limiter": "set service.memory_limit_mib instead",
}

IGNORED_EXTENSIONS = {
    "health_check": "/healthz and /readyz are served at service.telemetry.endpoint",
    "file_storage": "queues are always on disk, under service.storage",
    "memory_ballast": "set service.memory_limit_mib instead",
    "memory_limiter": "set service.memory_limit_mib instead",
    "pprof": "it inspects a Go program",
    "zpages": "/metrics is served at service.telemetry.endpoint",
}

_TUNING_REASON = "connections need no tuning"
_LISTENER = "receivers.*.protocols.*."

_IGNORED_KEYS = {
    "service.telemetry.logs": "the log goes to standard error",
    "service.telemetry.metrics": "/metrics is served at service.telemetry.endpoint",
    "service.telemetry.traces": "spantriage does not trace itself",
    "service.telemetry.resource": "spantriage does not trace itself",
    "exporters.*.sending_queue": "each exporter has a queue on disk, sized by service.storage",
    "exporters.*.keepalive.permit_without_stream": _TUNING_REASON,
    "exporters.*.batcher": "exporters batch queued data automatically",
    "exporters.*.retry_on_failure.randomization_factor": "retries always have jitter",
    "exporters.*.tls.reload_interval": "certificates are read again on SIGHUP",
    "exporters.file*.flush_interval": "each batch is written at once",
    "exporters.file*.append": "the file is always appended to",
    f"{_LISTENER}compression_algorithms": "every supported compression is always accepted",
    f"{_LISTENER}tls.reload_interval": "certificates are read again on SIGHUP",
    f"{_LISTENER}tls.ca_file": "set client_ca_file to verify client certificates",
    f"{_LISTENER}include_metadata": "request headers are never forwarded",
    **{
        f"exporters.debug*.{key}": "debug prints a line per run"
        for key in ("verbosity", "sampling_initial", "sampling_thereafter", "use_internal_logger")
    },
    **{
        f"exporters.*.{key}": _TUNING_REASON
        for key in (
            *("keepalive", "balancer_name", "wait_for_ready", "read_buffer_size", "write_buffer_size"),
            *("max_idle_conns", "max_idle_conns_per_host", "max_conns_per_host", "idle_conn_timeout"),
            *("disable_keep_alives", "http2_read_idle_timeout", "http2_ping_timeout", "force_attempt_http2"),
            "compression_params",
        )
    },
    **{
        f"{_LISTENER}{key}": _TUNING_REASON
        for key in (
            *("keepalive", "max_concurrent_streams", "read_buffer_size", "write_buffer_size"),
            *("read_header_timeout", "write_timeout", "idle_timeout", "keep_alives_enabled"),
        )
    },
}

USE_COLLECTOR_HINT = "keep a Collector in front of or behind spantriage for it"

_UNSUPPORTED_KEYS = {
    f"{_LISTENER}auth.authenticator": "auth extensions are not supported; set auth.bearer_token",
    f"{_LISTENER}cors": "is not supported, so browsers could not send; keep a Collector in front for them",
    "exporters.*.auth": "auth extensions are not supported; put the credentials in headers",
    "exporters.*.proxy_url": "is not supported; set HTTPS_PROXY or HTTP_PROXY",
    "exporters.*.authority": "is not supported; tls.server_name_override sets the name in the certificate",
    "exporters.file*.rotation": "is not supported; rename the file, as logrotate does, and a new one is created",
    f"{_LISTENER}transport": "is not supported, as listeners always use TCP; remove it",
    **{f"receivers.*.{key}": "belongs under protocols; indent it further" for key in ("grpc", "http")},
    **{f"exporters.*.{key}": "belongs under tls" for key in ("insecure", "insecure_skip_verify", "ca_file")},
    **{
        f"{owner}{key}": f"is not supported; {USE_COLLECTOR_HINT}"
        for owner, keys in {
            "exporters.*.": ("cookies", "middlewares", "user_agent"),
            "exporters.file*.": ("compression", "group_by", "encoding"),
            _LISTENER: ("response_headers", "middlewares"),
        }.items()
        for key in keys
    },
    **{
        f"{owner}tls.{key}": reason
        for owner in ("exporters.*.", _LISTENER)
        for key, reason in {
            **{f"{part}_pem": f"is not supported; name a file in {part}_file" for part in ("ca", "cert", "key")},
            **dict.fromkeys(
                ("max_version", "cipher_suites", "curve_preferences", "include_system_ca_certs_pool"),
                f"is not supported; {USE_COLLECTOR_HINT}",
            ),
        }.items()
    },
}

_REDACT_HINT = "set redact on each exporter that needs it, so that the detectors still see the content"

REPLACED_COMPONENTS = {
    "exporters": {
        "logging": "the Collector has replaced it too: write debug",
        "jaeger": "Jaeger accepts OTLP: write otlp_grpc, with Jaeger's port 4317",
        **dict.fromkeys(("load_balancing", "loadbalancing"), "it belongs in a Collector in front of the replicas"),
    },
    "processors": {
        **dict.fromkeys(
            ("tail_sampling", "probabilistic_sampler"),
            "set sample on each exporter that needs it, as in sample: {healthy: 0.1, other: 0.1}, "
            "which keeps every trace with a run that did not succeed",
        ),
        "redaction": f"{_REDACT_HINT}, as in redact: {{content: mask, patterns: [REGEX]}}",
        "attributes": f"to delete attributes, {_REDACT_HINT}, as in redact: {{keys: [user.email]}}. "
        "Its other actions need a Collector in front of or behind spantriage",
    },
}
"""What to use instead of a Collector's component, by section and type."""

WRAPPER_KEYS = {
    "apiVersion": "this is a Kubernetes manifest; give spantriage only the config that it contains",
    "config": "the sections belong at the top of the file, not under config as in a Helm chart's values",
}
"""Top-level keys of file formats that commonly embed a Collector config."""


def get_ignore_reason(path: KeyPath) -> str | None:
    return _find_reason(_IGNORED_KEYS, path)


def get_unsupported_reason(path: KeyPath) -> str | None:
    return _find_reason(_UNSUPPORTED_KEYS, path)


def _find_reason(reasons: dict[str, str], path: KeyPath) -> str | None:
    for pattern, reason in reasons.items():
        parts = pattern.split(".")
        if len(parts) == len(path) and all(map(fnmatchcase, map(str, path), parts, strict=True)):
            return reason
    return None
