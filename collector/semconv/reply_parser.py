"""The text, tool requests and finish reason in the reply messages of any provider."""

from typing import Any

from collector.semconv.values import get_first_value

_IGNORED_PART_TYPES = {"reasoning", "thinking", "redacted_thinking"}
_TOOL_RESULT_PART_TYPES = {"tool_call_response", "tool_result", "tool-result"}
_TOOL_REQUEST_PART_TYPES = {"tool_call", "tool_use", "function_call", "tool-call", "function"}
_ARGUMENT_ALIASES = ("args", "input", "tool.args")
_MAX_PROVIDER_CALLS = 64
_MESSAGE_KEYS = {"role", "parts", "tool_calls", "model_version", "usage_metadata", "finish_reason", "choices"}

type ToolRequest = tuple[str, Any]
"""A tool's name, and its arguments as data or JSON text."""


class ReplyParser:
    """Collects the parts of GenAI, OpenAI, Anthropic, Bedrock, Gemini and LangChain messages."""

    finish = ""
    is_recognized = has_content = has_media = awaits_approval = False

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.requests: list[ToolRequest] = []
        self._request_ids: list[Any] = []

    def read_item(self, item: Any) -> None:
        if type(item) is not dict:
            return
        if not _MESSAGE_KEYS.isdisjoint(item):
            self.read_message(item)
        elif "finishReason" in item and type(message := item.get("message", {})) is dict:
            self.read_message({**message, "finish_reason": item["finishReason"]})
        elif "generations" in item:
            self.read_generations(item["generations"])
        elif item.get("object") == "response" and type(output := item.get("output")) is list:
            for output_item in output:
                self.read_item(output_item)
        elif "tool.name" in item:
            self.read_message({"tool_calls": [item]})
        elif "type" in item or "text" in item or "toolUse" in item:
            self.read_part(item)
            self.has_content = self.is_recognized = self.is_recognized or bool(self.texts or self.requests)

    def read_message(self, message: dict[str, Any]) -> None:
        self.is_recognized = True
        if (
            type(reason := message.get("finish_reason") or message.get("stop_reason") or message.get("error_code"))
            is str
        ):
            self.finish = reason
        content = message["parts"] if "parts" in message else message.get("content")
        if type(content) is list:
            self.has_content = True
            for part in content:
                if type(part) is dict:
                    self.read_part(part)
        elif type(content) is str:
            self.has_content = True
            self.texts.append(content)
        elif type(content) is dict:
            self.read_message(content)
        elif type(choices := message.get("choices")) is list and choices and type(choices[0]) is dict:
            self.read_message({**choices[0], "content": choices[0].get("message")})
        calls = message.get("tool_calls")
        if not calls and type(provider_fields := message.get("additional_kwargs")) is dict:
            # Langfuse's LangChain handler keeps only the provider's copy of the requests.
            calls = provider_fields.get("tool_calls")
        if calls:
            self.has_content = True
            self.read_requests(calls)

    def read_generations(self, generations: Any) -> None:
        """Read LangChain's `LLMResult`: a list of choices for each prompt."""
        match generations:
            case [[{"message": {"kwargs": dict(message)}}, *_], *_]:
                self.read_message(message)
                match message.get("response_metadata"):
                    case {"finish_reason": str(reason)} | {"stop_reason": str(reason)} | {"stopReason": str(reason)}:
                        self.finish = reason
            case [[{"text": str(reply_text)}, *_], *_]:
                self.read_message({"content": reply_text})

    def read_part(self, part: dict[str, Any]) -> None:
        kind = part.get("type")
        if kind is not None and type(kind) is not str:
            return
        if kind in _TOOL_REQUEST_PART_TYPES:
            self.read_requests([part])
        elif kind in _TOOL_RESULT_PART_TYPES:
            self._remove_request(part.get("id") or part.get("tool_use_id") or part.get("toolCallId"))
        elif kind == "tool_approval_request":
            self.awaits_approval = True
        elif kind in _IGNORED_PART_TYPES or part.get("thought") or "reasoningContent" in part or "reasoning" in part:
            pass
        elif type(reply_text := part.get("content", part.get("text"))) is str and kind != "blob":
            self.texts.append(reply_text)
        elif (
            call := part.get("toolUse")
            or part.get("function_call")
            or part.get("functionCall")
            or part.get("toolRequest")
        ):
            self.read_requests([call])
        else:
            self.has_media = True

    def read_requests(self, calls: Any) -> None:
        for call in calls if type(calls) is list else ():
            if type(call) is dict and not call.get("providerExecuted"):
                self._request_ids.append(call.get("id") or call.get("toolCallId"))
                function = call["function"] if type(call.get("function")) is dict else call
                name = function.get("name") or function.get("toolName") or function.get("tool.name") or "unknown"
                if (arguments := function.get("arguments")) is None:
                    arguments = get_first_value(function, _ARGUMENT_ALIASES)
                self.requests.append((str(name), arguments))

    def _remove_request(self, call_id: Any) -> None:
        """A request whose result is in the same reply was executed by the provider, and has no tool span."""
        if call_id is not None and call_id in self._request_ids[-_MAX_PROVIDER_CALLS:]:
            index = self._request_ids.index(call_id, -_MAX_PROVIDER_CALLS)
            del self._request_ids[index], self.requests[index]
