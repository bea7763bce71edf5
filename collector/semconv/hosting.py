"""Recognizes open-weight models that are served from a private address, through a cloud provider's client."""

import re
from functools import lru_cache
from ipaddress import ip_address

_OPEN_WEIGHT_MODEL = re.compile(r"llama|qwen|gemma|gpt-oss|deepseek|mistral|mixtral|\bphi|\bglm|kimi", re.IGNORECASE)
_PRIVATE_SUFFIXES = (".local", ".localhost", ".internal", ".svc", ".lan")


@lru_cache(maxsize=1024)
def is_open_weight_model(model: str | None) -> bool:
    return _OPEN_WEIGHT_MODEL.search(model or "") is not None


@lru_cache(maxsize=256)
def is_private_address(host: str) -> bool:
    try:
        return ip_address(host).is_private
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_SUFFIXES))
