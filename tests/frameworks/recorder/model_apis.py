"""The scripted model in each provider's wire format. Each function returns a JSON body or a list of stream events."""

import copy
import itertools
import json

from scenarios import scenario_state

MODEL_SNAPSHOTS = {"gpt-4o": "gpt-4o-2024-08-06", "gpt-4o-mini": "gpt-4o-mini-2024-07-18"}

completion_ids = itertools.count(1)


def build_chat_completion(reply, request_body):
    completion_id = next(completion_ids)
    reply = copy.deepcopy(reply)
    requests = reply["message"].get("tool_calls", ())
    output_tokens = 10 if requests or reply["message"]["content"] else 0
    for request in requests:
        request["id"] = f"call_{completion_id:04}"
        # A framework may put a prefix before the tool's name.
        request["function"]["name"] = (
            request_body["tools"][0]["function"]["name"] if "tools" in request_body else "lookup_order"
        )
    return {
        "id": f"chatcmpl-{completion_id}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": MODEL_SNAPSHOTS[request_body["model"]],
        "choices": [{"index": 0, **reply}],
        "usage": {"prompt_tokens": 100, "completion_tokens": output_tokens, "total_tokens": 100 + output_tokens},
    }


def _get_arguments(reply):
    """The arguments of the requested tool call, or None for an answer."""
    requests = reply["message"].get("tool_calls")
    return requests and json.loads(requests[0]["function"]["arguments"])


def build_anthropic_events(reply, request_body):
    """Claude Code's Messages API."""
    number = next(completion_ids)
    if arguments := _get_arguments(reply):
        name = "mcp__shop__lookup_order"
        if scenario_state.order_file:
            name, arguments = "Read", {"file_path": str(scenario_state.order_file)}
        block = {"type": "tool_use", "id": f"toolu_{number:04}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply["message"]["content"]}
    message = {"id": f"msg_{number:04}", "type": "message", "role": "assistant", "model": request_body["model"]}
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 0, "output_tokens": 1}
    stop = {"stop_reason": "tool_use" if arguments else "end_turn", "stop_sequence": None}
    return [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


def build_responses_events(reply, request_body):
    """Codex's Responses API."""
    number = next(completion_ids)
    if arguments := _get_arguments(reply):
        function = {"namespace": "mcp__shop", "name": "lookup_order"}
        if scenario_state.order_file:
            function, arguments = {"name": "exec_command"}, {"cmd": f"cat {scenario_state.order_file.name}"}
        item = {"type": "function_call", "call_id": f"call_{number:04}", "arguments": json.dumps(arguments), **function}
    else:
        content = [{"type": "output_text", "text": reply["message"]["content"]}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{number:04}", "content": content}
    response = {"id": f"resp_{number:04}", "model": request_body["model"]}
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 4},
        "total_tokens": 110,
    }
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def build_gemini_events(reply, _request_body):
    """Gemini CLI's streamGenerateContent."""
    if arguments := _get_arguments(reply):
        name = "mcp_shop_lookup_order"
        if scenario_state.order_file:
            name, arguments = "read_file", {"file_path": scenario_state.order_file.name}
        part = {"functionCall": {"name": name, "args": arguments}}
    else:
        part = {"text": reply["message"]["content"]}
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 6,
        "thoughtsTokenCount": 4,
        "totalTokenCount": 110,
    }
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"responseId": f"response-{next(completion_ids)}", "candidates": [candidate], "usageMetadata": usage}]


OPENAI_RATE_LIMIT = {"message": "Rate limit reached for requests", "type": "requests", "code": "rate_limit_exceeded"}
MODEL_APIS = {
    # Path suffix: the response builder, and the error in a response with status 429.
    "/chat/completions": (build_chat_completion, OPENAI_RATE_LIMIT),
    "/responses": (build_responses_events, OPENAI_RATE_LIMIT),
    "/messages": (build_anthropic_events, {"type": "rate_limit_error", "message": "Rate limit exceeded"}),
    ":streamGenerateContent": (
        build_gemini_events,
        {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Resource exhausted. Please retry in 1s."},
    ),
}
