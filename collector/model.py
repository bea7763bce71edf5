"""The facts of one span, free of any convention's names. An open run keeps these, and not the span.

The checkpoint stores these structs by position: add fields at the end, with a default.
"""

from operator import attrgetter
from typing import Literal

from msgspec import Struct, structs

from collector.support.digests import compute_stable_digest
from collector.support.structs import enable_slot_assignment

Kind = Literal["agent", "model", "tool", "step"]

Role = Literal[
    "",
    "chain",  # a step that is a workflow span when nothing of its framework lies above it
    "guardrail",
    "evaluator",
    "embedding",  # a model call that gives no reply: also speech, images and unknown operations
    "attempt",  # a failed try inside a model span
    "answer",  # a tool that only carries the final answer
    "handoff",
    "retrieval",  # a step that searches for documents
    "infrastructure",  # a step that is an HTTP, RPC, messaging or database operation, and no local root
    "note",  # a log line, an early copy or a grouping: forwarded, and never work
]

Finish = Literal["stop", "tool_call", "length", "filter", "abnormal", "limit", "pause", "cancel"]

Anomaly = Literal[
    "",
    "unrecognized",  # its attributes suggest a model or tool call, in no supported convention
    "overwritten",  # an agent span to which a model client wrote its own attributes
    "remote",  # the client side of a call to an agent or a tool server, whose spans are expected under it
]

SELF_HOSTED = "self_hosted"
"""The provider of an open-weight model that is served from a private address."""

NO_ARGUMENTS = 0
"""The digest of arguments that were captured and are empty."""

REPLY_EXCERPT = 1000
"""Characters kept from each end of a reply."""

CLOCK_TOLERANCE = 1_000_000
"""Nanoseconds by which sequential spans may overlap: JavaScript takes start times in whole milliseconds."""


class Source(Struct, frozen=True, array_like=True, gc=False):
    """Who sent a span."""

    service: str = "unknown_service"
    environment: str | None = None
    version: str | None = None
    library: str = ""
    """The instrumentation scope's name."""


@enable_slot_assignment
class Failure(Struct, array_like=True, gc=False):
    """What a span says about going wrong. It may turn out to be control flow."""

    raised: bool
    """The status is ERROR. Otherwise an attribute, a result or a finish reason tells of it."""
    message: str = ""
    """Empty where the text is absent or hidden."""
    exception_type: str = ""
    error_type: str = ""
    code: str = ""
    """An explicit `error_code`."""
    http_status: int | None = None
    grpc_status: str = ""
    """A status name, such as `DEADLINE_EXCEEDED`."""
    throttled: bool = False
    """A `status` attribute says `rate_limited`."""


class FailedAttempts(Struct, array_like=True, gc=False):
    """The failed attempts at a step that are recorded as events on its span, and have no spans of their own."""

    count: int
    last_failure: Failure


class Declared(Struct, array_like=True, gc=False):
    """What the application says of its own run, in `triage.declared.*`."""

    status: str | None = None
    failure_reason: str | None = None
    span_count: int | None = None
    evaluation_count: int | None = None


@enable_slot_assignment
class Span(Struct, array_like=True, gc=False):
    """None always means unknown: not captured, or redacted."""

    id: bytes
    parent_id: bytes
    name: str
    start: int
    end: int
    source: Source
    local_root: bool = False
    """It has no parent, or one in another process."""
    kind: Kind = "step"
    role: Role = ""
    subject: str | None = None
    """The agent's, tool's or model's name. For a model, the one that answered, else the one asked."""
    agent: str | None = None
    """An agent name of its own; `Run.agent_of` also inherits one."""
    conversation_id: str | None = None
    failure: Failure | None = None
    caught: str | None = None
    """The type of an exception recorded on a span that did not fail."""
    call_id: str | None = None
    arguments: int | None = None
    """A digest, the same whatever the key order and white space."""
    result: str | int | None = None
    """An excerpt, or its digest once settled. Compare results through `result_digest`."""
    requested_model: str | None = None
    provider: str | None = None
    input_tokens: int | None = None
    """Cached tokens included."""
    output_tokens: int | None = None
    """Reasoning tokens included."""
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    finish: Finish | None = None
    text: str | None = None
    """The start and end of a model's reply, or of the answer that an agent or an answer tool reports."""
    requests: tuple[str, ...] = ()
    """The tools that a reply asks for."""
    compacted: bool = False
    evaluations: int = 0
    declared: Declared | None = None
    enriched: bool = False
    """It has passed through a spantriage before."""
    user_id: str | None = None
    failed_evaluations: tuple[str, ...] = ()
    """The sorted names of the evaluation results with a failing label."""
    document_count: int | None = None
    """How many documents a retrieval returned."""
    has_earlier_turns: bool = False
    """An agent or a final reply continues a conversation."""
    earlier_tools: tuple[str, ...] | None = None
    """The tools that succeeded in earlier turns, according to the input messages of a final reply."""
    input_audio_tokens: int | None = None
    """Included in `input_tokens`."""
    output_audio_tokens: int | None = None
    anomaly: Anomaly = ""
    requested_arguments: dict[str, int | None] | None = None
    """By tool, the digest of the arguments that a reply requests. None for a tool whose requests differ."""
    failed_attempts: FailedAttempts | None = None
    lacks_prompt: bool = False
    """It has no event, and no attribute that can hold a user message."""

    def follows(self, earlier: Span) -> bool:
        return self.start > earlier.start and self.start + CLOCK_TOLERANCE >= earlier.end

    def result_digest(self) -> int | None:
        if isinstance(self.result, str):
            self.result = compute_stable_digest(self.result)
        return self.result

    def joined(self, other: Span) -> Span:
        """This span, with what only another description of the same call knows."""
        span = structs.replace(self)
        for name, own, others in zip(SHARED_FACTS, _get_shared_facts(self), _get_shared_facts(other), strict=True):
            if own is not others and own in _UNKNOWN:
                setattr(span, name, others)
        if not other.id:
            # A log record has no span of its own to carry a failure.
            span.failure = self.failure or other.failure
        if self.finish == "stop" and other.finish:
            span.finish = other.finish
        if other.failed_evaluations:
            span.failed_evaluations = tuple(sorted({*self.failed_evaluations, *other.failed_evaluations}))
        span.has_earlier_turns = self.has_earlier_turns or other.has_earlier_turns
        return span


_UNKNOWN = (None, ())
SHARED_FACTS = (
    "subject",
    "call_id",
    "arguments",
    "result",
    "requested_model",
    "provider",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "finish",
    "text",
    "requests",
    "earlier_tools",
    "input_audio_tokens",
    "output_audio_tokens",
    "requested_arguments",
)
_get_shared_facts = attrgetter(*SHARED_FACTS)
