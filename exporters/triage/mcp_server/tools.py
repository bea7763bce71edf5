"""The MCP tools. The agent reads each tool's name, docstring and parameters, so they are public."""

from importlib.metadata import version
from typing import Annotated, Literal
from urllib.parse import quote

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from collector.errors import UserError
from collector.records import Severity, Status, Verdict
from exporters.triage.api_client import ApiClient
from exporters.triage.mcp_server.replies import NOTICE, Record, format_page, format_record

Range = Annotated[Literal["1h", "24h", "7d", "30d", "90d"], Field(description="How far back from now.")]
Limit = Annotated[int, Field(ge=1, le=200, description="Maximum item count; reduced if the reply is too long.")]
Cursor = Annotated[str | None, Field(description="The `next` value of the previous reply.")]
TraceId = Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")]
Time = Annotated[str | None, Field(description="RFC 3339 with a time zone. Overrides `range`.")]
SpanId = Annotated[str, Field(pattern="^[0-9a-fA-F]{16}$")]

CATEGORIES = {"failed": "failed_traces", "retried": "retries", "slow": "slow_requests"}
INSTRUCTIONS = (
    "spantriage records how AI agent runs went. Start from list_failing_runs, list_error_groups or search_runs, take "
    f"a trace id to get_trace, and a span id from there to get_span. {NOTICE}"
)


class Tools:
    def __init__(self, api: ApiClient) -> None:
        self._api = api

    async def _fetch_json(self, path: str, **query: str | int | bool | None) -> Record:
        try:
            return await self._api.get(path, **query)
        except UserError as error:
            raise ToolError(str(error)) from None

    async def list_failing_runs(
        self,
        category: Literal["failed", "retried", "slow"] = "failed",
        agent: str | None = None,
        range: Range = "7d",
        limit: Limit = 10,
        cursor: Cursor = None,
    ) -> str:
        """Runs with the status failed (suspect ones too) or with retries, newest first, or the slowest ones."""
        key = CATEGORIES[category]

        async def fetch_page(limit: int) -> Record:
            response = await self._fetch_json("failures", agent=agent, range=range, limit=limit, cursor=cursor)
            has_more = response["next"] and response["totals"][key] > int(response["next"])
            return {
                "total": response["totals"][key],
                "items": response[key],
                "next": response["next"] if has_more else None,
            }

        return await format_page(fetch_page, "items", limit)

    async def search_runs(
        self,
        q: Annotated[
            str | None, Field(description="A trace, conversation or user id, or words of the request or answer.")
        ] = None,
        status: Status | None = None,
        verdict: Verdict | None = None,
        agent: str | None = None,
        service: str | None = None,
        version: str | None = None,
        environment: str | None = None,
        detector: str | None = None,
        has_fallback: bool | None = None,
        label: Literal["failed", "succeeded"] | None = None,
        range: Range = "7d",
        start: Time = None,
        end: Time = None,
        limit: Limit = 10,
        cursor: Cursor = None,
    ) -> str:
        """Runs that match a search and filters, newest first; each with the start of its request and answer."""
        source = {"agent": agent, "service": service, "version": version, "environment": environment}
        outcome = {"status": status, "verdict": verdict, "detector": detector, "label": label}
        interval = {"range": range, "from": start, "to": end}
        return await self._list_items(
            "runs", limit, q=q, has_fallback=has_fallback, cursor=cursor, **source, **outcome, **interval
        )

    async def list_conversations(
        self,
        status: Status | None = None,
        agent: str | None = None,
        user_id: str | None = None,
        range: Range = "7d",
        limit: Limit = 20,
        cursor: Cursor = None,
    ) -> str:
        """Conversations with their turn counts and cost, newest first. The filters apply to the last turn."""
        filters = {"status": status, "agent": agent, "user_id": user_id}
        return await self._list_items("conversations", limit, **filters, range=range, cursor=cursor)

    async def get_conversation(
        self, id: Annotated[str, Field(min_length=1)], limit: Limit = 20, cursor: Cursor = None
    ) -> str:
        """One conversation's turns in order. A failed turn says whether a later one succeeded."""
        path = f"conversations/{quote(id, safe='')}"
        return await format_page(lambda limit: self._fetch_json(path, limit=limit, cursor=cursor), "runs", limit)

    async def list_agents(self, environment: str | None = None, range: Range = "7d") -> str:
        """Each agent's runs, failed share, cost, cost of failed runs and latency; most failed runs first."""
        return format_record(await self._fetch_json("agents", environment=environment, range=range))

    async def get_agent_timeline(self, agent: str, environment: str | None = None, range: Range = "24h") -> str:
        """One agent's failed share, cost and latency per hour or day, newest first, with its change markers."""
        timeline = await self._fetch_json("agents/timeline", agent=agent, environment=environment, range=range)
        return format_record(timeline | {name: timeline[name][::-1] for name in ("items", "changes")})

    async def list_releases(self, agent: str | None = None, environment: str | None = None, range: Range = "7d") -> str:
        """Each agent's versions, newest first. `change` says whether one fails significantly more than the previous."""
        return format_record(await self._fetch_json("releases", agent=agent, environment=environment, range=range))

    async def list_mutes(self) -> str:
        """The active mutes. A finding that matches one opens no incident."""
        return format_record(await self._fetch_json("mutes"))

    async def list_error_groups(
        self,
        error_class: Annotated[str | None, Field(description="Such as tool_error, rate_limit or timeout.")] = None,
        agent: str | None = None,
        tool: str | None = None,
        model: str | None = None,
        environment: str | None = None,
        only_new: Annotated[bool, Field(description="Only groups that were first seen in the range.")] = False,
        range: Range = "7d",
        limit: Limit = 20,
        cursor: Cursor = None,
    ) -> str:
        """Errors grouped by message and source, most frequent first; each with a sample trace and span."""
        filters = {"class": error_class, "agent": agent, "tool": tool, "model": model, "environment": environment}

        async def fetch_page(limit: int) -> Record:
            response = await self._fetch_json(
                "errors", **filters, only_new=only_new, range=range, limit=limit, cursor=cursor
            )
            groups = [group for group in response["groups"] if group["id"] != "other"]
            totals = {name: response[name] for name in ("total_errors", "total_groups", "by_class")}
            return totals | {"changes": response["changes"][::-1], "items": groups, "next": response["next"]}

        return await format_page(fetch_page, "items", limit)

    async def list_findings(
        self,
        status: Literal["open", "resolved", "dismissed", "all"] = "open",
        detector: Annotated[str | None, Field(description="Such as stuck_loop, faulty_tool or silent_failure.")] = None,
        agent: str | None = None,
        tool: str | None = None,
        severity: Severity | None = None,
        range: Range = "7d",
        limit: Limit = 20,
        cursor: Cursor = None,
    ) -> str:
        """Detector findings, newest first: loops, faulty tools, context growth and silent failures."""
        filters = {"status": status, "detector": detector, "agent": agent, "tool": tool, "severity": severity}
        return await self._list_items("findings", limit, **filters, range=range, cursor=cursor)

    async def list_incidents(
        self,
        status: Literal["unresolved", "open", "acknowledged", "resolved", "all"] = "unresolved",
        agent: str | None = None,
        detector: str | None = None,
        range: Range = "7d",
        limit: Limit = 20,
        cursor: Cursor = None,
    ) -> str:
        """Failure surges, and findings grouped by agent and detector. The range applies to resolved ones only."""
        filters = {"status": status, "agent": agent, "detector": detector}
        return await self._list_items("incidents", limit, **filters, range=range, cursor=cursor)

    async def get_incident(self, id: Annotated[int, Field(ge=1)]) -> str:
        """One incident with its newest findings, events and notes."""
        return format_record(await self._fetch_json(f"incidents/{id}"))

    async def get_trace(self, trace_id: TraceId, limit: Limit = 100, cursor: Cursor = None) -> str:
        """One trace: its runs' requests, answers, verdicts and errors, its findings, and an outline of its spans."""

        transcripts = (
            [] if cursor else (await self._fetch_json(f"runs/{trace_id}/transcript", steps=False))["transcripts"]
        )
        texts = {item["run_id"]: {"request": item["request"], "answer": item["answer"]} for item in transcripts}

        async def fetch_page(limit: int) -> Record:
            trace = await self._fetch_json(f"runs/{trace_id}", attributes=False, limit=limit, cursor=cursor)
            trace["spans"] = [_summarize_span(span) for span in trace["spans"]]
            for run in trace["runs"]:
                del run["findings"]
                run |= texts.get(run["run_id"], {})
            return {name: part for name, part in trace.items() if not (cursor and name in ("runs", "findings"))}

        return await format_page(fetch_page, "spans", limit)

    async def get_transcript(self, trace_id: TraceId) -> str:
        """One trace as readable text: each run's request, replies, tool calls with results or errors, and answer."""
        return format_record(await self._fetch_json(f"runs/{trace_id}/transcript"))

    async def get_span(self, trace_id: TraceId, span_id: SpanId) -> str:
        """One span in full: exception, traceback, attributes (prompts, arguments and results) and events."""
        return format_record(await self._fetch_json(f"runs/{trace_id}/spans/{span_id}"))

    async def _list_items(self, path: str, limit: int, **query: str | bool | None) -> str:
        return await format_page(lambda limit: self._fetch_json(path, limit=limit, **query), "items", limit)


def create_server(api: ApiClient) -> MCPServer:
    server = MCPServer("spantriage", instructions=INSTRUCTIONS, version=version("spantriage"), log_level="WARNING")
    tools = Tools(api)
    read_only = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for tool in (
        tools.list_failing_runs,
        tools.search_runs,
        tools.list_conversations,
        tools.get_conversation,
        tools.list_agents,
        tools.get_agent_timeline,
        tools.list_releases,
        tools.list_mutes,
        tools.list_error_groups,
        tools.list_findings,
        tools.list_incidents,
        tools.get_incident,
        tools.get_trace,
        tools.get_transcript,
        tools.get_span,
    ):
        # Structured output would duplicate the text and double each reply's size.
        server.add_tool(tool, annotations=read_only, structured_output=False)
    return server


def _summarize_span(span: Record) -> Record:
    redundant_fields = ("trace_id", "start_unix_micro")
    return {name: value for name, value in span.items() if value is not None and name not in redundant_fields}
