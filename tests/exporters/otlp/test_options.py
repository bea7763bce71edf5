import pytest

from collector.options import ConfigErrors
from collector.support.option_parser import parse_options
from exporters.otlp import OtlpGrpcOptions, OtlpHttpOptions

GRPC_URL_CASES = {
    "TLS is on by default": ("backend:4317", {}, "https://backend:4317"),
    "tls.insecure disables TLS": ("backend:4317", {"insecure": True}, "http://backend:4317"),
    "plaintext scheme disables TLS": ("grpc://backend:4317", {}, "http://backend:4317"),
    "tls section overrides a plaintext scheme": ("http://backend:4317", {"ca_file": "ca.pem"}, "https://backend:4317"),
    "ca_file overrides tls.insecure": ("b:4317", {"insecure": True, "ca_file": "ca.pem"}, "https://b:4317"),
    "explicit insecure: false overrides a plaintext scheme": ("http://b:4317", {"insecure": False}, "https://b:4317"),
    "https overrides tls.insecure": ("https://backend/", {"insecure": True}, "https://backend"),
    "gRPC dns target": ("dns:///backend:4317", {}, "https://backend:4317"),
    "IPv6": ("[::1]:4317", {}, "https://[::1]:4317"),
}
HTTP_URL_CASES = {
    "signal path is appended": ({"endpoint": "https://b/otel/"}, "https://b/otel/v1/traces", "https://b/otel/v1/logs"),
    "signal path is not duplicated": ({"endpoint": "https://b/v1/traces"}, "https://b/v1/traces", "https://b/v1/logs"),
    "query is preserved": ({"endpoint": "https://b?k=1"}, "https://b/v1/traces?k=1", "https://b/v1/logs?k=1"),
    "signal endpoint overrides": (
        {"endpoint": "https://b", "traces_endpoint": "https://t/in"},
        "https://t/in",
        "https://b/v1/logs",
    ),
}
INVALID_OPTIONS = {
    "no port": (OtlpGrpcOptions, {"endpoint": "s3cret"}, "host:port"),
    "a path for gRPC": (OtlpGrpcOptions, {"endpoint": "https://b:1/s3cret"}, "use otlp_http"),
    "a port out of range": (OtlpGrpcOptions, {"endpoint": "b:99999"}, "host:port"),
    "header reserved by gRPC": (OtlpGrpcOptions, {"endpoint": "b:1", "headers": {"TE": "s3cret"}}, "set by gRPC"),
    "reserved header in the list form": (
        OtlpGrpcOptions,
        {"endpoint": "b:1", "headers": [{"name": "TE", "value": "s3cret"}]},
        "set by gRPC",
    ),
    "repeated header": (
        OtlpGrpcOptions,
        {"endpoint": "b:1", "headers": [{"name": "a", "value": "s3cret"}, {"name": "A", "value": "b"}]},
        "more than once",
    ),
    "header without a name": (
        OtlpGrpcOptions,
        {"endpoint": "b:1", "headers": [{"value": "s3cret"}]},
        "name: is required",
    ),
    "HTTP compression for gRPC": (OtlpGrpcOptions, {"endpoint": "b:1", "compression": "lz4"}, "one of gzip, zstd"),
    "no endpoint": (OtlpHttpOptions, {}, "is required"),
    "no scheme": (OtlpHttpOptions, {"endpoint": "s3cret:4318"}, "must be a URL"),
    "line break in a header": (OtlpHttpOptions, {"endpoint": "http://b", "headers": {"a": "s3cret\nb"}}, "line break"),
    "URL credentials and Authorization header": (
        OtlpHttpOptions,
        {"endpoint": "http://a:s3cret@b", "headers": {"Authorization": "x"}},
        "remove one",
    ),
}


@pytest.mark.parametrize(("endpoint", "tls", "expected_url"), GRPC_URL_CASES.values(), ids=GRPC_URL_CASES.keys())
def test_grpc_endpoint_resolves_to_url(endpoint, tls, expected_url):
    assert parse_options(OtlpGrpcOptions, {"endpoint": endpoint, "tls": tls}).get_url().geturl() == expected_url


@pytest.mark.parametrize(
    ("options", "expected_traces_url", "expected_logs_url"), HTTP_URL_CASES.values(), ids=HTTP_URL_CASES.keys()
)
def test_http_endpoints_resolve_to_signal_urls(options, expected_traces_url, expected_logs_url):
    urls = parse_options(OtlpHttpOptions, options).get_urls()

    assert (urls["traces"].geturl(), urls["logs"].geturl()) == (expected_traces_url, expected_logs_url)


@pytest.mark.parametrize(
    ("options_class", "options", "expected_error"), INVALID_OPTIONS.values(), ids=INVALID_OPTIONS.keys()
)
def test_config_errors_omit_secret_values(options_class, options, expected_error):
    with pytest.raises(ConfigErrors, match=expected_error) as raised:
        parse_options(options_class, options)

    assert "s3cret" not in str(raised.value)


def test_http_options_declare_endpoints_per_signal():
    options = parse_options(OtlpHttpOptions, {"traces_endpoint": "https://t/in"})

    assert (options.has_endpoint("traces"), options.has_endpoint("logs")) == (True, False)
    assert options.get_otlp_endpoints("traces") == {"traces_endpoint": "https://t/in"}
