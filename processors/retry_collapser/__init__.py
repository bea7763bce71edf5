"""Joins attempts at one tool, model or step into chains, and finds fallbacks."""

from dataclasses import dataclass
from typing import Literal

from collector.processor import Processor
from collector.run import Attributes, Chain, Run
from processors.attempt_events import list_steps_with_attempt_events
from processors.retry_collapser.calls import add_call_chains
from processors.retry_collapser.models import add_model_chains


@dataclass(frozen=True, kw_only=True)
class RetryCollapserOptions:
    match: Literal["auto", "same_input"] = "auto"
    """`auto` also joins a call whose arguments the model corrected."""
    group: bool = False
    """Add a span as the parent of a chain's attempts."""


class RetryCollapser(Processor):
    Options = RetryCollapserOptions
    options: RetryCollapserOptions
    needs = ("error_classifier",)

    def process(self, run: Run) -> None:
        retry_count = 0
        if run.errors:
            self._find_chains(run)
            for chain in run.chains:
                chain.grouped = self.options.group and chain.attempts[0] is not chain.attempts[-1]
                retry_count += len(chain.attempts) - 1
                _annotate_attempts(run, chain)
            for fallback in run.fallbacks:
                failed = fallback.failed[-1]
                run.annotate(fallback.answered, {"triage.fallback.from": failed.subject or "unknown"})
        run.attributes["triage.run.retry_count"] = retry_count
        run.attributes["triage.run.fallback_count"] = len(run.fallbacks)

    def _find_chains(self, run: Run) -> None:
        join_corrections = self.options.match == "auto"
        tools = {call.subject for call in run.tool_calls if call.id in run.failed}
        if tools:
            add_call_chains(
                run, [call for call in run.tool_calls if call.subject in tools], join_corrections=join_corrections
            )
        add_model_chains(run)
        # Only origins form step chains. A failed step inside a model call is an attempt of that call.
        steps = {
            origin.name
            for error in run.errors
            if (origin := error.spans[0]).kind in ("step", "agent")
            and not (origin.id in run.enclosing and run.enclosing[origin.id].kind == "model")
        }
        if steps:
            named = [span for span in run.spans if span.name in steps and span.kind in ("step", "agent")]
            add_call_chains(run, named, join_corrections=False)
        for span, attempts in list_steps_with_attempt_events(run):
            # The last attempt at a failed step also has an event.
            is_recovered = span.failure is None
            if (attempt_count := attempts.count + is_recovered) > 1:
                run.chains.append(Chain("step", span.name, [span] * attempt_count, is_recovered))
            if is_recovered:
                run.retried.add(span.id)
        if len(run.chains) > 1:
            run.chains.sort(key=lambda chain: chain.attempts[0].start)


def _annotate_attempts(run: Run, chain: Chain) -> None:
    chain_id = chain.attempts[0].id.hex()
    outcome: Attributes = {}
    if chain.recovered or not run.live:
        outcome = {
            "triage.retry.attempts": len(chain.attempts),
            "triage.retry.outcome": "recovered" if chain.recovered else "exhausted",
        }
    for number, attempt in enumerate(chain.attempts, 1):
        attributes = run.annotations.setdefault(attempt.id, {})
        attributes["triage.retry.chain"] = chain_id
        attributes["triage.retry.attempt"] = number
        attributes |= outcome
