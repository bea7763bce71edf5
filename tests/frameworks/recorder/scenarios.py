"""The model's replies and its one tool's results, turn by turn."""

import json

MODEL = "gpt-4o"
NEXT_MODELS = {"model_retry": MODEL, "fallback": "gpt-4o-mini"}
"""The model that the application calls next when a call fails."""
QUESTION = "Where is order A1?"
SHIPPED = "Order A1 has shipped and arrives on Friday."
CONNECTION_ERROR = ConnectionError("order service: connection refused")


def build_answer(text, finish="stop"):
    return {"message": {"role": "assistant", "content": text}, "finish_reason": finish}


def build_tool_request(name="lookup_order", **arguments):
    request = {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"message": {"role": "assistant", "content": None, "tool_calls": [request]}, "finish_reason": "tool_calls"}


LOOKUP_REQUEST = build_tool_request(order_id="A1")
THROTTLED = None

SCENARIOS = {
    # The replies, then the tool's outcomes. The last of each repeats for all further calls.
    "healthy": ([LOOKUP_REQUEST, build_answer(SHIPPED)], ["shipped"]),
    "other_orders": (
        [*(build_tool_request(order_id=f"A{number}") for number in range(4)), build_answer(SHIPPED)],
        ["shipped"],
    ),
    "tool_retry": ([LOOKUP_REQUEST, LOOKUP_REQUEST, build_answer(SHIPPED)], [CONNECTION_ERROR, "shipped"]),
    "tool_failure": ([LOOKUP_REQUEST, build_answer("Sorry, I could not look up your order.")], [CONNECTION_ERROR]),
    "error_object": (
        [LOOKUP_REQUEST, build_answer("Sorry, I could not look up your order.")],
        ['{"error": "database is locked"}'],
    ),
    "model_429": ([LOOKUP_REQUEST, THROTTLED], ["shipped"]),
    "model_retry": ([LOOKUP_REQUEST, THROTTLED, build_answer(SHIPPED)], ["shipped"]),
    "fallback": ([LOOKUP_REQUEST, THROTTLED, build_answer(SHIPPED)], ["shipped"]),
    "filtered": ([LOOKUP_REQUEST, build_answer("", "content_filter")], ["shipped"]),
    "loop": ([*[LOOKUP_REQUEST] * 5, build_answer("Order A1 is still being packed.")], ["being packed"]),
    "empty_answer": ([LOOKUP_REQUEST, build_answer("")], ["shipped"]),
    "cut_off": ([LOOKUP_REQUEST, build_answer("Order A1 has shipped and", "length")], ["shipped"]),
    "gave_up": ([LOOKUP_REQUEST, build_answer("Sorry, I was unable to find out where your order is.")], ["archived"]),
    # Only for a tool that retries by itself, as a durable step does.
    "internal_retry": ([LOOKUP_REQUEST, build_answer(SHIPPED)], [CONNECTION_ERROR, "shipped"]),
}
FRAMEWORK_SCENARIOS = [name for name in SCENARIOS if name not in {"gave_up", "internal_retry"}]
PRODUCER_SCENARIOS = ["healthy", "tool_failure", "tool_retry", "loop", "gave_up"]


class ScenarioState:
    """The scenario that is running."""

    order_file = None
    """Set for an agent whose tool reads this file, in place of calling `lookup_order`."""

    def start(self, name):
        self._replies, self._results = map(list, SCENARIOS[name])
        self.next_model = NEXT_MODELS.get(name)
        self.tool_attempts = 2 if name == "internal_retry" else 1

    def get_next_reply(self):
        reply = _pop_or_repeat(self._replies)
        if self.order_file and reply and reply["finish_reason"] == "tool_calls":
            self._write_order_file()
        return reply

    def _write_order_file(self):
        try:
            result = self.get_next_result()
        except ConnectionError:
            self.order_file.unlink(missing_ok=True)
        else:
            self.order_file.write_text(result)

    def get_next_result(self):
        result = _pop_or_repeat(self._results)
        if isinstance(result, Exception):
            raise type(result)(*result.args)
        return result


def _pop_or_repeat(items):
    return items.pop(0) if len(items) > 1 else items[0]


scenario_state = ScenarioState()


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return scenario_state.get_next_result()
