"""Emits one conversation's spans in the OpenTelemetry GenAI conventions, on a simulated clock."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry.trace import Span, StatusCode, Tracer, get_current_span

DEFAULT_MODEL = "gpt-4o"
_PRODUCTS = ("blue kettle", "desk lamp", "rain jacket", "coffee grinder", "yoga mat", "wool blanket", "travel mug")
_TURN_GAP_SECONDS = 3


class RateLimitError(Exception):
    pass


class RunSimulator:
    def __init__(self, tracer: Tracer, start_time: int, rng: random.Random, wait_until: Callable[[int], None]) -> None:
        self._tracer = tracer
        self._now_ns = start_time
        self._rng = rng
        self._wait_until = wait_until
        self._context_tokens = 600
        self._duration_factor = rng.lognormvariate(0, 0.25)
        self._conversation_id = f"conv-{rng.getrandbits(32):08x}"
        self._user_id = f"customer-{rng.randrange(100, 500)}"
        self._turn_count = 0
        self.order_id = f"A-{rng.randrange(1000, 10_000)}"
        self.product = rng.choice(_PRODUCTS)

    @contextmanager
    def invoke_agent(self, name: str, request: str) -> Iterator[None]:
        """Outside another invocation, this is the conversation's next turn, in a new trace."""
        if not get_current_span().is_recording():
            self._advance_clock(_TURN_GAP_SECONDS if self._turn_count else 0)
            self._turn_count += 1
        attributes = {
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": self._conversation_id,
            "user.id": self._user_id,
            "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": request}]}]),
        }
        with self._start_span(f"invoke_agent {name}", "invoke_agent", attributes):
            yield

    def build_rate_limit_error(self) -> RateLimitError:
        return RateLimitError(
            f"Error code: 429 - Rate limit reached for {DEFAULT_MODEL} on tokens per min: "
            f"Limit 30000, Used {self._rng.randrange(29_300, 30_000)}, Requested {self._context_tokens}"
        )

    def call_model(
        self,
        reply: str = "",
        *,
        requested_tool: str = "",
        model: str = DEFAULT_MODEL,
        added_tokens: int = 200,
        error: Exception | None = None,
    ) -> None:
        """`requested_tool` is the tool that the reply requests; `added_tokens` is the growth of the context."""
        self._context_tokens += added_tokens
        attributes = {"gen_ai.request.model": model, "gen_ai.provider.name": "openai"}
        with self._start_span(f"chat {model}", "chat", attributes) as span:
            self._advance_clock(0.25)
            if error:
                raise error
            part = (
                {"type": "tool_call", "name": requested_tool} if requested_tool else {"type": "text", "content": reply}
            )
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": self._context_tokens,
                    "gen_ai.usage.output_tokens": 20 + len(reply) // 4,
                    "gen_ai.response.finish_reasons": ["tool_call" if requested_tool else "stop"],
                    "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [part]}]),
                }
            )

    def call_tool(
        self, name: str, arguments: dict[str, str], outcome: str | Exception, *, added_tokens: int = 200
    ) -> None:
        """Emit a model call that requests the tool, then the tool call. An exception is recorded and not raised."""
        self.call_model(requested_tool=name, added_tokens=added_tokens)
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": json.dumps(arguments)}
        with self._start_span(f"execute_tool {name}", "execute_tool", attributes) as span:
            self._advance_clock(0.9 if isinstance(outcome, TimeoutError) else 0.12)
            if isinstance(outcome, Exception):
                self._record_error(span, outcome)
            else:
                span.set_attribute("gen_ai.tool.call.result", outcome)

    @contextmanager
    def _start_span(self, name: str, operation: str, attributes: dict[str, str]) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name,
            attributes={"gen_ai.operation.name": operation, **attributes},
            start_time=self._advance_clock(0.004),
            end_on_exit=False,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                self._record_error(span, error)
                raise
            finally:
                span.end(self._advance_clock(0.002))

    def _record_error(self, span: Span, error: Exception) -> None:
        stacktrace = (
            f'Traceback (most recent call last):\n  File "agent.py", line 42, in run\n{type(error).__name__}: {error}'
        )
        span.record_exception(error, {"exception.stacktrace": stacktrace}, timestamp=self._now_ns)
        span.set_status(StatusCode.ERROR, str(error))

    def _advance_clock(self, seconds: float) -> int:
        self._now_ns += int(seconds * self._duration_factor * self._rng.uniform(0.7, 1.4) * 1e9)
        self._wait_until(self._now_ns)
        return self._now_ns
