import subprocess
import sys
from pathlib import Path

import pytest

from collector.config import load_config, load_processing
from collector.errors import UserError
from collector.support.endpoint import Endpoint

EXAMPLE = Path(__file__).parents[3] / "config.example.yaml"
STANDARD_PROCESSORS = ["error_classifier", "retry_collapser", "recovered_marker", "cost_estimator", "detectors"]
SECRET = "hunter2hunter2"

MINIMAL = """\
receivers:
  otlp:
processors:
  error_classifier:
exporters:
  debug:
service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier]
      exporters: [debug]
"""

COLLECTOR = """\
extensions:
  health_check: {endpoint: 0.0.0.0:13133}
  pprof:
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        keepalive: {server_parameters: {time: 30s}}
processors:
  batch: {timeout: 1s}
  memory_limiter: {check_interval: 1s, limit_mib: 400}
exporters:
  otlp/jaeger:
    endpoint: jaeger:4317
    tls: {insecure: true}
    sending_queue: {queue_size: 100}
    retry_on_failure: {max_elapsed_time: 60s, randomization_factor: 0.5}
  debug: {verbosity: detailed}
service:
  extensions: [health_check, pprof]
  telemetry:
    logs: {level: debug}
    metrics: {level: basic}
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp/jaeger, debug]}
    metrics: {receivers: [otlp], processors: [batch], exporters: [otlp/jaeger, debug]}
"""


@pytest.fixture
def write_config(tmp_path):
    def write_content(content):
        path = tmp_path / "spantriage.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


def get_error_message(path, load=load_config, **flags):
    with pytest.raises(UserError) as raised:
        load(path, **flags)
    return str(raised.value)


def build_receiver_config(body):
    return MINIMAL.replace("  otlp:\n", f"  otlp:\n    protocols:\n      http:\n        {body}\n")


def get_bearer_token(config):
    return config.receivers["otlp"].protocols.http.auth.bearer_token.value


def test_no_file_gives_the_defaults():
    config = load_config(None)

    assert list(config.processors) == STANDARD_PROCESSORS
    assert config.pipelines["traces"].exporters == ("debug", "triage")
    assert config.pipelines["logs"].exporters == ("triage",)
    assert config.receivers["otlp"].protocols.grpc.endpoint == Endpoint("localhost", 4317)
    assert config.receivers["otlp"].protocols.http.endpoint == Endpoint("localhost", 4318)
    assert config.notices == []


def test_the_example_shows_the_defaults():
    example, defaults = load_config(EXAMPLE), load_config(None)

    assert example.notices == []
    assert (example.receivers, example.service) == (defaults.receivers, defaults.service)
    assert example.processors == defaults.processors


def test_loading_imports_no_server_or_database():
    code = f"import sys, pathlib, collector.config as c; c.load_config(pathlib.Path({str(EXAMPLE)!r}))"
    code += "; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {"grpc", "aiohttp", "sqlalchemy", "rich"}.isdisjoint(modules)


def test_only_listed_protocols_and_components_run(write_config):
    config = load_config(
        write_config(build_receiver_config("endpoint: :1").replace("  debug:\n", "  debug:\n  kafka: {a: b}\n"))
    )

    assert config.receivers["otlp"].protocols.grpc is None
    assert list(config.exporters) == ["debug"]
    assert config.notices == ["line 10, exporters.kafka: is in no pipeline, so it does not run"]


FILE_VARIANTS = {
    "a byte-order mark": MINIMAL.encode("utf-8-sig"),
    "CRLF": MINIMAL.replace("\n", "\r\n"),
    "UTF-16": MINIMAL.encode("utf-16"),
    "document markers": f"---\n{MINIMAL}...\n",
    "blank lines": MINIMAL.replace("\n", "  \n\n"),
    "a merge key": MINIMAL.replace("receivers: [otlp]", "<<: {receivers: [otlp], exporters: [overridden]}"),
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS.keys())
def test_supported_file_variants(write_config, content):
    assert load_config(write_config(content)) == load_config(write_config(MINIMAL))


INVALID_EDITS = {
    "a misspelt section": (
        "exporters:\n ",
        "exporter:\n ",
        'line 5, exporter: unknown section; did you mean "exporters"?',
    ),
    "a misspelt option": (
        "service:\n",
        "service:\n  runs: {grase: 1s}\n",
        'line 8, service.runs.grase: unknown option; did you mean "grace"?',
    ),
    "a misspelt type": (
        "debug",
        "debgu",
        'line 6, exporters.debgu: spantriage has no such exporter; did you mean "debug"?',
    ),
    "an undefined id": (
        "[debug]",
        "[debug/2]",
        'line 12, service.pipelines.traces.exporters: "debug/2" is not defined',
    ),
    "a key set twice": ("  debug:\n", "  debug:\n  debug:\n", "line 7, exporters.debug: is set twice, first on line 6"),
    "no receiver": ("[otlp]", "[]", "needs a receiver"),
    "no exporter": ("[debug]", "[]", "needs an exporter"),
    "an unknown signal": ("traces:", "trace:", 'did you mean "traces"?'),
    "a processor twice": ("[error_classifier]", "[error_classifier, error_classifier]", "is listed twice"),
    "a missing processor": ("error_classifier", "retry_collapser", 'add "error_classifier" before it'),
    "a processor on logs": ("traces:", "logs:", "works on traces only"),
    "a Markdown fence": ("receivers:\n", "```yaml\nreceivers:\n", "remove the Markdown fence"),
    "a no-break space after a key": ("  debug:", "  debug:\n    required:\xa0true", "contains a no-break space"),
    "a no-break space as indentation": ("  debug:", "\xa0 debug:", "contains a no-break space"),
    "a tab": ("  debug:", "\tdebug:", "line 6, column 1: found a tab"),
    "a second document": ("service:", "---\nservice:", "line 7, column 1: a second document"),
    "a variable inside braces": ("  debug:", "  debug: {required: ${env:A}}", "a variable needs quotes"),
    "another provider": ("  debug:", "  debug:\n    required: ${file:/a}", "only ${env:NAME}"),
    "an alias in itself": ("  debug:", "  debug: &a [*a]", "nested too deeply"),
    "a section that is a list": ("  otlp:", "  - otlp", "line 1, receivers: must be a mapping"),
    "an empty file": (MINIMAL, "", "service.pipelines: needs a pipeline"),
    "a file of prose": (MINIMAL, "hello", "must be a mapping"),
    "a Kubernetes manifest": (MINIMAL, "apiVersion: v1\nkind: ConfigMap", "line 1, apiVersion: this is a Kubernetes"),
    "a Helm chart's values": (MINIMAL, "mode: daemonset\nconfig: {service: {}}", "line 2, config: the sections belong"),
    "a protocol outside protocols": ("  otlp:", "  otlp:\n    grpc:", "receivers.otlp.grpc: belongs under protocols"),
    "a shell's variable": ("  debug:", "  debug:\n    required: $REQUIRED", "a variable is ${env:NAME}, not $NAME"),
}


@pytest.mark.parametrize(("old", "new", "message"), INVALID_EDITS.values(), ids=INVALID_EDITS.keys())
def test_invalid_configs_report_the_cause(write_config, old, new, message):
    assert message in get_error_message(write_config(MINIMAL.replace(old, new)))


def test_a_file_with_no_pipeline_changes_the_defaults(write_config):
    text = """
    receivers: {otlp: {protocols: {http: {endpoint: "localhost:14318"}}}}
    processors: {retry_collapser/grouped: {group: true}}
    exporters: {file: {path: spans.jsonl}}
    """
    config = load_config(write_config(text))

    assert config.receivers["otlp"].protocols.http.endpoint.port == 14318
    assert config.pipelines["traces"].exporters == ("debug", "triage", "file")
    assert list(config.pipelines["traces"].processors) == [
        STANDARD_PROCESSORS[0],
        "retry_collapser/grouped",
        *STANDARD_PROCESSORS[2:],
    ]


def test_all_errors_are_reported_in_line_order(write_config):
    path = write_config(build_receiver_config("endpoint: 4318").replace("service:", "service:\n  shutdown_timeout: 10"))

    assert get_error_message(path).splitlines() == [
        f"{path} has 2 problems:",
        "  line 5, receivers.otlp.protocols.http.endpoint: must be host:port, such as localhost:4317 or [::1]:4317",
        '  line 11, service.shutdown_timeout: must be a duration in ms, s, m or h, such as 500ms or 1m30s, got "10"',
    ]


def test_a_misordered_dependency_suggests_moving_it(write_config):
    content = MINIMAL.replace("[error_classifier]", "[retry_collapser, error_classifier]")

    assert 'move "error_classifier"' in get_error_message(
        write_config(content.replace("exporters:\n", "  retry_collapser:\nexporters:\n"))
    )


def test_an_exporter_is_limited_to_its_signals(write_config):
    content = MINIMAL.replace("  debug:", "  debug:\n  webhook: {endpoint: 'https://a'}")

    assert '"webhook" supports traces, not logs' in get_error_message(
        write_config(content + "    logs: {receivers: [otlp], exporters: [webhook]}")
    )


def test_an_exporter_needs_an_endpoint_for_each_pipeline_signal(write_config):
    exporter = "otlp_http: {traces_endpoint: 'https://backend/spans'}"
    traces = MINIMAL.replace("debug:", exporter).replace("[debug]", "[otlp_http]")
    logs = "    logs: {receivers: [otlp], exporters: [otlp_http]}\n"

    assert "otlp_http" in load_config(write_config(traces)).exporters
    assert "line 6, exporters.otlp_http: needs endpoint or logs_endpoint" in get_error_message(
        write_config(traces + logs)
    )


def test_alias_expansion_is_limited(write_config):
    levels = "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))

    assert "after alias expansion" in get_error_message(write_config(f"k0: &a0 x\n{levels}"))


def test_unreadable_files(write_config, tmp_path):
    assert "No such file" in get_error_message(tmp_path / "none.yaml")
    assert "line 2: a character is not allowed; save the file as UTF-8" in get_error_message(
        write_config("a:\n# é\n".encode("cp1252"))
    )


TOKENS = {
    "a variable": ("${env:TOKEN}", "abc", "abc"),
    "the short form": ("${TOKEN}", "abc", "abc"),
    "inside text": ("a-${env:TOKEN}-${env:TOKEN}", "b", "a-b-b"),
    "a default when unset": ("${env:TOKEN:-a:b}", None, "a:b"),
    "no default when empty": ("x${env:TOKEN:-a}", "", "x"),
    "an escaped dollar": ("$${env:TOKEN}", "abc", "${env:TOKEN}"),
    "a value is not expanded again": ("${env:TOKEN}", "a$$b${c}", "a$$b${c}"),
    "a value that looks like YAML": ("${env:TOKEN}", "{a: #b", "{a: #b"),
    "a value that looks like a number": ("${env:TOKEN}", "00120", "00120"),
    "a value that looks like null": ("${env:TOKEN}", "null", "null"),
    "digits keep their source text": ("0012e10", None, "0012e10"),
    "no stays text": ("no", None, "no"),
}


@pytest.mark.parametrize(("source_text", "variable", "token"), TOKENS.values(), ids=TOKENS.keys())
def test_string_values_and_variable_expansion(write_config, monkeypatch, source_text, variable, token):
    monkeypatch.delenv("TOKEN", raising=False)
    if variable is not None:
        monkeypatch.setenv("TOKEN", variable)

    assert (
        get_bearer_token(
            load_config(write_config(build_receiver_config(f"auth:\n          bearer_token: {source_text}")))
        )
        == token
    )


def test_a_variable_can_be_a_number(write_config, monkeypatch):
    monkeypatch.setenv("SIZE", "512")
    config = load_config(write_config(build_receiver_config("max_request_body_size: ${env:SIZE}")))

    assert config.receivers["otlp"].protocols.http.max_request_body_size == 512


@pytest.mark.parametrize(
    "body", ['auth: {bearer_token: "${env:UNSET_TOKEN}"}', "auth: {bearer_token: }", "auth:", "tls:"]
)
def test_an_empty_auth_or_tls_section_is_an_error(write_config, body):
    assert f"receivers.otlp.protocols.http.{body.split(':')[0]}." in get_error_message(
        write_config(build_receiver_config(body))
    )


def test_a_shell_variable_is_kept_as_text_with_a_notice(write_config):
    config = load_config(write_config(build_receiver_config("auth: {bearer_token: $RECEIVER_TOKEN}")))

    assert get_bearer_token(config) == "$RECEIVER_TOKEN"
    assert any("a variable is ${env:NAME}" in notice for notice in config.notices)


def test_an_unset_variable_is_named(write_config):
    assert "(UNSET_TOKEN is not set)" in get_error_message(
        write_config(build_receiver_config('auth: {bearer_token: "${env:UNSET_TOKEN}"}'))
    )
    assert (
        "UNSET_PATH is not set"
        in load_config(write_config(build_receiver_config("logs_url_path: /a${env:UNSET_PATH}"))).notices[0]
    )


LEAKS = {
    "in place of a section": f"auth: {SECRET}",
    "in a list": f"auth: {{bearer_token: [{SECRET}]}}",
    "under a wrong key": f"auth: {{token: {SECRET}}}",
    "with no space after the colon": f"auth: {{bearer_token:{SECRET}}}",
    "in an open quote": f'auth: {{bearer_token: "{SECRET}}}',
    "before a stray colon": f"auth: {SECRET}: x",
    "read as an alias": f"auth: *{SECRET}",
    "read as a tag": f"auth: !{SECRET}",
    "read as a tag handle": f"auth: !{SECRET}!a b",
    "read as a variable": f"endpoint: ${{{SECRET}!}}",
    "in a URL": f"endpoint: https://a:{SECRET}@b",
    "from the environment": "read_timeout: ${env:TOKEN}",
}


@pytest.mark.parametrize("body", LEAKS.values(), ids=LEAKS.keys())
def test_no_error_shows_a_secret(write_config, monkeypatch, body):
    monkeypatch.setenv("TOKEN", SECRET)
    message = get_error_message(write_config(build_receiver_config(body)))

    assert "line 5" in message
    assert SECRET not in message


def test_a_pasted_collector_config_starts_and_names_what_it_ignores(write_config):
    config = load_config(write_config(COLLECTOR))

    assert config.pipelines["traces"].processors == ()
    assert config.exporters["otlp/jaeger"].options.retry_on_failure.max_elapsed_time == 60
    assert sorted(notice.split(":")[0].rpartition(".")[2] for notice in config.notices) == [
        *("batch", "health_check", "keepalive", "logs", "memory_limiter", "metrics", "pprof", "processors"),
        *("randomization_factor", "sending_queue", "verbosity"),
    ]


UNSUPPORTED = {
    "a processor that removes data": ("batch", "redaction", "processors.redaction: spantriage has no such processor"),
    "another receiver": ("otlp]", "otlp, zipkin]", '"zipkin" is not defined'),
    "a defined receiver": ("otlp", "jaeger", "receivers.jaeger: is not supported"),
    "an auth extension": ("pprof", "basicauth", "extensions.basicauth: is not supported"),
    "a receiver's authenticator": ("keepalive: {server_parameters", "auth: {authenticator", "auth extensions are not"),
    "an exporter's authenticator": ("sending_queue", "auth", "exporters.otlp/jaeger.auth: auth extensions are not"),
    "an exporter that the Collector dropped": ("debug", "logging", "the Collector has replaced it too: write debug"),
    "a router": ("debug", "loadbalancing", "it belongs in a Collector in front of the replicas"),
    "an old spelling": ("tls: {insecure: true}", "insecure: true", "otlp/jaeger.insecure: belongs under tls"),
    "a certificate in the file": ("insecure: true", "ca_pem: text", "tls.ca_pem: is not supported; name a file"),
    "a version that gRPC cannot require": (
        "keepalive: {server_parameters: {time: 30s}}",
        "tls: {cert_file: a, key_file: b, min_version: 1.3}",
        "grpc.tls.min_version: gRPC always allows TLS 1.2",
    ),
}


@pytest.mark.parametrize(("old", "new", "message"), UNSUPPORTED.values(), ids=UNSUPPORTED.keys())
def test_a_part_that_changes_what_is_sent_or_who_may_send_is_an_error(write_config, old, new, message):
    assert message in get_error_message(write_config(COLLECTOR.replace(old, new)))


FORWARDS = {
    "https://backend/otel": ("otlp_http/forward", "https://backend/otel", None),
    "grpc://backend:1": ("otlp_grpc/forward", "backend:1", True),
    "grpc://backend": ("otlp_grpc/forward", "backend:4317", True),
    "grpcs://[::1]": ("otlp_grpc/forward", "[::1]:443", False),
}


@pytest.mark.parametrize("url", FORWARDS)
def test_forward_receives_every_signal(url):
    exporter, endpoint, insecure = FORWARDS[url]
    config = load_config(None, forward=url)

    options = config.exporters[exporter].options
    assert (options.endpoint, options.tls.insecure) == (endpoint, insecure)
    assert {name: pipeline.exporters[-1] for name, pipeline in config.pipelines.items()} == dict.fromkeys(
        ("traces", "logs", "metrics"), exporter
    )


def test_forward_gets_each_span_once_from_pipelines_that_share_a_receiver(write_config):
    config = load_config(
        write_config(MINIMAL + "    traces/2: {receivers: [otlp], exporters: [debug]}"), forward="http://a"
    )

    assert config.pipelines["traces"].exporters == ("debug", "otlp_http/forward")
    assert config.pipelines["traces/2"].exporters == ("debug",)


@pytest.mark.parametrize("url", [f"backend:4317/{SECRET}", f"grpc://a/{SECRET}", f"http://a:{SECRET}", "http://"])
def test_an_invalid_forward_url_is_not_quoted(url):
    message = get_error_message(None, forward=url)

    assert message.startswith("--forward takes")
    assert SECRET not in message


@pytest.mark.parametrize("url", ["http://localhost:4318", "http://127.0.0.1:4318/v1/traces", "grpc://[::1]"])
def test_forwarding_to_itself_is_refused(url):
    assert "spantriage's own receiver" in get_error_message(None, forward=url)


@pytest.mark.parametrize("url", ["http://backend:4318", "http://localhost:14318"])
def test_another_host_or_port_is_not_a_loop(url):
    assert "otlp_http/forward" in load_config(None, forward=url).exporters


@pytest.mark.parametrize("variable", ["SPANTRIAGE_WEBHOOK_SECRET", "WEBHOOK_SECRET"])
def test_the_webhook_secret_comes_from_the_environment(monkeypatch, variable):
    secret = "whsec_" + "A" * 32
    monkeypatch.delenv("SPANTRIAGE_WEBHOOK_SECRET", raising=False)
    monkeypatch.setenv(variable, secret)
    config = load_config(None, webhook="https://hooks/a$$b")

    options = config.exporters["webhook/cli"].options
    assert (options.endpoint.value, options.secret.value) == ("https://hooks/a$$b", secret)
    assert [name for name, pipeline in config.pipelines.items() if "webhook/cli" in pipeline.exporters] == ["traces"]


@pytest.mark.parametrize("value", ["9" * 500_000, "9" * 500_000 + "x", "1s" * 250_000 + "x"], ids=len)
def test_a_long_invalid_duration_is_rejected_without_backtracking(write_config, value):
    path = write_config(f"service:\n  runs:\n    grace: {value}")

    assert "line 3, service.runs.grace: must be a duration" in get_error_message(path)


def test_processing_needs_no_exporter(write_config):
    content = MINIMAL.replace("  debug:", "  debug:\n    key: ${vault:a}").replace(
        "service:", "service:\n  runs: {idle: 1h}"
    )
    processing = load_processing(write_config(content))

    assert [processor.id for processor in processing.processors] == ["error_classifier"]
    assert processing.runs.idle == 3600


def test_processors_alone_set_options_for_the_standard_pipeline(write_config):
    processing = load_processing(write_config("processors:\n  batch:\n  retry_collapser: {group: true}"))

    assert [processor.id for processor in processing.processors] == STANDARD_PROCESSORS
    assert processing.processors[1].options.group is True


@pytest.mark.parametrize("load", [load_config, load_processing])
def test_an_option_that_needs_a_missing_processor_is_an_error(write_config, load):
    content = MINIMAL.replace("[error_classifier]", "[error_classifier, retry_collapser, recovered_marker, detectors]")
    definitions = "  retry_collapser:\n  recovered_marker:\n  detectors: {runaway: {max_cost_usd: 1}}\nexporters:\n"
    path = write_config(content.replace("exporters:\n", definitions))

    assert '"detectors" needs "cost_estimator"' in get_error_message(path, load)


def test_processing_reports_a_detector_option_by_its_line(write_config):
    path = write_config("processors:\n  detectors:\n    stuck_loop:\n      ignore_tool: [a]")

    assert (
        'line 4, processors.detectors.stuck_loop.ignore_tool: unknown option; did you mean "ignore_tools"?'
        in get_error_message(path, load_processing)
    )


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.parametrize(
    ("host", "is_loopback"),
    [("localhost", True), ("127.0.0.2", True), ("[::1]", True), ("0.0.0.0", False), ("", False), ("sidecar", False)],
)
def test_a_short_token_is_accepted_only_on_loopback(protocol, host, is_loopback):
    def load_with_token(token):
        listener = {"endpoint": f"{host}:4317", "auth": {"bearer_token": token}}
        return load_config({"receivers": {"otlp": {"protocols": {protocol: listener}}}})

    assert load_with_token("a" * 16)
    if is_loopback:
        assert load_with_token("a")
    else:
        with pytest.raises(UserError, match=r"auth\.bearer_token: must have at least 16 characters.*got 15"):
            load_with_token("a" * 15 + "\n")


@pytest.mark.parametrize(
    ("processor", "option"),
    [
        ("tail_sampling", "sample"),
        ("probabilistic_sampler/half", "sample"),
        ("redaction", "redact"),
        ("attributes/pii", "redact"),
    ],
)
def test_a_collector_processor_is_told_the_exporter_option_that_replaces_it(processor, option):
    with pytest.raises(UserError, match=f"{processor}: spantriage has no such processor; .*set {option} on each"):
        load_config({"processors": {processor: None}})
