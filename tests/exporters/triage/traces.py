"""Builders for what the pipeline sends to triage: enriched spans and their events."""

import json
import time
from itertools import count

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from collector.records import ErrorRecord, ModelCallRecord, RetryRecord, RunClosed, StrayError, rfc3339
from tests.support.exporting import build_finding_event, build_run_closed

NANOS_PER_MS = 1_000_000
MINUTE, HOUR, DAY = 60, 3600, 86_400
_id_counter = count(1)


def format_time_ago(seconds):
    return rfc3339(time.time_ns() - int(seconds * 1e9))


def encode_attributes(values):
    def encode_value(value):
        if isinstance(value, list):
            return AnyValue(array_value=ArrayValue(values=map(encode_value, value)))
        type_name = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}[type(value)]
        return AnyValue(**{f"{type_name}_value": value})

    return [KeyValue(key=key, value=encode_value(value)) for key, value in values.items()]


def encode_logged_exchange(trace_id, span_id, request, answer):
    """The older GenAI convention has content only in log records. The third record belongs to no trace."""
    ids = {"trace_id": bytes.fromhex(trace_id), "span_id": bytes.fromhex(span_id)}
    message = {"kvlist_value": {"values": encode_attributes({"content": answer})}}
    records = [
        LogRecord(
            **ids,
            event_name="gen_ai.user.message",
            body={"kvlist_value": {"values": encode_attributes({"content": request})}},
        ),
        LogRecord(
            **ids, event_name="gen_ai.choice", body={"kvlist_value": {"values": [{"key": "message", "value": message}]}}
        ),
        LogRecord(body={"string_value": "unrelated"}),
    ]
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}]).SerializeToString()


def build_finding(id=None, *, age=MINUTE, **changes):
    """The trace id is derived from the finding id."""
    id = id or f"finding-{next(_id_counter)}"
    return build_finding_event(
        id, **{"trace_id": id.encode().hex()[-32:].zfill(32), "time": format_time_ago(age)} | changes
    )


def build_stray_error(message="boom", *, age=MINUTE, environment="prod", **changes):
    number = next(_id_counter)
    fields = {"error_class": "tool_error", "agent": "support", "tool": "refund", "model": None} | changes
    error = ErrorRecord(
        span_id=f"{number:016x}",
        cause="other",
        code="unknown",
        message=message,
        recovered=None,
        time=format_time_ago(age),
        **fields,
    )
    return StrayError(f"{number:032x}", "shop", environment, error)


class Trace:
    """One run, whose spans are sequential children of its root. `changes` overrides fields of the run record."""

    def __init__(self, agent="support", *, age=MINUTE, **changes):
        self.id = f"{0xABC << 116 | next(_id_counter):032x}"
        self.agent = agent
        self.changes = changes
        self.spans, self.errors, self.retries, self.calls, self.findings = [], [], [], [], []
        self._start = self._clock = time.time_ns() - int(age * 1e9)
        names = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
        self.root = self.add_span(f"invoke_agent {agent}", names, parent="")

    def add_span(self, name, values=(), *, parent=None, ms=100):
        span = Span(
            trace_id=bytes.fromhex(self.id),
            span_id=next(_id_counter).to_bytes(8),
            parent_span_id=bytes.fromhex(self.root if parent is None else parent),
            name=name,
            start_time_unix_nano=self._clock,
            end_time_unix_nano=self._clock + ms * NANOS_PER_MS,
            attributes=encode_attributes(dict(values)),
        )
        self._clock = span.end_time_unix_nano
        self.spans.append(span)
        self.spans[0].end_time_unix_nano = self._clock
        return span.span_id.hex()

    def add_tool_call(self, name, values=(), *, error=None, parent=None, **details):
        names = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        span_id = self.add_span(f"execute_tool {name}", names | dict(values), parent=parent)
        if error:
            self._fail_last_span(error, tool=name, **details)
        return span_id

    def add_model_call(self, model="gpt-4o", values=(), *, error=None, **details):
        names = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
        response_attributes = {
            "gen_ai.response.model": f"{model}-2024-08-06",
            "gen_ai.usage.input_tokens": 1200,
            "gen_ai.usage.output_tokens": 80,
        }
        start_time = rfc3339(self._clock)
        span_id = self.add_span(f"chat {model}", names | ({} if error else response_attributes) | dict(values), ms=400)
        usage = (None, None, None) if error else (1200, 80, 0.0038)
        self.calls.append(ModelCallRecord(span_id, self.agent, model, start_time, *usage))
        if error:
            self._fail_last_span(error, model=model, **{"error_class": "rate_limit"} | details)
        return span_id

    def add_exchange(self, request, answer):
        """Add the request to the root, and a model call with the answer."""

        def encode_messages(role, text):
            return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

        self.spans[0].attributes.extend(encode_attributes({"gen_ai.input.messages": encode_messages("user", request)}))
        return self.add_model_call(values={"gen_ai.output.messages": encode_messages("assistant", answer)})

    def add_retry_chain(self, tool, error, *, failures=2):
        attempts = [self.add_tool_call(tool, error=error, recovered=True) for _ in range(failures)] + [
            self.add_tool_call(tool)
        ]
        for number, span in enumerate(self.spans[-len(attempts) :], 1):
            span.attributes.extend(
                encode_attributes({"triage.retry.chain": attempts[0], "triage.retry.attempt": number})
            )
        self.retries.append(
            RetryRecord(kind="tool", name=tool, attempts=len(attempts), outcome="recovered", span_ids=attempts)
        )
        return attempts

    def add_finding(self, *span_ids, **changes):
        fields = {"trace_id": self.id, "run_id": self.root, "agent": self.agent, "time": rfc3339(self._start)}
        self.findings.append(build_finding(**fields | {"evidence": {"span_ids": list(span_ids)}} | changes))
        return self.findings[-1].finding.id

    def encode_payload(self):
        resource = {"attributes": encode_attributes({"service.name": "shop"})}
        request = ExportTraceServiceRequest(
            resource_spans=[{"resource": resource, "scope_spans": [{"spans": self.spans}]}]
        )
        return request.SerializeToString()

    def build_events(self):
        return [*self.findings, self.build_closed_event()]

    def build_closed_event(self, *, replaces=(), **changes):
        verdict, status = "ok", "success"
        if self.errors:
            recovered = all(error.recovered for error in self.errors)
            verdict, status = ("recovered", "warning") if recovered else ("unrecovered", "failed")
        fields = {
            "trace_id": self.id,
            "run_id": self.root,
            "name": self.spans[0].name,
            "agent": self.agent,
            "start": rfc3339(self._start),
            "duration_ms": (self._clock - self._start) / NANOS_PER_MS,
            "verdict": verdict,
            "status": status,
            "root_status": "ok",
            "failure_reason": None,
            "slow": False,
            "span_count": len(self.spans),
            "model_calls": len(self.calls),
            "retry_count": sum(chain.attempts - 1 for chain in self.retries),
            "errors": list(self.errors),
            "retries": self.retries,
            "findings": [event.finding for event in self.findings],
        }
        return RunClosed(build_run_closed(**fields | self.changes | changes).run, list(self.calls), list(replaces))

    def _fail_last_span(self, message, *, error_class="tool_error", recovered=False, tool=None, model=None):
        span = self.spans[-1]
        span.status.CopyFrom(Status(code=Status.STATUS_CODE_ERROR, message=message))
        annotations = {"class": error_class, "cause": "other", "code": "unknown", "origin": True}
        span.attributes.extend(encode_attributes({f"triage.error.{key}": value for key, value in annotations.items()}))
        span.attributes.extend(encode_attributes({"triage.recovered": recovered}))
        stacktrace = f'Traceback (most recent call last):\n  File "tools.py", line 7, in call\nValueError: {message}'
        exception = {"exception.type": "ValueError", "exception.message": message, "exception.stacktrace": stacktrace}
        span.events.add(name="exception", time_unix_nano=self._clock, attributes=encode_attributes(exception))
        self.errors.append(
            ErrorRecord(
                span_id=span.span_id.hex(),
                error_class=error_class,
                cause="other",
                code="unknown",
                message=message[:200],
                agent=self.agent,
                tool=tool,
                model=model,
                recovered=recovered,
                time=rfc3339(span.start_time_unix_nano),
            )
        )


def build_healthy_trace(agent="support", **options):
    trace = Trace(agent, **options)
    trace.add_model_call()
    trace.add_tool_call("search")
    return trace


def build_failing_trace(agent="support", error="card declined", **options):
    """Build a run whose last span failed, with one finding."""
    trace = Trace(agent, **options)
    trace.add_model_call()
    failed = trace.add_tool_call("refund", error=error)
    trace.add_finding(failed, detector="faulty_tool", signals=["error"], tool="refund", title="refund failed once")
    return trace
