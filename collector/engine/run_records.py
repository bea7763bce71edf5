"""Builds the records of a processed run."""

from collector.engine.calls import sum_tokens
from collector.engine.coverage import list_missing_fields
from collector.engine.text_sources import find_text_sources
from collector.model import Span
from collector.records import (
    ErrorRecord,
    FallbackRecord,
    FindingRecord,
    ModelCallRecord,
    RetryRecord,
    RunClosed,
    RunRecord,
    StrayError,
    rfc3339,
)
from collector.run import Chain, Error, Fallback, Run

_MAX_MESSAGE_CHARS = 200


def build_run_closed(run: Run, findings: list[FindingRecord], replaces: list[bytes], revision: int = 1) -> RunClosed:
    calls = [
        ModelCallRecord(
            call.id.hex(),
            run.agent_of(call),
            call.subject,
            rfc3339(call.start),
            call.input_tokens,
            call.output_tokens,
            run.costs.get(call.id),
            call.requested_model,
        )
        for call in run.model_calls
    ]
    replaced_ids = [run_id.hex() for run_id in replaces]
    text_sources = None if run.is_incomplete else find_text_sources(run)
    return RunClosed(_build_run_record(run, findings, revision), calls, replaced_ids, text_sources)


def build_stray_error(run: Run, error: Error) -> StrayError:
    source = error.spans[0].source
    return StrayError(run.trace_id.hex(), source.service, source.environment, _build_error_record(run, error))


def _build_run_record(run: Run, findings: list[FindingRecord], revision: int) -> RunRecord:
    first, root = run.first, run.root
    conversation_id, user_id = first.conversation_id or None, first.user_id or None
    for span in run.spans:
        if span.conversation_id and not conversation_id:
            conversation_id = span.conversation_id
        if span.user_id and not user_id:
            user_id = span.user_id
    input_tokens, output_tokens = sum_tokens(run.model_calls + run.usage_spans)
    retries = [_build_retry_record(chain) for chain in run.chains]
    duration_ms = round((run.end - first.start) / 1e6, 3)
    is_guess = root is None or run.is_incomplete
    retry_count = sum([retry.attempts - 1 for retry in retries]) if retries else 0
    repeated_count = len(run.tool_calls) - len({call.subject for call in run.tool_calls})
    # By position, since a call with over 15 keywords builds a dict, which doubles the cost of this function.
    return RunRecord(
        run.trace_id.hex(),
        first.id.hex(),
        first.name,
        run.agent,
        first.source.service,
        first.source.version,
        first.source.environment,
        conversation_id,
        rfc3339(first.start),
        duration_ms,
        run.verdict,
        is_guess,
        run.status,
        "missing" if root is None else "error" if root.failure and root.failure.raised else "ok",
        run.failure_reason,
        run.slow,
        len(run.spans),
        len(run.model_calls),
        len(run.tool_calls),
        retry_count,
        repeated_count,
        input_tokens,
        output_tokens,
        run.cost_usd,
        [_build_error_record(run, error) for error in run.errors],
        retries,
        [_build_fallback_record(fallback) for fallback in run.fallbacks],
        findings,
        list_missing_fields(run),
        revision,
        user_id,
    )


def _build_retry_record(chain: Chain) -> RetryRecord:
    return RetryRecord(
        kind="step" if chain.kind == "agent" else chain.kind,
        name=chain.name,
        attempts=len(chain.attempts),
        outcome="recovered" if chain.recovered else "exhausted",
        span_ids=_list_hex_ids(chain.attempts),
    )


def _build_fallback_record(fallback: Fallback) -> FallbackRecord:
    return FallbackRecord(
        failed_model=fallback.failed[-1].subject,
        to=fallback.answered.requested_model or fallback.answered.subject,
        span_ids=_list_hex_ids([*fallback.failed, fallback.answered]),
    )


def _build_error_record(run: Run, error: Error) -> ErrorRecord:
    origin = error.spans[0]
    calls = [span for span in error.spans if span.kind in {"tool", "model"}]
    call = calls[0] if calls else run.enclosing.get(origin.id)
    return ErrorRecord(
        span_id=origin.id.hex(),
        error_class=error.error_class,
        cause=error.cause,
        code=error.code,
        message=error.message[:_MAX_MESSAGE_CHARS],
        agent=run.agent_of(origin),
        tool=call.subject if call and call.kind == "tool" else None,
        model=call.subject if call and call.kind == "model" else None,
        recovered=error.recovered,
        time=rfc3339(origin.end),
    )


def _list_hex_ids(spans: list[Span]) -> list[str]:
    return [span.id.hex() for span in spans]
