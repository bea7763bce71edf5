"""Turns each run of a trace into a transcript."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from collector.engine.assembly import RunAssembler
from collector.engine.text_sources import has_prompt_attributes, list_opening_spans
from collector.model import Failure, Span
from collector.run import Run
from collector.transcript import Step, Transcript
from collector.transcripts.trace_content import TraceContent, read_traces


def build_transcripts(
    trace_payloads: Iterable[bytes], log_payloads: Iterable[bytes] = (), *, with_steps: bool = True
) -> list[Transcript]:
    """Return a transcript for each run in the protobuf requests. `log_payloads` must be valid.

    Without steps, a run's root, its first and last model call and its last tool call are sufficient input.
    """
    transcripts = []
    for trace_id, trace in read_traces(trace_payloads, log_payloads).items():
        assembler = RunAssembler(trace_id, trace.resolve_spans())
        runs = [assembler.build_run(group, live=False) for group in assembler.groups if group.is_run]
        transcripts += [_build_transcript(run, trace, with_steps) for run in sorted(runs, key=attrgetter("start"))]
    return transcripts


def _build_transcript(run: Run, trace: TraceContent, with_steps: bool) -> Transcript:
    request = _find_request(run, trace)
    transcript = Transcript(
        trace_id=run.trace_id.hex(),
        run_id=run.first.id.hex(),
        agent=run.agent,
        request=request.text if request else None,
        answer=trace.get_text(run.answer),
        steps=[],
    )
    if with_steps:
        steps = transcript.steps = [*([request] if request else []), *_iter_steps(run, trace, transcript.request)]
        if transcript.answer and not any(step.kind == "reply" and step.text == transcript.answer for step in steps):
            steps.append(Step(kind="reply", span_id=transcript.run_id, agent=run.agent, text=transcript.answer))
    return transcript


def _find_request(run: Run, trace: TraceContent) -> Step | None:
    """The root's input comes first, because a framework may wrap the request in a template for the model."""
    for span in list_opening_spans(run):
        if prompt := (trace.read_prompt if has_prompt_attributes(run, span) else trace.read_logged_prompt)(span):
            return Step(kind="request", span_id=span.id.hex(), agent=run.agent, text=prompt)
    return None


def _iter_steps(run: Run, trace: TraceContent, last_prompt: str | None) -> Iterator[Step]:
    is_turn_complete = False
    for call in sorted(run.model_calls + run.tool_calls, key=attrgetter("start")):
        if call.role == "embedding":
            continue
        step = Step(
            kind="reply", span_id=call.id.hex(), agent=run.agent_of(call), error=_describe_failure(call.failure)
        )
        if call.kind == "model" and is_turn_complete and (prompt := trace.read_prompt(call)) not in (None, last_prompt):
            yield Step(kind="request", span_id=step.span_id, agent=step.agent, text=(last_prompt := prompt))
        is_turn_complete = _is_final_reply(call) and call.id not in run.enclosing
        if call.kind == "tool" and (call.role != "answer" or call.failure):
            step.kind, step.tool = "tool_call", call.subject
            step.arguments, step.result = trace.get_arguments(call), trace.get_result(call)
            yield step
        elif call.text or call.failure or call.kind == "tool" or _is_final_reply(call):
            step.text = trace.get_text(call.text)
            yield step


def _is_final_reply(call: Span) -> bool:
    return call.kind == "model" and not call.requests and call.finish != "tool_call" and not call.failure


def _describe_failure(failure: Failure | None) -> str | None:
    if failure is None:
        return None
    error_type = failure.exception_type or failure.error_type
    return failure.message or error_type or failure.code or "failed without a message"
