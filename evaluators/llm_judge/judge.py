"""The `llm_judge` evaluator."""

import asyncio

from collector.evaluator import Evaluation, EvaluationError, Evaluator, EvaluatorUnavailableError
from collector.exporter import RetryLater
from collector.records import RunRecord
from collector.support.masking import Masker
from collector.transcript import Transcript
from evaluators.llm_judge.excerpt import build_excerpt
from evaluators.llm_judge.options import AgentOptions, LlmJudgeOptions
from evaluators.llm_judge.protocol import MAX_REASON_CHARS, decode_completion, decode_verdict, encode_request
lazy from collector.support.metrics import MetricsRegistry
lazy from exporters.support.http import HttpClient

_REQUEST_ERROR_STATUSES = (400, 413, 422)
"""Statuses that one transcript can cause. Any other concerns the endpoint, so the run stays queued."""
_HINTS = {
    400: "check model and parameters, and that max_transcript_chars fits the model's context",
    401: "check api_key",
    403: "check api_key",
    404: "check endpoint and model",
    413: "lower max_transcript_chars",
}


class LlmJudge(Evaluator):
    Options = LlmJudgeOptions
    options: LlmJudgeOptions

    async def start(self, name: str, registry: MetricsRegistry) -> None:
        self._masker = Masker(personal_data=self.options.mask_personal_data)
        self._client = HttpClient(self.options.build_network_options())
        tokens = registry.get_counter(
            "spantriage_evaluator_tokens", "Tokens that an evaluator's endpoint reported.", ["evaluator", "type"]
        )
        self._input_tokens, self._output_tokens = tokens.labels(name, "input"), tokens.labels(name, "output")

    def accepts_run(self, run: RunRecord) -> bool:
        is_enabled = self.options.agents.get(run.agent, AgentOptions()).enabled
        return is_enabled and run.status != "failed" and super().accepts_run(run)

    def accepts_transcript(self, transcript: Transcript) -> bool:
        return any(step.text or step.result for step in transcript.steps if step.kind != "request")

    async def evaluate(self, transcript: Transcript) -> Evaluation | None:
        excerpt = await asyncio.to_thread(build_excerpt, transcript, self._masker, self.options.max_transcript_chars)
        completion = decode_completion(
            await self._post_request(encode_request(self.options, transcript.agent, excerpt))
        )
        if usage := completion.usage:
            self._input_tokens.inc(usage.prompt_tokens or 0)
            self._output_tokens.inc(usage.completion_tokens or 0)
        verdict = decode_verdict(completion, excerpt)
        if verdict.verdict != "failed":
            return None
        return Evaluation(
            title="The judge found that the request was not fulfilled",
            signals=["judged_failed"],
            span_id=verdict.span_id,
            reason=self._masker.mask_text(verdict.reason)[:MAX_REASON_CHARS],
        )

    async def shutdown(self) -> None:
        await self._client.close()

    async def _post_request(self, body: bytes) -> bytes:
        try:
            response = await self._client.post(self.options.build_url(), body, {"Content-Type": "application/json"})
        except RetryLater as error:
            raise EvaluatorUnavailableError("no_response", str(error)) from None
        status = response.status
        if status == 200:
            return response.body
        # The body is not logged, because it can quote the transcript or the key.
        message = f"the endpoint returned status {status}" + (f"; {_HINTS[status]}" if status in _HINTS else "")
        if status in _REQUEST_ERROR_STATUSES:
            raise EvaluationError("rejected_request", message)
        kind = "rate_limited" if status == 429 else "error_status"
        raise EvaluatorUnavailableError(kind, message, retry_after=response.retry_after)
