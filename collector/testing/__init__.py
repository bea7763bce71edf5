"""For tests of processors and detectors: describe a run as a tree, and judge it with the real engine.

record = judge(agent(chat(requests=["fetch"]), tool("fetch", {"url": "a"}, error="timed out"), chat("Sorry.")))
assert record.verdict == "unrecovered"
"""

from collector.testing.spans import Node, agent, chat, request_of, spans_of, step, tool
from collector.testing.timeline import Timeline, attributes_of, judge, judge_all, run_of

__all__ = [
    "Node",
    "Timeline",
    "agent",
    "attributes_of",
    "chat",
    "judge",
    "judge_all",
    "request_of",
    "run_of",
    "spans_of",
    "step",
    "tool",
]
