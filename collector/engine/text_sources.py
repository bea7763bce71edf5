"""Locates a run's request and answer, so that a reader of stored spans need not assemble the run again."""

from collector.model import Span
from collector.records import TextSources
from collector.run import Run


def find_text_sources(run: Run) -> TextSources:
    request_span_ids = [
        span.id.hex() for span in list_opening_spans(run) if not span.lacks_prompt and has_prompt_attributes(run, span)
    ]
    if (answer := run.answer) is not None:
        for span in reversed(run.spans):
            if span.text == answer:
                return TextSources(request_span_ids, span.id.hex())
    return TextSources(request_span_ids, None)


def list_opening_spans(run: Run) -> list[Span]:
    """The spans up to the end of the first model call. The first one with a prompt has the run's request."""
    end = None
    for call in run.model_calls:
        if not call.role:
            end = call.end
            break
    spans = []
    for span in run.spans:
        if end is not None and span.start > end:
            break
        if span.role != "embedding":
            spans.append(span)
    return spans


def has_prompt_attributes(run: Run, span: Span) -> bool:
    """Whether the input of `span` is a prompt. Any other span can have one only in its log records."""
    return span.kind in {"agent", "model"} or (span is run.root and span.kind != "tool")
