"""General OpenTelemetry conventions (error, HTTP, RPC, process, session), and common unprefixed keys."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="OpenTelemetry",
    implied_kinds={
        key: (priority, ("step", "infrastructure"))
        for key, priority in {
            "http.request.method": 1000,
            "http.method": 1010,
            "messaging.system": 1020,
            "db.system.name": 1030,
            "db.system": 1040,
            "http.route": 1050,
        }.items()
    },
    fact_keys={
        "server_address": {"server.address": 10},
        "user": {"user.id": 10, "enduser.id": 20, "enduser.pseudo.id": 30},
        "conversation": {"session.id": 20},
        "error_type": {"error.type": 10, "rpc.response.status_code": 20, "rpc.status_code": 30},
        "error_code": {"error_code": 10},
        "error_message": {"error.message": 10},
        "http_status": {"http.response.status_code": 10, "http.status_code": 20},
        "grpc_status": {"rpc.grpc.status_code": 10, "rpc.status_code": 20, "rpc.response.status_code": 30},
        "exit_code": {"process.exit.code": 10, "process.exit_code": 20},
    },
    marker_keys={"error.type": (10, "error"), "error_code": (20, "error"), "status": (40, "status")},
    non_content_patterns=[
        r"(?:service|telemetry|deployment|server|network|host|os|k8s|container|cloud|thread|code|otel)\..*",
        r"http\.(?:request\.method|method|route|response\.status_code|status_code)",
        r"rpc\.(?:system|service|method)",
        r"session\.id|error\.type|error_code|exception\.type",
    ],
)
