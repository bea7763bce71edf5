"""Evaluation results, which arrive as span events or as log records."""

import re
from typing import Any

from collector.model import Span
from collector.semconv.values import read_optional_name

EVALUATION_EVENT = "gen_ai.evaluation.result"

_FAILING_LABEL = re.compile(
    "fail(?:ed|ure)?|incorrect|wrong|bad|irrelevant|unrelated|hallucinated|unfaithful|ungrounded|unsafe|toxic|harmful"
    "|invalid|unhelpful|incomplete|inaccurate|not[ _-](?:relevant|grounded|correct|helpful|passed)",
    re.IGNORECASE,
)
"""`true`, `false`, `yes` and `no` are absent: their meaning depends on the evaluator."""


def read_evaluation(span: Span, attributes: dict[str, Any]) -> None:
    """Add the evaluation's name to `span.failed_evaluations` if its label is a failing one."""
    label = read_optional_name(attributes, "gen_ai.evaluation.score.label") or ""
    if _FAILING_LABEL.fullmatch(label):
        name = read_optional_name(attributes, "gen_ai.evaluation.name") or "unnamed"
        span.failed_evaluations = tuple(sorted({*span.failed_evaluations, name}))
