"""Names that generated API clients and MCP clients depend on. Renaming one breaks those clients."""

from exporters.triage.mcp_server.client import ApiClient
from exporters.triage.mcp_server.tools import create_server

OPERATION_IDS = {
    "GET /me": "whoami",
    "GET /facets": "facets",
    "GET /failures": "failures",
    "GET /runs": "list_runs",
    "GET /runs/{trace_id}": "get_trace",
    "GET /runs/{trace_id}/spans/{span_id}": "get_span",
    "GET /spans": "search_spans",
    "GET /errors": "error_report",
    "POST /changes": "add_change",
    "GET /findings": "list_findings",
    "GET /findings/summary": "finding_summary",
    "GET /findings/{id}": "get_finding",
    "PATCH /findings/{id}": "update_finding",
    "GET /incidents": "list_incidents",
    "POST /incidents": "open_incident",
    "GET /incidents/summary": "incident_summary",
    "GET /incidents/{id}": "get_incident",
    "PATCH /incidents/{id}": "assign",
    "POST /incidents/{id}/acknowledge": "acknowledge",
    "POST /incidents/{id}/resolve": "resolve",
    "POST /incidents/{id}/reopen": "reopen",
    "POST /incidents/{id}/notes": "add_note",
    "GET /audit": "list_audit",
}
SCHEMA_NAMES = {
    "AgentErrors",
    "AuditEntry",
    "AuditQuery",
    "Caller",
    "Change",
    "ClassErrors",
    "ErrorBody",
    "ErrorGroup",
    "ErrorHour",
    "ErrorQuery",
    "ErrorRecord",
    "ErrorReport",
    "Facets",
    "FailureQuery",
    "FailureTotals",
    "Failures",
    "FallbackRecord",
    "Finding",
    "FindingHour",
    "FindingPatch",
    "FindingQuery",
    "FindingRecord",
    "FindingSummary",
    "FindingSummaryQuery",
    "HeatmapCell",
    "Incident",
    "IncidentDay",
    "IncidentDetail",
    "IncidentPatch",
    "IncidentQuery",
    "IncidentSummary",
    "IncidentSummaryQuery",
    "ModelErrors",
    "ModelUse",
    "NewChange",
    "NewIncident",
    "NewNote",
    "OpenFindings",
    "OptionalNote",
    "Page_AuditEntry_",
    "Page_Finding_",
    "Page_Incident_",
    "Page_RunRecord_",
    "Page_SpanRecord_",
    "Ranged",
    "RetryRecord",
    "RunQuery",
    "RunRecord",
    "SlowRun",
    "SpanAttempt",
    "SpanError",
    "SpanEvent",
    "SpanQuery",
    "SpanRecord",
    "ToolErrors",
    "ToolImpact",
    "Trace",
    "TraceQuery",
}
MCP_TOOL_NAMES = {
    "list_failing_runs",
    "list_error_groups",
    "list_findings",
    "list_incidents",
    "get_incident",
    "get_trace",
    "get_span",
}


def test_openapi_operation_ids_and_schema_names_are_stable(sqlite_triage):
    document = sqlite_triage.get("/openapi.json")

    operation_ids = {
        f"{method.upper()} {path}": operation["operationId"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    assert operation_ids == OPERATION_IDS
    assert document["components"]["schemas"].keys() == SCHEMA_NAMES


async def test_mcp_tool_names_are_stable():
    server = create_server(ApiClient("http://127.0.0.1:1", lambda: "unused"))

    assert {tool.name for tool in await server.list_tools()} == MCP_TOOL_NAMES
