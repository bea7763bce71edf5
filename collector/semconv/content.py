"""The full text behind the facts that keep only a digest or an excerpt, recorded on request for transcripts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from collector.model import REPLY_EXCERPT
from collector.semconv.values import truncate_middle

type ContentByFact = dict[str | int | bytes, Any]
"""Keyed by the excerpt or digest of the content. Arguments that have no digest are keyed by their span's id."""

recorded_content: ContextVar[ContentByFact | None] = ContextVar("recorded_content", default=None)


@contextmanager
def record_content() -> Iterator[ContentByFact]:
    """Collect the content that the readers reduce inside the block. The facts are the same as outside it."""
    content_by_fact: ContentByFact = {}
    with recorded_content.set(content_by_fact):
        yield content_by_fact


def save_content(fact: str | int | bytes, content: Any) -> None:
    if (content_by_fact := recorded_content.get()) is not None:
        content_by_fact[fact] = content


def excerpt_reply(content: str) -> str:
    """Keep `REPLY_EXCERPT` characters from each end of `content`."""
    if len(content) <= 2 * REPLY_EXCERPT:
        return content
    excerpt = truncate_middle(content, REPLY_EXCERPT)
    save_content(excerpt, content)
    return excerpt
