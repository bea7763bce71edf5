import re
from functools import cache

import msgspec
import pytest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from collector.options import ConfigErrors
from collector.otlp.schema import get_schema
from collector.otlp.views import count_items
from collector.records import RunClosed
from collector.semconv import convert_attributes
from collector.semconv.redaction import RedactionError, Redactor
from collector.semconv.registry import FACT_KEYS
from collector.support.option_parser import parse_options
from collector.support.redact_options import RedactOptions
from collector.testing import Timeline, agent, chat, request_of, spans_of, tool
from tests.support.recordings import load_recordings
from tests.support.scenarios import SETUPS, build_payload, load_scenarios

MARKER = "plantedmarker"
SENSITIVE_VALUES = ["ann@example.com", "4111 1111 1111 1111", "+44 20 7946 0958", "sk-proj-Zq81xVb7Lm20PwKd93Tt"]
CONTENT_KEYS = {*FACT_KEYS[fact] for fact in ("arguments", "result", "prompt", "messages", "text", "error_message")}
NAME_KEY = re.compile(r".*(?:name|\.id|_id|\.system|\.type|\.version|functionId)")


def create_redactor(*, mask_credentials=False, **options):
    return Redactor(parse_options(RedactOptions, options), mask_credentials=mask_credentials)


@cache
def load_payloads(signal):
    """One request per set-up."""
    payloads = [b"".join(build_payload(setup, name, signal) for name in load_scenarios(setup)) for setup in SETUPS]
    if signal == "traces":
        payloads += [b"".join(recording.decode_payloads()) for recording in load_recordings().values()]
    return [payload for payload in payloads if payload]


def iter_items(signal, request):
    resources, scopes, items = (field.name for field in get_schema(signal).nesting)
    for resource in getattr(request, resources):
        for scope in getattr(resource, scopes):
            yield from getattr(scope, items)


def plant_in_value(value, text, *, is_content):
    """Plant `text` in content, and in any other string with several words."""
    if value.HasField("string_value") and (
        is_content or " " in value.string_value.replace('": ', "").replace(', "', "")
    ):
        head, separator, tail = value.string_value.rpartition('": "')
        value.string_value = f"{head}{separator}{text} {tail}"
    for item in [*value.array_value.values, *(member.value for member in value.kvlist_value.values)]:
        plant_in_value(item, text, is_content=is_content)


def plant_in_request(signal, payload, text):
    request = get_schema(signal).request.FromString(payload)
    for item in iter_items(signal, request):
        for attribute in [*item.attributes, *[*event.attributes for event in getattr(item, "events", ())]]:
            if not NAME_KEY.fullmatch(attribute.key):
                plant_in_value(attribute.value, text, is_content=attribute.key in CONTENT_KEYS)
        if signal == "logs":
            plant_in_value(item.body, text, is_content=True)
        elif item.status.message:
            item.status.message += f" {text}"
    return request.SerializeToString()


@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_marker_in_recorded_content_does_not_survive_remove(signal):
    redactor = create_redactor(content="remove")
    planted = [plant_in_request(signal, payload, MARKER) for payload in load_payloads(signal)]

    redacted = [redactor.redact_request(signal, payload) for payload in planted]

    assert b"".join(planted).count(MARKER.encode()) > 100
    assert (
        re.findall(rb"(?s).{0,80}" + MARKER.encode(), b"".join(each for each in redacted if MARKER.encode() in each))
        == []
    )
    assert list(map(count_items, redacted)) == list(map(count_items, planted))


@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_addresses_cards_and_keys_in_recorded_content_do_not_survive_mask(signal):
    redactor = create_redactor(content="mask")
    payloads = load_payloads(signal)[:: 9 if signal == "traces" else 1]
    planted = b"".join(plant_in_request(signal, payload, ", ".join(SENSITIVE_VALUES)) for payload in payloads)

    redacted = redactor.redact_request(signal, planted)

    assert [value for value in SENSITIVE_VALUES if value.encode() in planted] == SENSITIVE_VALUES
    assert [value for value in SENSITIVE_VALUES if value.encode() in redacted] == []


def test_credential_masking_changes_no_recording():
    redactor = create_redactor(mask_credentials=True)
    parse = get_schema("traces").request.FromString

    for payload in load_payloads("traces"):
        assert parse(redactor.redact_request("traces", payload)) == parse(payload)


def create_attribute(key, text):
    return KeyValue(key=key, value=AnyValue(string_value=text))


def build_request(signal, key, text):
    """A request with the attribute, or the text, in every field that can hold one."""
    attributes = [create_attribute(key, text)]
    resources, scopes, items = (field.name for field in get_schema(signal).nesting)
    points = {"data_points": [{"attributes": attributes}]}
    sampled_points = {"data_points": [{"attributes": attributes, "exemplars": [{"filtered_attributes": attributes}]}]}
    item_list = {
        "traces": [
            {"attributes": attributes, "events": [{"attributes": attributes}], "links": [{"attributes": attributes}]}
        ],
        "logs": [{"attributes": attributes, "body": {"kvlist_value": {"values": attributes}}}],
        "metrics": [
            {"metadata": attributes, "summary": points},
            *({kind: sampled_points} for kind in ("gauge", "sum", "histogram", "exponential_histogram")),
        ],
    }[signal]
    scope = {"scope": {"attributes": attributes}, items: item_list}
    resource = {"resource": {"attributes": attributes}, scopes: [scope]}
    return get_schema(signal).request(**{resources: [resource]}).SerializeToString()


FIELD_CASES = {
    "credential by key": ({"mask_credentials": True}, "http.request.header.x-api-key", MARKER),
    "credential in text": ({"mask_credentials": True}, "note", f"password={MARKER}"),
    "address": ({"content": "mask"}, "note", f"{MARKER}@example.com"),
    "pattern": ({"content": "mask", "patterns": ["planted[a-z]+"]}, "note", MARKER),
    "key": ({"keys": ["user.email"]}, "user.email", MARKER),
    "key inside JSON": ({"keys": ["user.email"]}, "metadata", f'{{"user.email": "{MARKER}"}}'),
    "unknown free text": ({"content": "remove"}, "note", f"a {MARKER}"),
    "one-word content": ({"content": "remove"}, "gen_ai.prompt", MARKER),
    "status description": ({"content": "remove"}, "otel.status_description", MARKER),
    "failure reason": ({"content": "remove"}, "triage.run.failure_reason", MARKER),
}


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
@pytest.mark.parametrize(("options", "key", "text"), FIELD_CASES.values(), ids=FIELD_CASES.keys())
def test_every_attribute_list_is_redacted(signal, options, key, text):
    payload = build_request(signal, key, text)

    redacted = create_redactor(**options).redact_request(signal, payload)

    assert MARKER.encode() not in redacted
    assert count_items(redacted) == count_items(payload)


def test_remove_keeps_annotations_usage_and_resource_labels():
    kept = {"triage.run.verdict": "suspect", "gen_ai.usage.input_tokens": 12, "gen_ai.agent.name": "support desk"}
    request = get_schema("traces").request.FromString(request_of(spans_of(agent(attributes={**kept, "amount": 12}))))
    request.resource_spans[0].resource.attributes.append(create_attribute("openinference.project.name", "shop"))
    next(iter_items("traces", request)).events.add(name=f"user asked {MARKER}")

    payload = create_redactor(content="remove").redact_request("traces", request.SerializeToString())

    (span,) = iter_items("traces", request.FromString(payload))
    assert convert_attributes(span.attributes) == {**kept, "gen_ai.operation.name": "invoke_agent"}
    assert [event.name for event in span.events] == ["[REDACTED]"]
    assert b"openinference.project.name" in payload


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"mask_credentials": True}, "bad password=[REDACTED]"), ({"content": "remove"}, "")],
)
def test_error_text_is_redacted_in_spans_and_records(options, expected_message):
    redactor = create_redactor(**options)
    error = f"bad password={MARKER}"
    timeline = Timeline().send(spans_of(agent(tool("login", error=error), error=error))).finish()

    events = [redactor.redact_event(event) for event in timeline.events]

    assert MARKER.encode() not in msgspec.json.encode(events) + redactor.redact_request(
        "traces", request_of(timeline.spans)
    )
    assert {error.message for event in events if isinstance(event, RunClosed) for error in event.run.errors} == {
        expected_message
    }


@pytest.mark.parametrize("options", [{"mask_credentials": True}, {"content": "mask"}, {"content": "remove"}], ids=str)
def test_credential_in_metadata_is_masked_in_annotations_and_records(options):
    redactor, key = create_redactor(**options), "sk-proj-Zq81xVb7Lm20PwKd93Tt"
    calls = [tool(f"login {key}", error="denied", attributes={"error.type": key}) for _ in range(2)]
    calls.append(chat(attributes={"gen_ai.request.model": key}))
    timeline = Timeline().send(spans_of(agent(*calls, attributes={"gen_ai.agent.name": key}))).finish()
    request = get_schema("traces").request.FromString(request_of(timeline.spans))
    request.resource_spans[0].scope_spans[0].scope.name = key
    span = next(iter_items("traces", request))
    span.trace_state = span.links.add().trace_state = f"vendor={key}"

    events = msgspec.json.encode([redactor.redact_event(event) for event in timeline.events])
    payload = redactor.redact_request("traces", request.SerializeToString())

    assert b"triage.error.code" in payload
    assert b'"retries":[{' in events
    assert key.encode() not in events + payload


@pytest.mark.parametrize(("error_type", "is_kept"), [(f"shop.{MARKER}", True), (f"no user {MARKER}", False)])
def test_remove_drops_an_error_type_that_is_a_message(error_type, is_kept):
    redactor = create_redactor(content="remove")
    timeline = (
        Timeline().send(spans_of(agent(tool("login", error="no", attributes={"error.type": error_type})))).finish()
    )

    events = msgspec.json.encode([redactor.redact_event(event) for event in timeline.events])
    payload = redactor.redact_request("traces", request_of(timeline.spans))

    assert (MARKER.encode() in events, MARKER.encode() in payload) == (is_kept, is_kept)


def test_invalid_request_raises():
    with pytest.raises(RedactionError, match="cannot redact a logs request of 3 bytes"):
        create_redactor(content="mask").redact_request("logs", b"\x0a\x05\x00")


def test_patterns_under_content_keep_are_a_config_error():
    with pytest.raises(ConfigErrors, match="patterns: requires content: mask"):
        create_redactor(patterns=["ORD-[0-9]+"])


@pytest.mark.parametrize("number", [30569309025904, 4111111111111111])
def test_card_number_in_an_integer_attribute_is_masked(number):
    payload = request_of(spans_of(agent(attributes={"order.pan": number})))

    request = get_schema("traces").request.FromString(create_redactor(content="mask").redact_request("traces", payload))

    [span] = iter_items("traces", request)
    assert convert_attributes(span.attributes)["order.pan"] == "[REDACTED]"
