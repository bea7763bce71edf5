"""The `redact` option of an exporter."""

import re
from dataclasses import dataclass
from typing import Literal

from collector.options import ConfigError


@dataclass(frozen=True, kw_only=True)
class RedactOptions:
    content: Literal["keep", "mask", "remove"] = "keep"
    keys: tuple[str, ...] = ()
    """Attributes, and members of JSON values, that are removed at every `content` level."""
    patterns: tuple[re.Pattern[str], ...] = ()
    """Regular expressions whose matches are masked."""

    def __post_init__(self) -> None:
        if self.patterns and self.content == "keep":
            raise ConfigError("patterns", 'requires content: mask or content: remove, got content "keep"')
        if "" in self.keys:
            raise ConfigError(("keys", self.keys.index("")), 'must be an attribute key, got ""')

    @property
    def enabled(self) -> bool:
        return self.content != "keep" or bool(self.keys)
