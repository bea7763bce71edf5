"""Normalizes model names, so that aliases of one model compare equal."""

import re
from collections.abc import Iterator

from collector.model import SELF_HOSTED

_DATE_SUFFIX = re.compile(r"[-@_](?:20\d\d-?\d\d-?\d\d|[01]\d-?[0-3]\d|latest)$")
_BEDROCK_MODEL = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|cohere|ai21|deepseek|openai|qwen)\.[a-z]")
_CLIENT_PREFIX = re.compile(r"^(?:openai|anthropic|google[\w-]*|bedrock[\w-]*|azure[\w-]*|groq|litellm):")
_LOCAL_SERVER = re.compile(
    rf"(?:{SELF_HOSTED}|ollama|(?:hosted_)?vllm|lm[_-]?studio|llama[._-]?cpp|llamafile|sglang|gpt4all|localai)(?![a-z])"
)
_LOCAL_TAG = re.compile(r":(?:latest|e?[\d.x]+[bm]\b[\w.-]*)(?<!cloud)$|\.gguf$")
"""An Ollama tag, such as `:8b`, or a weights file."""


def get_model_family(name: str) -> str:
    """Return `name` in lower case, without a route prefix or the date suffix that a provider adds in its response."""
    return _DATE_SUFFIX.sub("", name.lower().rpartition("/")[2])


def is_self_hosted(names: list[str], provider: str | None) -> bool:
    return _LOCAL_SERVER.match((provider or "").lower()) is not None or any(
        _LOCAL_SERVER.match(name) or _LOCAL_TAG.search(name) for name in map(str.lower, names)
    )


def list_price_candidates(name: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield (model, provider) pairs to look up, most specific first, removing one route segment at a time."""
    segments = _CLIENT_PREFIX.sub("", name).split("/")
    for index in range(len(segments)):
        model = "/".join(segments[index:])
        if index:
            yield model, segments[index - 1]
        yield model, provider
        yield model, "aws" if _BEDROCK_MODEL.match(model) else None
