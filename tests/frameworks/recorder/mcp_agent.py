"""An agent whose MCP server flushes its spans 3 s after the agent does. Both use the SDK's default batching.

    python mcp_agent.py OTLP_ENDPOINT

Each line of standard input starts one run, in which the server's first attempt fails and its second succeeds.
"""

import sys
import time

from record import configure_sdk
from scenarios import scenario_state
from service_setups import connect_mcp_server, instrument_openai
from setups import run_tool_loop

FLUSH_OFFSET_SECONDS = 3

configure_sdk("support", sys.argv[1])
flush_time = time.time() + FLUSH_OFFSET_SECONDS
instrument_openai()
with connect_mcp_server("--max-attempts=2", f"--flush-time={flush_time}", list_tools=True) as call_tool:
    for _ in sys.stdin:
        scenario_state.start("internal_retry")
        run_tool_loop(call_tool)
