"""The options of `llm_judge`."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult

from collector.evaluator import EvaluatorOptions
from collector.options import ConfigError, Duration, Secret, require_at_least, require_positive_durations
from collector.support.tls import ClientTls
from exporters.support.network import NetworkOptions, parse_url

_COMPLETIONS_PATH = "/chat/completions"
_RESERVED_PARAMETERS = ("model", "messages", "stream")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    instructions: str = ""
    enabled: bool = True


@dataclass(frozen=True, kw_only=True)
class LlmJudgeOptions(EvaluatorOptions):
    endpoint: str = field(repr=False)
    """The base URL, such as `https://api.openai.com/v1`."""
    model: str
    api_key: Secret | None = None
    max_calls_per_hour: int | None = 200
    instructions: str = ""
    """The team's standard for every agent. An agent's own instructions follow it."""
    agents: dict[str, AgentOptions] = field(default_factory=dict)
    max_transcript_chars: int = 24_000
    mask_personal_data: bool = False
    parameters: dict[str, Any] = field(default_factory=dict)
    """Fields to set in the request body, such as `temperature`. Null removes a field."""
    timeout: Duration = Duration(60.0)
    headers: dict[str, Secret] = field(default_factory=dict)
    tls: ClientTls = field(default_factory=ClientTls)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, max_transcript_chars=1000)
        if not self.model.strip():
            raise ConfigError("model", "is empty")
        require_positive_durations(self, "timeout")
        if self.api_key and not self.api_key.value.strip().isprintable():
            raise ConfigError("api_key", "contains a line break or another control character")
        for key in self.parameters.keys() & _RESERVED_PARAMETERS:
            raise ConfigError(("parameters", key), "is set by llm_judge and cannot be overridden")
        try:
            # This also converts the config loader's subclasses of int and float, which msgspec cannot encode.
            object.__setattr__(self, "parameters", json.loads(json.dumps(self.parameters, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise ConfigError("parameters", f"must contain only JSON values: {error}") from None
        self.build_url()

    def build_network_options(self) -> NetworkOptions:
        api_key = self.api_key.value.strip() if self.api_key else ""
        authorization = {"Authorization": Secret(f"Bearer {api_key}")} if api_key else {}
        return NetworkOptions(headers=self.headers | authorization, tls=self.tls, timeout=self.timeout)

    def build_url(self) -> SplitResult:
        url = parse_url("endpoint", self.endpoint, headers=self.build_network_options().get_header_values())
        return url._replace(path=url.path.rstrip("/").removesuffix(_COMPLETIONS_PATH) + _COMPLETIONS_PATH)
