"""DBOS and Temporal. A workflow's span is the run, so that repeated steps under it are attempts."""

import re
from typing import Any

from collector.model import FailedAttempts, Failure, Span
from collector.semconv.convention import Convention, build_kind_table
from collector.semconv.values import ValuesByKey, map_values_by_key, read_name, read_text, truncate_middle
lazy from collector.semconv.agents import resolve_agent_names

_DBOS_KINDS = build_kind_table(step_chain="workflow")
_DBOS_ATTEMPT_EVENT = re.compile(r"Step attempt \d+ failed")
_TEMPORAL_WORKFLOW_PREFIXES = ("StartWorkflow:", "SignalWithStartWorkflow:", "RunWorkflow:")


def read_dbos_operation(span: Span, _attributes: ValuesByKey, view: Any) -> None:
    if span.role == "chain":
        span.agent = resolve_agent_names(None, span.name)[1]
    elif events := [event for event in view.events if _DBOS_ATTEMPT_EVENT.fullmatch(event.name)]:
        error = map_values_by_key(events[-1].attributes).get("error")
        message = "" if error is None else truncate_middle(read_text(error), 1000)
        span.failed_attempts = FailedAttempts(len(events), Failure(True, message))


def read_temporal_workflow(span: Span, attributes: ValuesByKey, _view: Any) -> None:
    if span.kind == "step" and span.name.startswith(_TEMPORAL_WORKFLOW_PREFIXES):
        span.role, span.agent = "chain", span.name.partition(":")[2]
        span.conversation_id = span.conversation_id or read_name(attributes["temporalWorkflowID"])


CONVENTION = Convention(
    name="Durable workflow",
    identifying_keys={"operationUUID": 200, "dbos.operation.type": 210, "temporalWorkflowID": 220},
    kind_keys={"operationType": (200, _DBOS_KINDS), "dbos.operation.type": (210, _DBOS_KINDS)},
    fact_keys={"conversation": {"operationUUID": 200, "dbos.operation.workflow_id": 210}},
    adapters={
        "operationUUID": read_dbos_operation,
        "dbos.operation.type": read_dbos_operation,
        "temporalWorkflowID": read_temporal_workflow,
    },
    non_content_patterns=[
        r"operation(?:Type|UUID)|dbos\.operation\.(?:type|workflow_id)|temporal(?:Workflow|Run|Activity)ID"
    ],
)
