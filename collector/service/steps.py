"""Runs an engine step by its journal code, and builds the journal record of its result."""

from typing import Any

import msgspec

from collector.engine import Engine, StepResult, StoreError
from collector.journal import Record, Step
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.validation import repair_and_count
from collector.otlp.wire import encode_request
from collector.semconv.logs import LogAttributes
from collector.service.event_codec import encode_events
from collector.support.faults import FaultCounter

CONGESTED = b"congested"
"""The input of a timer step during which senders were queued or refused."""

encode_step_input = msgspec.msgpack.Encoder(enc_hook=str).encode
_decode_log_attributes = msgspec.msgpack.Decoder(LogAttributes).decode
_decode_state_ids = msgspec.msgpack.Decoder(list[Any]).decode


def run_step(engine: Engine, step: int, time: float, payload: bytes = b"") -> StepResult:
    match step:
        case Step.ACCEPT_REQUEST:
            try:
                return engine.accept_request(payload, time)
            except MalformedRequestError, StoreError:
                raise
            except Exception as error:
                # Pass the request through, since a retry by the client would raise the same exception.
                engine.faults.record_fault("engine", error)
                request = repair_and_count("traces", payload)
                return StepResult(request.payload, request.items, export_result=request.export_result)
        case Step.PROCESS_TIMERS:
            return engine.process_timers(time, is_congested=payload == CONGESTED)
        case Step.EVICT_TRACES:
            return engine.close_runs(time, _decode_state_ids(payload))
        case Step.RELEASE_HELD_SPANS:
            return engine.release_held_spans(time, _decode_state_ids(payload))
        case Step.ADD_LOG_ATTRIBUTES:
            return engine.add_log_attributes(_decode_log_attributes(payload), time)
    return StepResult()


def build_record(
    step: int, time: float, payload: bytes, result: StepResult, faults: FaultCounter, *, with_events: bool
) -> Record:
    """Each received span is written once, in either `passed` or `taken`."""
    encoded_events, event_count = encode_events(result.events if with_events else [], faults)
    return Record(
        step,
        time,
        result.passed_count + result.released_count,
        event_count,
        result.passed,
        encode_request(result.taken.items()) if step == Step.ACCEPT_REQUEST else payload,
        result.encode_released_spans(),
        encoded_events,
    )
