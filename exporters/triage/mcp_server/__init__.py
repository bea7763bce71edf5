"""Read-only MCP tools. They call the API of a running sidecar, so its tokens and roles apply."""
