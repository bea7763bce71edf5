"""A run as processors see it: its spans' facts, and what the processors before them concluded."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct, field

from collector.model import CLOCK_TOLERANCE, Kind, Span
from collector.records import Severity, Status, Verdict
from collector.support.structs import enable_slot_assignment

AttributeValue = str | bool | int | float | tuple[str, ...]
Attributes = dict[str, AttributeValue]
Control = Literal["pause", "cancel", "handoff"]


@enable_slot_assignment
class Error(Struct, eq=False, gc=False):
    """One failure, however many spans it marked on its way up."""

    spans: list[Span]
    """The origin, then the ancestors that it passed through."""
    error_class: str
    cause: str
    code: str
    message: str
    correctable: bool = False
    """Other arguments could cure it."""
    recovered: bool | None = None


class Chain(Struct):
    """Two or more attempts at one thing, all but the last failed."""

    kind: Kind
    name: str | None
    attempts: list[Span]
    recovered: bool
    grouped: bool = False
    """The attempts go out under one added span."""


class Fallback(Struct):
    failed: list[Span]
    answered: Span


class Finding(Struct, kw_only=True):
    """What a detector saw. Put only names, counts and ids in it: it goes to chat rooms and pagers."""

    title: str
    signals: list[str]
    severity: Severity
    spans: Sequence[Span]
    """The evidence, earliest first. The first span fixes the finding's id."""
    tool: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    detector: str = ""
    """Filled in with the name that the detector is registered under."""
    counted: bool = True
    """False if it is about the telemetry, not the agent: it opens no incident and is in no detector count."""
    pages: bool = True
    """False while the evidence is too weak to page someone. It applies to live findings only."""
    marks_suspect: bool = False
    """True if it shows that the task was not completed. From `medium` up, it makes the verdict `suspect`."""


class Outcome(Struct, frozen=True, gc=False):
    verdict: Verdict | None = None
    status: Status | None = None
    failure_reason: str | None = None


@enable_slot_assignment
class Actor(Struct, eq=False, gc=False):
    """One agent's line of work: an invocation, with any that repeat it one after another."""

    name: str | None
    span: Span | None
    """None for work that lies under no agent span."""
    group: int
    """Which part of the trace it belongs to, for assembly."""
    delegated: bool = False
    """It works inside a tool call, so its replies are not the run's answer."""


@enable_slot_assignment
class Run(Struct, kw_only=True, eq=False, gc=False):
    trace_id: bytes
    by_id: dict[bytes, Span]
    """Every open span of the trace, other runs' too."""
    actors: dict[bytes, Actor]
    """By span id."""
    root: Span | None = None
    agent: str = ""
    spans: list[Span] = field(default_factory=list)
    """By start time, parents first."""
    model_calls: list[Span] = field(default_factory=list)
    """In order. A call that was instrumented twice is its outer span, with the facts of both."""
    tool_calls: list[Span] = field(default_factory=list)
    usage_spans: list[Span] = field(default_factory=list)
    """The agent spans whose token totals count, because no model call under them has any."""
    enclosing: dict[bytes, Span] = field(default_factory=dict)
    """The model or tool span that a span lies inside, within one agent."""
    suspects: list[Span] = field(default_factory=list)
    """The spans with a failure or a caught exception."""
    fragment: bool = False
    """No run at all: spans outside any, or part of one that another service owns."""
    live: bool = False
    """More spans may come."""
    is_incomplete: bool = False
    """The engine evicted facts of this run, so the verdict is a guess."""

    # What processors conclude.
    errors: list[Error] = field(default_factory=list)
    failed: dict[bytes, Error] = field(default_factory=dict)
    """By the id of every span that an error marked."""
    control: list[tuple[Span, Control]] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    retried: set[bytes] = field(default_factory=set)
    """Failed spans that a retry, a correction or a fallback answered."""
    verdict: Verdict | None = None
    status: Status | None = None
    failure_reason: str | None = None
    derived_outcome: Outcome = Outcome()
    """The three values above as `update_verdict` last derived them. A value that differs is another processor's."""
    slow: bool = False
    costs: dict[bytes, float] = field(default_factory=dict)
    """By model call; one with no known price is absent."""
    cost_usd: float | None = None
    findings: list[Finding] = field(default_factory=list)
    blind: set[str] = field(default_factory=set)
    """Why a detector abstained, such as `language`. Added to the record's `blind`."""
    attributes: Attributes = field(default_factory=dict)
    """To add to the root."""
    annotations: dict[bytes, Attributes] = field(default_factory=dict)
    faults: list[tuple[str, Exception]] = field(default_factory=list)
    """Exceptions that a processor caught from its own plugins, by plugin name. The engine logs and counts them."""

    @property
    def first(self) -> Span:
        """The span that names the run."""
        return self.root or self.spans[0]

    @property
    def start(self) -> int:
        return self.first.start

    @property
    def end(self) -> int:
        return self.root.end if self.root else max(span.end for span in self.spans)

    @property
    def replies(self) -> list[Span]:
        """The model calls that answered."""
        return [call for call in self.model_calls if not call.role and not (call.failure and call.failure.raised)]

    @property
    def last_reply(self) -> Span | None:
        """The last reply that was not given inside a tool."""
        for call in reversed(self.model_calls):
            if not call.role and not self.actors[call.id].delegated and call.id not in self.enclosing:
                return call
        return None

    @property
    def answer(self) -> str | None:
        """What the user was told at the end. None where it was not captured, or the run ended on something else."""
        reply = self.last_reply
        if self.tool_calls and (tool := self.tool_calls[-1]).role == "answer" and not (reply and reply.follows(tool)):
            return tool.text
        if reply and not reply.requests and reply.finish != "tool_call" and reply.text is not None:
            return reply.text
        return self.root.text if self.root and self.root.kind == "agent" else None

    def agent_of(self, span: Span) -> str:
        return span.agent or self.actors[span.id].name or self.agent

    def by_actor(self, calls: list[Span]) -> list[list[Span]]:
        """The calls of each agent, in order."""
        groups: dict[tuple[Actor, str | None], list[Span]] = {}
        for call in calls:
            groups.setdefault((self.actors[call.id], call.agent), []).append(call)
        return list(groups.values())

    def ancestors(self, span: Span) -> Iterator[Span]:
        while parent := self.by_id.get(span.parent_id):
            yield (span := parent)

    def model_call_after(self, span: Span) -> Span | None:
        """The first model call that can have seen how the span ended."""
        earliest = max(span.end - CLOCK_TOLERANCE, span.start + 1)
        index = bisect_left(self.model_calls, earliest, key=_START)
        return self.model_calls[index] if index < len(self.model_calls) else None

    def model_call_between(self, earlier: Span, later: Span) -> bool:
        call = self.model_call_after(earlier)
        return call is not None and call.start <= later.start

    def annotate(self, span: Span, attributes: Attributes) -> None:
        """Add attributes to a span that has not gone out yet. Healthy spans have, unless they are agents or retries."""
        if known := self.annotations.get(span.id):
            known.update(attributes)
        else:
            self.annotations[span.id] = dict(attributes)


_START = attrgetter("start")
