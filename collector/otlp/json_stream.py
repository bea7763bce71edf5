"""Splits a stream of JSON into documents: one per line, pretty-printed or concatenated."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from collector.otlp.file_formats import DecodedRequest, DocumentError, decode_document, describe_error
from collector.otlp.json_codec import InvalidJsonError
from collector.otlp.json_limits import extract_brackets, is_valid_json

_REQUEST_START = re.compile(rb'\{\s*"(?:resource_?(?:spans|logs|metrics)"|batches"|data":\s*\[)', re.IGNORECASE)
_REQUEST_BOUNDARY = re.compile(rb"\}\s*+(?=(?:%b)?%b)" % (codecs.BOM_UTF8, _REQUEST_START.pattern), re.IGNORECASE)
"""The end of a request that is directly followed by another. Valid JSON never matches."""
_CONSOLE_SPAN_SECOND_LINE = b'    "name": "'

type _NumberedLine = tuple[int, bytes]
type _NumberedResult = tuple[int, DecodedRequest | DocumentError]


def decode_json_lines(lines: Iterable[_NumberedLine]) -> Iterator[_NumberedResult]:
    """Yield each request or error with its line number. After an error, resume at a line that starts with `{`."""
    numbered_lines = _join_indented_documents(iter(lines))
    lookahead, after_error = None, False
    while numbered_line := lookahead or next(numbered_lines, None):
        (line_number, line), lookahead = numbered_line, None
        # Concatenated files can have a byte-order mark at each boundary.
        line = line.removeprefix(codecs.BOM_UTF8)
        if after_error and line.startswith(_CONSOLE_SPAN_SECOND_LINE):
            line = b"{" + line  # The span's opening brace followed other output that had no line end.
        if not line or line.isspace() or (after_error and not line.startswith(b"{")):
            continue
        after_error = False
        try:
            requests = decode_document(line)
        except InvalidJsonError as error:
            text = line
            # An unbalanced bracket in plain text must not consume the documents after it.
            if line.lstrip().startswith(b"{") or (error.offset or 0) >= len(line.rstrip()):
                text, lookahead = _read_multiline_document(line, numbered_lines)
            for result in _decode_concatenated(text, line_number):
                after_error = isinstance(result[1], DocumentError)
                yield result
        else:
            yield from ((line_number, request) for request in requests)


def _join_indented_documents(lines: Iterator[_NumberedLine]) -> Iterator[_NumberedLine]:
    """Yield a valid pretty-printed document as one line, because counting each line's brackets is ten times slower."""
    for line_number, first_line in lines:
        if first_line.rstrip() not in (b"{", b"["):
            yield line_number, first_line
            continue
        block = io.BytesIO()
        block.write(first_line)
        for _, line in lines:
            block.write(line)
            if not line.startswith((b" ", b"\t")):
                break
        text = block.getvalue()
        yield from enumerate([text] if is_valid_json(text) else io.BytesIO(text), line_number)


def _decode_concatenated(text: bytes, line_number: int) -> Iterator[_NumberedResult]:
    """`text` has several requests if it comes from concatenated files that had no trailing newline."""
    for start, end in pairwise([0, *(match.end() for match in _REQUEST_BOUNDARY.finditer(text)), len(text)]):
        document = text[start:end]
        try:
            requests = decode_document(document)
        except InvalidJsonError as error:
            line_offset = document.count(b"\n", 0, min(error.offset or 0, len(document.rstrip())))
            yield line_number + line_offset, describe_error(error, document)
        else:
            yield from ((line_number, request) for request in requests)
        line_number += document.count(b"\n")


def _read_multiline_document(first_line: bytes, lines: Iterator[_NumberedLine]) -> tuple[bytes, _NumberedLine | None]:
    """Read until the brackets of `first_line` are balanced. Also return the line read beyond the document, if any."""
    text = io.BytesIO()
    text.write(first_line)
    depth = _get_depth_change(first_line)
    is_indented = False
    while depth > 0 and (numbered_line := next(lines, None)):
        line = numbered_line[1]
        if first_line.startswith(b"{") and (_REQUEST_START.match(line) or (is_indented and line.rstrip() == b"{")):
            return text.getvalue(), numbered_line  # The document is truncated, and a new one starts here.
        is_indented = is_indented or line.startswith(b" ")
        text.write(line)
        depth += _get_depth_change(line)
    return text.getvalue(), None


def _get_depth_change(line: bytes) -> int:
    """A JSON string cannot span lines, so each line can be scanned independently."""
    brackets = extract_brackets(line)
    return 2 * brackets.count(b"{") - len(brackets)
