"""The Model Context Protocol."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="MCP",
    identifying_keys={"mcp.method.name": 70},
    kind_keys={"mcp.method.name": (90, build_kind_table(tool="tools/call"))},
    fact_keys={
        "mcp_method": {"mcp.method.name": 10},
        "arguments": {"mcp.request.argument": 50},
        "result": {"mcp.response.value": 50},
    },
    non_content_patterns=[r"mcp\.method\.name"],
)
