"""The number of documents that a retrieval returned."""

import re
from typing import Any

from collector.model import Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.values import get_first_value, parse_content, read_text

_DOCUMENT_LIST_KEYS = ("documents", "docs", "nodes", "results", "output", "outputs")
_MAX_PARSED_LENGTH = 4096
_NON_EMPTY_LIST = re.compile(rf"""(?:\{{\s*"(?:{"|".join(_DOCUMENT_LIST_KEYS)})":\s*)?\[\s*[^\s\]]""")


def read_retrieval(span: Span, index: AttributeIndex, values: Any) -> None:
    """Set `span.document_count`. For output above `_MAX_PARSED_LENGTH` it is a lower bound."""
    if index.flat_document_count:
        span.document_count = index.flat_document_count
        return
    value_index = index.documents if index.documents is not None else index.result
    if value_index is None:
        return
    content = read_text(values[value_index])
    if len(content) > _MAX_PARSED_LENGTH:
        span.document_count = 1 if _NON_EMPTY_LIST.match(content) else None
        return
    output = parse_content(content)
    if type(output) is dict:
        output = get_first_value(output, _DOCUMENT_LIST_KEYS)
    if type(output) is list:
        span.document_count = len(output)
