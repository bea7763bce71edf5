"""The finish reasons of providers and frameworks, normalized."""

from collector.model import Finish

_REASONS_BY_FINISH: dict[Finish, str] = {
    "stop": "stop end_turn",
    "tool_call": "tool_call tool_calls function_call function_calls tool-calls tool_use tooluse",
    "length": "length max_tokens max_output_tokens model_context_window_exceeded model_length",
    "filter": """content_filter content-filter content_filtered refusal guardrail_intervened safety prohibited_content
        blocklist spii recitation image_safety image_prohibited_content image_recitation blocked""",
    "abnormal": """error malformed_function_call malformed_tool_use malformed_model_output unexpected_tool_call
        language too_many_tool_calls missing_thought_signature malformed_response no_image image_other
        pause_turn""",
    "limit": "max_turns max_steps max_iterations limit_turns limit_total_tokens limit_output_tokens",
    "pause": "interrupt interrupted",
    "cancel": "cancelled canceled",
}
FINISH_BY_REASON = {reason: finish for finish, reasons in _REASONS_BY_FINISH.items() for reason in reasons.split()}
"""Keys are lower-case. Any other reason is a normal stop."""
