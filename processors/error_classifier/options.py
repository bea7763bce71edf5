"""User-defined classification rules, which take precedence over the built-in ones."""

import re
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from collector.model import Failure, Kind, Span
from collector.options import ConfigError
from collector.run import Control
from processors.error_classifier.diagnosis import Diagnosis, diagnose_failure, get_control_flow, override_class

ErrorClass = Literal["timeout", "rate_limit", "content_filter", "guardrail_blocked", "tool_error", "other", "none"]


@dataclass(frozen=True, kw_only=True)
class Match:
    """The conditions of a rule. Every pattern that is set must match."""

    exception_type: re.Pattern[str] | None = None
    code: re.Pattern[str] | None = None
    message: re.Pattern[str] | None = None
    span_name: re.Pattern[str] | None = None

    def __post_init__(self) -> None:
        if not (self.exception_type or self.code or self.message or self.span_name):
            raise ConfigError((), "needs one of exception_type, code, message and span_name")

    def matches_failure(self, span: Span, failure: Failure) -> bool:
        codes = (failure.code, failure.error_type, str(failure.http_status or ""), failure.grpc_status)
        conditions = (
            (self.exception_type, (failure.exception_type or failure.error_type,)),
            (self.code, codes),
            (self.message, (failure.message,)),
            (self.span_name, (span.name,)),
        )
        return all(any(text and pattern.search(text) for text in texts) for pattern, texts in conditions if pattern)


@dataclass(frozen=True, kw_only=True)
class Rule:
    match: Match
    error_class: ErrorClass = field(metadata={"key": "class"})


@dataclass(frozen=True, kw_only=True)
class ErrorClassifierOptions:
    rules: tuple[Rule, ...] = ()
    control_flow: dict[str, Control] = field(default_factory=dict)
    """Additional exception types that are control flow and not failures, by class name."""

    def get_control_flow(self, exception_type: str) -> Control | None:
        return self._get_configured_control_flow(exception_type) or get_control_flow(exception_type)

    def diagnose_failure(self, span: Span, failure: Failure, kind: Kind) -> Diagnosis:
        diagnosis = diagnose_failure(failure, kind, span.role)
        for rule in self.rules:
            if rule.match.matches_failure(span, failure):
                return override_class(diagnosis, rule.error_class)
        if self.control_flow and (
            control := self._get_configured_control_flow(failure.exception_type or failure.error_type)
        ):
            return structs.replace(diagnosis, error_class="none", control=control)
        return diagnosis

    def _get_configured_control_flow(self, exception_type: str) -> Control | None:
        return self.control_flow.get(exception_type) or self.control_flow.get(exception_type.rpartition(".")[2])
