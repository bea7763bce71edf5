"""The options of the `otlp` receiver."""

from dataclasses import dataclass, field

from collector.exporter import SIGNALS, Signal
from collector.options import ConfigError, Duration, Secret, require_at_least, require_positive_durations
from collector.support.endpoint import Endpoint
from collector.support.tls import ServerTls
from collector.support.tokens import check_token_length

MIB = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class AuthOptions:
    bearer_token: Secret

    def __post_init__(self) -> None:
        if not self.bearer_token.value.strip():
            raise ConfigError("bearer_token", "is empty; omit the auth section to accept requests without a token")


@dataclass(frozen=True, kw_only=True)
class ListenerOptions:
    endpoint: Endpoint
    tls: ServerTls | None = None
    auth: AuthOptions | None = None
    read_timeout: Duration = Duration(10.0)
    """The timeout for receiving a request body. The SDKs' default export timeout is also 10 s."""

    def __post_init__(self) -> None:
        require_positive_durations(self, "read_timeout")
        if self.auth:
            check_token_length(self.auth.bearer_token.value, self.endpoint, ("auth", "bearer_token"))


@dataclass(frozen=True, kw_only=True)
class GrpcOptions(ListenerOptions):
    endpoint: Endpoint = Endpoint("localhost", 4317)
    max_recv_msg_size_mib: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.max_recv_msg_size_mib < 2048:
            raise ConfigError("max_recv_msg_size_mib", f"must be from 1 to 2047, got {self.max_recv_msg_size_mib}")
        if self.tls:
            self.tls.check_grpc_support()


@dataclass(frozen=True, kw_only=True)
class HttpOptions(ListenerOptions):
    endpoint: Endpoint = Endpoint("localhost", 4318)
    max_request_body_size: int = 64 * MIB
    """In bytes, after decompression."""
    traces_url_path: str = "/v1/traces"
    logs_url_path: str = "/v1/logs"
    metrics_url_path: str = "/v1/metrics"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, max_request_body_size=1)
        if len(self.get_signals_by_path()) < len(SIGNALS):
            raise ConfigError((), "traces_url_path, logs_url_path and metrics_url_path must differ")

    def get_signals_by_path(self) -> dict[str, Signal]:
        paths: dict[Signal, str] = {
            "traces": self.traces_url_path,
            "logs": self.logs_url_path,
            "metrics": self.metrics_url_path,
        }
        return {"/" + path.lstrip("/"): signal for signal, path in paths.items()}


@dataclass(frozen=True, kw_only=True)
class Protocols:
    """Only the listed protocols are started."""

    grpc: GrpcOptions | None = None
    http: HttpOptions | None = None

    def get_listeners(self) -> dict[str, ListenerOptions]:
        return {name: options for name, options in (("grpc", self.grpc), ("http", self.http)) if options}


@dataclass(frozen=True, kw_only=True)
class OtlpReceiverOptions:
    protocols: Protocols = field(default_factory=Protocols)

    def __post_init__(self) -> None:
        if self.protocols == Protocols():
            object.__setattr__(self, "protocols", Protocols(grpc=GrpcOptions(), http=HttpOptions()))
