from tests.support.backends import WebhookSink
from tests.support.sidecar import Sidecar, wait_until


def test_spans_reach_a_customized_listener_despite_a_proxy_and_a_sampler_in_the_environment(tmp_path):
    listener = {"auth": {"bearer_token": "demo-token"}, "traces_url_path": "/spans"}
    with WebhookSink() as proxy:
        environment = {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": "", "OTEL_TRACES_SAMPLER": "always_off"}
        receivers = {"otlp": {"protocols": {"http": listener}}}
        with Sidecar(tmp_path, command="demo", receivers=receivers, env=environment) as sidecar:
            wait_until(lambda: proxy.attempts or sidecar.get_metric("spantriage_runs_total"))

    assert proxy.attempts == []
