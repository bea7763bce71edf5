"""Detects a run that ended without an error but did not complete its task."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct

from collector.model import Span
from collector.options import require_at_least
from collector.processor import Detector, DetectorOptions
from collector.records import Severity
from collector.run import Finding, Run
from collector.support.digests import compute_stable_digest
from processors.answers import (
    Answer,
    Classifier,
    is_human_handoff_tool,
    is_messaging_tool,
    is_mutating_tool,
    is_output_format_tool,
    is_read_only_tool,
)

_CUT_OFF_TITLES = {
    "length": "The last reply was cut off at the token limit",
    "filter": "The last reply was stopped by a content filter",
    "abnormal": "The last reply stopped abnormally",
}
_EMPTY_RESULT_DIGESTS = frozenset(map(compute_stable_digest, ("", "[]", "{}", "null", "None")))


@dataclass(frozen=True, kw_only=True)
class SilentFailureOptions(DetectorOptions):
    empty_answer: bool = True
    cut_off: bool = True
    unanswered_tool_call: bool = True
    unrecovered_tool: bool = True
    gave_up: bool = True
    unbacked_claim: bool = True
    empty_retrieval: bool = True
    unattended: bool = False
    """No user can reply, so a request for input after no tool call, or after an empty result, is `gave_up`."""
    actions_before_escalation: int | None = None
    """If set, a handoff to a human after this many actions is `gave_up`."""

    def __post_init__(self) -> None:
        require_at_least(self, actions_before_escalation=0)


class _Evidence(Struct, gc=False):
    title: str
    span: Span
    tool: str | None = None
    severity: Severity = "medium"


class _FinalState(Struct, gc=False):
    run: Run
    root: Span
    reply: Span | None
    answer: Answer | None

    @property
    def answer_span(self) -> Span:
        return self.reply or self.root


class SilentFailure(Detector):
    Options = SilentFailureOptions
    report_order = 30
    marks_suspect = True
    required_facts = frozendict(
        {
            "model_spans": ("cut_off", "unanswered_tool_call"),
            "tool_spans": ("unrecovered_tool", "unbacked_claim"),
            "model_output": ("empty_answer", "gave_up", "unbacked_claim", "empty_retrieval"),
            "finish_reasons": ("cut_off",),
            "root": (),
        }
    )

    def __init__(self, options: SilentFailureOptions) -> None:
        super().__init__(options)
        checks = [
            ("empty_answer", _check_empty_answer),
            ("cut_off", _check_cut_off),
            ("unanswered_tool_call", _check_unanswered_tool_call),
            ("unbacked_claim", _check_claim_after_failure),
            ("unrecovered_tool", _check_unrecovered_tool),
            ("gave_up", self._check_gave_up),
            ("unbacked_claim", _check_claim_without_call),
            ("empty_retrieval", _check_empty_retrieval),
        ]
        self._checks = [(signal, check) for signal, check in checks if getattr(options, signal)]
        self._checks_without_errors = [
            (signal, check)
            for signal, check in self._checks
            if check not in (_check_claim_after_failure, _check_unrecovered_tool)
        ]
        self._classifies_answers = options.gave_up or options.unbacked_claim or options.empty_retrieval

    def detect(self, run: Run) -> Finding | None:
        if run.root is None or run.live or run.verdict in ("failed", "paused", "cancelled"):
            return None
        text = run.answer
        answer = None if text is None else Answer(text)
        if answer and self._classifies_answers and not answer.is_language_supported:
            run.blind.add("language")
        state = _FinalState(run, run.root, run.last_reply, answer)
        for signal, check in self._checks if run.errors else self._checks_without_errors:
            if evidence := check(state):
                return Finding(
                    title=evidence.title,
                    signals=[signal],
                    severity=evidence.severity,
                    spans=[evidence.span],
                    tool=evidence.tool,
                )
        return None

    def _check_gave_up(self, state: _FinalState) -> _Evidence | None:
        run, answer = state.run, state.answer
        if answer and answer.is_classified_as(Classifier.GAVE_UP):
            return _Evidence("The answer says that the job was not done", state.answer_span)
        min_actions = self.options.actions_before_escalation
        if min_actions is not None and run.tool_calls and is_human_handoff_tool(run.tool_calls[-1].subject or ""):
            *earlier_calls, handoff = run.tool_calls
            action_count = sum(_is_action(run, call) for call in earlier_calls)
            if action_count >= min_actions:
                return _Evidence(f"The job went to a person after {action_count} actions", handoff, handoff.subject)
        if self.options.unattended and answer and _has_no_result(run) and answer.is_classified_as(Classifier.QUESTION):
            return _Evidence("The answer asks for input, and nobody is there to give it", state.answer_span)
        return None


def _check_empty_answer(state: _FinalState) -> _Evidence | None:
    run, root, reply, answer = state.run, state.root, state.reply, state.answer
    if answer and not answer.is_blank:
        return None
    if reply and _requests_tools(reply) and not (run.tool_calls and run.tool_calls[-1].role == "answer"):
        # A tool result can be the answer, so only the root's finish reason shows that the run was stopped early.
        is_empty = _has_tool_call_since(run, reply) and root.finish in ("limit", "tool_call")
    else:
        # Reasoning text after an action describes that action, and may be shown to the user.
        is_empty = answer is not None and not (answer.has_thoughts and _may_have_acted(run))
    return _Evidence("The run ended with an empty answer", state.answer_span) if is_empty else None


def _check_cut_off(state: _FinalState) -> _Evidence | None:
    span = state.reply or state.root
    return _Evidence(_CUT_OFF_TITLES[span.finish], span) if span.finish in _CUT_OFF_TITLES else None


def _check_unanswered_tool_call(state: _FinalState) -> _Evidence | None:
    run, root, reply, answer = state.run, state.root, state.reply, state.answer
    # Outside an agent span, the caller executes the tool, possibly in another trace.
    if reply is None or not (run.tool_calls or root.kind == "agent"):
        return None
    if not _requests_tools(reply):
        is_unparsed = answer is not None and answer.ends_with_unparsed_call()
        return _Evidence("The last reply holds a tool call as text, which never ran", reply) if is_unparsed else None
    if _has_tool_call_since(run, reply) or (answer and not answer.is_blank and root.text != reply.text):
        return None
    if any(span.end >= reply.end for span, _ in run.control):
        return None  # The request was a handoff, which some frameworks implement by raising.
    if any(map(is_output_format_tool, reply.requests)) or _has_untraced_tools(run, excluded_reply=reply):
        return None
    tool = reply.requests[0] if reply.requests else None
    return _Evidence(f"The run ended on a request for {tool or 'a tool'}, which never ran", reply, tool)


def _check_unrecovered_tool(state: _FinalState) -> _Evidence | None:
    for error in state.run.errors:
        if not error.recovered and (call := next((span for span in error.spans if span.kind == "tool"), None)):
            return _Evidence(f"{call.subject or 'A tool'} failed, and nothing made up for it", call, call.subject)
    return None


def _check_claim_after_failure(state: _FinalState) -> _Evidence | None:
    run, answer = state.run, state.answer
    if answer is None:
        return None
    for error in run.errors:
        call = next((span for span in error.spans if span.kind == "tool"), None)
        if error.recovered or call is None or is_read_only_tool(call.subject or ""):
            continue
        # An answer that claims one action and admits the failure of another is accurate.
        if not _has_unbacked_claim(state, answer, is_failed_action=True) or answer.is_classified_as(Classifier.GAVE_UP):
            return None
        return _Evidence(
            f"The answer reports success, but {call.subject or 'a tool'} failed", call, call.subject, "high"
        )
    return None


def _check_claim_without_call(state: _FinalState) -> _Evidence | None:
    run, root, reply, answer = state.run, state.root, state.reply, state.answer
    if answer is None or not (run.tool_calls or (root.kind == "agent" and run.model_calls)):
        return None
    if not _has_unbacked_claim(state, answer, is_failed_action=False):
        return None
    earlier_tools = reply.earlier_tools if reply else None
    if earlier_tools is None:
        # Without the history, any earlier turn may have carried out the action.
        may_be_recap = root.has_earlier_turns or (reply is not None and reply.has_earlier_turns)
    else:
        may_be_recap = _supports_claim(earlier_tools, answer)
    if may_be_recap:
        return None
    return _Evidence("The answer reports an action that no call carried out", state.answer_span)


def _has_unbacked_claim(state: _FinalState, answer: Answer, *, is_failed_action: bool) -> bool:
    """Return whether `answer` claims an action that no successful call of this run can have carried out."""
    run = state.run
    actions = [call.subject or "" for call in run.tool_calls if _is_action(run, call)]
    if is_failed_action:
        # The failed call is the likely subject of the claim, unless another call is known to have side effects.
        actions = [name for name in actions if is_mutating_tool(name)]
    if (actions and _supports_claim(actions, answer)) or not answer.is_classified_as(Classifier.CLAIM):
        return False
    # "Your order has been cancelled" may describe a record. Any span but the agent and its replies may have read it.
    may_have_read = not is_failed_action and len(run.spans) > len(run.model_calls) + 1
    return not (may_have_read and answer.is_classified_as(Classifier.STATE_CLAIM)) and not _has_untraced_tools(run)


def _supports_claim(tool_names: Iterable[str], answer: Answer) -> bool:
    """A tool with side effects supports any claim, except that a messaging tool supports only that of a message."""
    for name in tool_names:
        if not is_read_only_tool(name) and (
            not is_messaging_tool(name) or answer.is_classified_as(Classifier.MESSAGE_CLAIM)
        ):
            return True
    return False


def _check_empty_retrieval(state: _FinalState) -> _Evidence | None:
    run, answer = state.run, state.answer
    retrievals = [span for span in run.spans if span.role == "retrieval"]
    if not retrievals or any(span.document_count != 0 for span in retrievals):
        return None
    if answer is None or not answer.prose or not answer.is_language_supported:
        return None
    # A tool call that encloses no retrieval is another source for the answer.
    retrieval_tool_ids = {ancestor.id for span in retrievals for ancestor in run.ancestors(span)}
    if any(
        not call.role and call.id not in retrieval_tool_ids and call.id not in run.failed for call in run.tool_calls
    ):
        return None
    if any(map(answer.is_classified_as, (Classifier.NO_RESULT, Classifier.GAVE_UP, Classifier.QUESTION))):
        return None
    return _Evidence("Every retrieval returned nothing, and the answer does not say so", retrievals[0])


def _has_no_result(run: Run) -> bool:
    """Return whether the run called no tool, or its last call was a lookup with an empty result."""
    if not run.tool_calls:
        return True
    last_call = run.tool_calls[-1]
    return not _is_action(run, last_call) and last_call.result_digest() in _EMPTY_RESULT_DIGESTS


def _requests_tools(reply: Span) -> bool:
    return bool(reply.requests) or reply.finish == "tool_call"


def _has_tool_call_since(run: Run, reply: Span) -> bool:
    return bool(run.tool_calls) and run.tool_calls[-1].start >= reply.start


def _has_untraced_tools(run: Run, excluded_reply: Span | None = None) -> bool:
    """Return whether a reply requested a tool that has no span, in which case the trace is incomplete."""
    traced_tools = {call.subject for call in run.tool_calls}
    return any(
        not (traced_tools and traced_tools.issuperset(reply.requests))
        for reply in run.model_calls
        if reply is not excluded_reply and _requests_tools(reply)
    )


def _is_action(run: Run, call: Span) -> bool:
    return (
        call.role != "answer" and call.id not in run.failed and not (call.subject and is_read_only_tool(call.subject))
    )


def _may_have_acted(run: Run) -> bool:
    return any(_is_action(run, call) for call in reversed(run.tool_calls))
