"""`spantriage mcp`: serves the MCP tools over stdio."""

from contextlib import suppress

from exporters.triage.api_address import create_parser, resolve_api

# The MCP SDK takes about a second to import; --help and usage errors do not need it.
lazy from exporters.triage.api_client import ApiClient
lazy from exporters.triage.mcp_server.tools import create_server


def main(argv: list[str]) -> int:
    description = "Serve read-only triage tools to a coding agent, over stdio. They read from a running sidecar."
    arguments = create_parser("mcp", description).parse_args(argv)
    url, token = resolve_api(arguments.config, arguments.endpoint)
    with suppress(KeyboardInterrupt):
        create_server(ApiClient(url, token)).run("stdio")
    return 0
