"""Released names of the plugin API and of the metrics. Names may be added, but none may change."""

import dataclasses
import importlib
import pkgutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

import collector
from collector.testing import request_of
from tests.support.backends import GrpcBackend, Reply, WebhookSink
from tests.support.sample_runs import build_run_spans
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until

PLUGIN_API = {
    "errors": {"UserError": ""},
    "options": {"Duration": "", "Secret": "value", "ConfigError": "", "ConfigErrors": "", "require_at_least": ""},
    "processor": {
        "NoOptions": "",
        "Processor": "Options needs sees_fragments also_needs prepare process",
        "DetectorOptions": "enabled needs",
        "Detector": "Options detect",
    },
    "exporter": {
        "Batch": "signal payload count events",
        "Exporter": "Options signals takes_payloads takes_events max_request_bytes start export drain shutdown",
        "ExporterOptions": "required retry_on_failure",
        "ExporterContext": "id storage directory max_bytes fsync",
        "PartialSuccess": "rejected message",
        "RetryOptions": "enabled initial_interval max_interval max_elapsed_time multiplier",
    }
    | dict.fromkeys(["RetryLater", "TooLarge", "Refused", "BadData", "Signal", "SIGNALS"], ""),
    "model": {
        "Span": "id parent_id name start end source local_root kind role subject agent conversation_id failure caught"
        " call_id arguments result requested_model provider input_tokens output_tokens cache_read_tokens"
        " cache_write_tokens finish text requests compacted evaluations declared enriched follows result_digest joined",
        "Source": "service environment version library",
        "Failure": "raised message exception_type error_type code http_status grpc_status throttled",
        "Declared": "status failure_reason span_count evaluation_count",
    },
    "run": {
        "Run": "trace_id by_id actors root agent spans model_calls tool_calls enclosing suspects fragment live errors"
        " failed control chains fallbacks retried verdict status failure_reason slow costs cost_usd findings attributes"
        " annotations first start end replies last_reply answer agent_of by_actor ancestors model_call_after"
        " model_call_between annotate",
        "Finding": "title signals severity spans tool evidence detector",
        "Error": "spans error_class cause code message correctable recovered",
        "Chain": "kind name attempts recovered grouped",
        "Fallback": "failed answered",
        "Actor": "name span delegated",
    },
    "transcript": {
        "Step": "kind span_id agent text tool arguments result error",
        "Transcript": "trace_id run_id agent request answer steps",
    },
    "evaluator": {
        "Evaluator": "Options start accepts_run accepts_transcript evaluate shutdown",
        "Evaluation": "title signals severity span_id reason",
        "EvaluatorOptions": "sample max_calls_per_hour concurrency",
    }
    | dict.fromkeys(["EvaluationError", "EvaluatorUnavailableError"], ""),
    "records": {"RunClosed": "run model_calls replaces", "FindingChanged": "finding state", "StrayError": "error"},
    "testing": {"Timeline": "send wait finish records findings"}
    | dict.fromkeys(["Node", "agent", "chat", "tool", "step", "spans_of", "request_of", "attributes_of"], "")
    | dict.fromkeys(["judge", "judge_all", "run_of"], ""),
}

METRIC_LABELS = {
    "pipeline_received_items": {"pipeline"},
    "pipeline_unreadable_items": {"pipeline"},
    "pipeline_added_spans": {"pipeline"},
    "receiver_refused_requests": {"transport", "reason"},
    "open_traces": {"pipeline"},
    "held_spans": {"pipeline"},
    "open_runs_bytes": {"pipeline"},
    "journal_bytes": {"pipeline"},
    "journal_damaged_ranges": set(),
    "exporter_backlog_items": {"exporter", "pipeline", "signal"},
    "exporter_sent_items": {"exporter", "signal"},
    "exporter_dropped_items": {"exporter", "signal", "reason"},
    "exporter_retries": {"exporter"},
    "webhook_notices": {"exporter", "outcome"},
    "runs": {"agent", "verdict"},
    "calls": {"agent", "kind"},
    "errors": {"agent", "class"},
    "findings": {"agent", "detector"},
}
METRICS_WITHOUT_SAMPLES = {"runs_closed_early", "processor_faults", "rejected_lost_files"}


@pytest.mark.parametrize("module_name", PLUGIN_API)
def test_plugin_api_names(module_name):
    module = importlib.import_module(f"collector.{module_name}")
    for name, members in PLUGIN_API[module_name].items():
        value = getattr(module, name)
        fields = {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()
        assert set(members.split()) <= {*dir(value), *fields}, name


def test_top_level_modules_are_the_plugin_api_and_the_entry_point():
    modules = {module.name for module in pkgutil.iter_modules(collector.__path__) if not module.ispkg}

    assert modules == PLUGIN_API.keys() - {"testing"} | {"cli", "__main__"}


def test_metric_names_and_labels(tmp_path):
    with GrpcBackend() as backend, WebhookSink() as sink:
        backend.queue_replies(Reply(503), Reply(400))
        exporters = {
            "otlp_grpc": build_grpc_exporter_config(backend),
            "webhook": {"endpoint": sink.url, "group_wait": "10ms"},
        }
        with Sidecar(tmp_path, exporters) as sidecar:
            assert sidecar.post(b"\xff") == 400
            assert sidecar.post(request_of(build_run_spans("unrecovered"))) == 200
            wait_until(lambda: sidecar.get_metric("spantriage_webhook_notices_total"))
            wait_until(lambda: sidecar.get_metric("spantriage_exporter_sent_items_total", exporter="otlp_grpc"))
            families = text_string_to_metric_families(sidecar.get("/metrics")[1])

    samples = {family.name.removeprefix("spantriage_"): family.samples for family in families}
    assert samples.keys() >= METRICS_WITHOUT_SAMPLES
    for name, labels in METRIC_LABELS.items():
        assert labels <= samples[name][0].labels.keys(), name
