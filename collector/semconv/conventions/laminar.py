"""The Laminar SDK, which OpenHands uses, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="Laminar",
    identifying_keys={"lmnr.span.type": 66},
    kind_keys={"lmnr.span.type": (150, build_kind_table(model="LLM", tool="TOOL", step_evaluator="EVALUATOR"))},
    fact_keys={
        "conversation": {"lmnr.association.properties.session_id": 110},
        "user": {"lmnr.association.properties.user_id": 110},
        "call_id": {"lmnr.association.properties.metadata.tool_call_id": 110},
        "arguments": {"lmnr.span.input": 170},
        "result": {"lmnr.span.output": 170},
    },
    non_content_patterns=[r"lmnr\.span\.(?:type|path|sdk_version)"],
)
