"""Splits a download that is one large JSON array, so that memory use depends on the largest element only."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

_ARRAY_START = re.compile(r'\s*(\{\s*"(?:data|batches)"\s*:\s*\[)(?=\s*\{)')
_SEPARATOR = re.compile(r"\s*(,\s*)?")
_READ_SIZE = 256 * 1024
_DECODER = json.JSONDecoder()


def iter_numbered_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    """Yield each line of `text` with its number.

    Each element of a leading `{"data": [` or `{"batches": [` array is yielded whole, as a document of its own. The
    remaining text, which starts at the end of the array or at an invalid element, is preceded by the array's opening.
    """
    buffer, line_number = text.read(_READ_SIZE), 1
    if match := _ARRAY_START.match(buffer):
        opening, offset = "".join(match[1].split()), match.end()
        line_number += buffer.count("\n", 0, offset)
        while True:
            separator = _SEPARATOR.match(buffer, offset)
            start = separator.end() if separator else offset
            if buffer.startswith("]", start):
                break
            try:
                _, end = _DECODER.raw_decode(buffer, start)
            except ValueError, RecursionError:
                # Doubling the read size keeps the total parsing time linear in the element's size.
                if chunk := text.read(max(_READ_SIZE, len(buffer) - offset)):
                    buffer, offset = buffer[offset:] + chunk, 0
                    continue
                break
            line_number += buffer.count("\n", offset, start)
            yield line_number, f"{opening}{buffer[start:end]}]}}"
            line_number += buffer.count("\n", start, end)
            offset = end
        line_number += buffer.count("\n", offset, start)
        buffer = opening + buffer[start:]
    *lines, partial_line = buffer.split("\n")
    buffered_lines = [*(f"{line}\n" for line in lines), partial_line + text.readline()]
    yield from enumerate(chain(buffered_lines, text), line_number)
