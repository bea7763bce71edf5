import copy

import pytest

from collector.config import load_config
from collector.config.reload import list_restart_settings
from tests.support.sidecar import merge_config

TLS = {"cert_file": "cert", "key_file": "key"}
PIPELINE = {"receivers": ["otlp"], "exporters": ["file"]}
RUNNING = {
    "receivers": {"otlp": {"protocols": {"grpc": {"tls": TLS}, "http": {}}}},
    "exporters": {"file": {"path": "spans.jsonl"}},
    "service": {"pipelines": {"traces": PIPELINE}},
}


def change_listener(protocol, **options):
    return {"receivers": {"otlp": {"protocols": {protocol: options}}}}


CHANGES = {
    "another certificate": (change_listener("grpc", tls={"cert_file": "other"}), []),
    "a token": (change_listener("http", auth={"bearer_token": "a"}), []),
    "the memory limit": ({"service": {"memory_limit_mib": 512}}, []),
    "a new pipeline": ({"service": {"pipelines": {"logs": PIPELINE}}}, []),
    "enabling TLS": (change_listener("http", tls=TLS), ["receivers.otlp.protocols.http.tls"]),
    "enabling mutual TLS": (
        change_listener("grpc", tls={"client_ca_file": "ca"}),
        ["receivers.otlp.protocols.grpc.tls.client_ca_file"],
    ),
    "the gRPC size limit": (
        change_listener("grpc", max_recv_msg_size_mib=4),
        ["receivers.otlp.protocols.grpc.max_recv_msg_size_mib"],
    ),
    "the telemetry endpoint": ({"service": {"telemetry": {"endpoint": ":1"}}}, ["service.telemetry.endpoint"]),
}


@pytest.mark.parametrize(("changes", "expected"), CHANGES.values(), ids=CHANGES.keys())
def test_the_settings_that_need_a_restart(changes, expected):
    loaded = load_config(merge_config(copy.deepcopy(RUNNING), changes))

    assert list_restart_settings(load_config(RUNNING), loaded) == expected


def test_removing_a_pipeline_needs_a_restart():
    running = load_config(merge_config(copy.deepcopy(RUNNING), CHANGES["a new pipeline"][0]))

    assert list_restart_settings(running, load_config(RUNNING)) == ["service.pipelines.logs"]
