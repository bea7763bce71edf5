"""The API's route table. Each operation is a store function, whose signature declares its inputs and result.

The parameters `query` and `body` are parsed from those parts of the request, `actor` is the caller's name, and any
other is a path parameter. Struct class names are OpenAPI schema names, so they are public.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from msgspec import Struct

from exporters.triage.options import Role, User
from exporters.triage.store import (
    agents,
    assessments,
    audit,
    changes,
    conversations,
    facets,
    failures,
    finding_actions,
    findings,
    incidents,
    mutes,
    releases,
    run_search,
    span_search,
    trace_export,
    traces,
    transcripts,
)
from exporters.triage.store import incident_actions as actions
from exporters.triage.store.error_report import build_error_report
from exporters.triage.store.finding_summary import summarize_findings

INJECTED_PARAMETERS = ("connection", "actor", "user", "users")


@dataclass(frozen=True)
class Operation:
    id: str
    """The OpenAPI `operationId`. Generated clients depend on it, so it never changes."""
    method: str
    path: str
    role: Role
    function: Callable[..., Struct]
    summary: str

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The parameters that are parsed from the request."""
        return {
            name: annotation for name, annotation in self.types.items() if name not in (*INJECTED_PARAMETERS, "return")
        }


class Caller(Struct):
    name: str
    role: Role
    users: list[str]


def get_caller(user: User, users: tuple[User, ...]) -> Caller:
    return Caller(user.name, user.role, [member.name for member in users])


# A literal path must precede any pattern that also matches it.
OPERATIONS = [
    Operation("whoami", "GET", "/me", "viewer", get_caller, "The caller, and the users who can own an incident"),
    Operation("facets", "GET", "/facets", "viewer", facets.get_facets, "The values of each filter"),
    Operation("failures", "GET", "/failures", "viewer", failures.list_failures, "Failed, retried and slow runs"),
    Operation("list_runs", "GET", "/runs", "viewer", run_search.list_runs, "Runs, newest first"),
    Operation(
        "get_trace", "GET", "/runs/{trace_id}", "viewer", traces.get_trace, "One trace's runs, findings and spans"
    ),
    Operation(
        "export_trace", "GET", "/runs/{trace_id}/otlp", "viewer", trace_export.export_trace, "A trace as OTLP/JSON"
    ),
    Operation("get_span", "GET", "/runs/{trace_id}/spans/{span_id}", "viewer", traces.get_span, "One span in full"),
    Operation(
        "get_transcript",
        "GET",
        "/runs/{trace_id}/transcript",
        "viewer",
        transcripts.get_transcripts,
        "A trace as readable text",
    ),
    Operation(
        "set_label", "PUT", "/runs/{trace_id}/label", "operator", assessments.set_label, "Set or clear a trace's label"
    ),
    Operation(
        "list_conversations",
        "GET",
        "/conversations",
        "viewer",
        conversations.list_conversations,
        "Conversations, by last turn",
    ),
    Operation(
        "get_conversation",
        "GET",
        "/conversations/{conversation_id}",
        "viewer",
        conversations.get_conversation,
        "A conversation's turns in order",
    ),
    Operation("list_agents", "GET", "/agents", "viewer", agents.list_agents, "Failures, cost and latency per agent"),
    Operation("agent_timeline", "GET", "/agents/timeline", "viewer", agents.get_timeline, "The same over time"),
    Operation(
        "list_releases", "GET", "/releases", "viewer", releases.list_releases, "Each version against the previous one"
    ),
    Operation("search_spans", "GET", "/spans", "viewer", span_search.search_spans, "Spans, newest first"),
    Operation(
        "error_report",
        "GET",
        "/errors",
        "viewer",
        build_error_report,
        "Errors by group, hour, class, agent, tool and model",
    ),
    Operation("add_change", "POST", "/changes", "operator", changes.add_change, "Add a change marker"),
    Operation("list_changes", "GET", "/changes", "viewer", changes.list_changes, "Change markers, oldest first"),
    Operation("update_change", "PATCH", "/changes/{id}", "operator", changes.update_change, "Correct a change marker"),
    Operation("delete_change", "DELETE", "/changes/{id}", "operator", changes.delete_change, "Delete a change marker"),
    Operation("list_mutes", "GET", "/mutes", "viewer", mutes.list_mutes, "The active mutes"),
    Operation("add_mute", "POST", "/mutes", "operator", mutes.add_mute, "Keep matching findings out of incidents"),
    Operation("delete_mute", "DELETE", "/mutes/{id}", "operator", mutes.delete_mute, "End a mute"),
    Operation("list_findings", "GET", "/findings", "viewer", findings.list_findings, "Findings, newest first"),
    Operation("finding_summary", "GET", "/findings/summary", "viewer", summarize_findings, "Counts of findings"),
    Operation("get_finding", "GET", "/findings/{id}", "viewer", findings.get_finding, "One finding"),
    Operation(
        "update_finding",
        "PATCH",
        "/findings/{id}",
        "operator",
        finding_actions.update_finding,
        "Set a finding's status",
    ),
    Operation(
        "list_incidents", "GET", "/incidents", "viewer", incidents.list_incidents, "Incidents, unresolved ones first"
    ),
    Operation("open_incident", "POST", "/incidents", "operator", actions.open_incident, "Open an incident manually"),
    Operation(
        "incident_summary",
        "GET",
        "/incidents/summary",
        "viewer",
        incidents.summarize_incidents,
        "Counts and response times",
    ),
    Operation(
        "get_incident",
        "GET",
        "/incidents/{id}",
        "viewer",
        incidents.get_incident,
        "One incident, its findings and events",
    ),
    Operation("assign", "PATCH", "/incidents/{id}", "operator", actions.edit_incident, "Set the owner or the title"),
    Operation(
        "acknowledge",
        "POST",
        "/incidents/{id}/acknowledge",
        "operator",
        actions.acknowledge_incident,
        "Acknowledge an incident",
    ),
    Operation(
        "resolve",
        "POST",
        "/incidents/{id}/resolve",
        "operator",
        actions.resolve_incident,
        "Resolve it and its open findings",
    ),
    Operation(
        "reopen", "POST", "/incidents/{id}/reopen", "operator", actions.reopen_incident, "Reopen a resolved incident"
    ),
    Operation(
        "undo", "POST", "/incidents/{id}/undo", "operator", actions.undo_transition, "Undo acknowledge or resolve"
    ),
    Operation("add_note", "POST", "/incidents/{id}/notes", "operator", actions.add_note, "Add a permanent note"),
    Operation("list_audit", "GET", "/audit", "admin", audit.list_audit, "Who changed what and when"),
]
