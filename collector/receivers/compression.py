"""Decompresses an HTTP body, stopping as soon as the output exceeds a size limit."""

import io
from collections.abc import Buffer, Callable
from compression import zstd
from typing import IO

from isal import isal_zlib
lazy import cramjam

from collector.otlp.consumer import MalformedRequestError
from collector.otlp.gunzip import GZIP_ERRORS, open_gzip

_CHUNK_BYTES = 256 * 1024
_SNAPPY_STREAM_HEADER = b"\xff\x06\x00\x00sNaPpY"
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 25}
"""Limits the decoder's window to 32 MiB; the library's default allows 128 MiB."""


def _decompress_gzip(body: bytes, max_bytes: int) -> bytes:
    return _read_bounded(open_gzip(io.BytesIO(body)), max_bytes)


def _decompress_deflate(body: bytes, max_bytes: int) -> bytes:
    decompressor = isal_zlib.decompressobj()
    content = decompressor.decompress(body, max_bytes + 1)
    if len(content) <= max_bytes and (not decompressor.eof or decompressor.unused_data):
        raise EOFError
    return content


def _decompress_zstd(body: bytes, max_bytes: int) -> bytes:
    return _read_bounded(zstd.open(io.BytesIO(body), options=_ZSTD_OPTIONS), max_bytes)


def _decompress_snappy(body: bytes, max_bytes: int) -> bytes | None:
    """The Collector sends the block format as `snappy`; its earlier versions sent the framing format."""
    is_framed = body.startswith(_SNAPPY_STREAM_HEADER)
    return _call_cramjam(cramjam.snappy.decompress if is_framed else cramjam.snappy.decompress_raw, body, max_bytes)


def _decompress_lz4(body: bytes, max_bytes: int) -> bytes | None:
    return _call_cramjam(cramjam.lz4.decompress, body, max_bytes)


def _call_cramjam(decompress: Callable[..., Buffer], body: bytes, max_bytes: int) -> bytes | None:
    try:
        return bytes(decompress(body, max_output_size=max_bytes))
    except cramjam.OutputLimitExceededError:
        return None
    except cramjam.DecompressionError:
        raise EOFError from None


def _read_bounded(stream: IO[bytes] | io.BufferedIOBase, max_bytes: int) -> bytes:
    content = io.BytesIO()
    with stream:
        while content.tell() <= max_bytes and (chunk := stream.read(_CHUNK_BYTES)):
            content.write(chunk)
    return content.getvalue()


DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes | None]] = {
    "identity": lambda body, _: body,
    "gzip": _decompress_gzip,
    "deflate": _decompress_deflate,
    "zlib": _decompress_deflate,
    "zstd": _decompress_zstd,
    "snappy": _decompress_snappy,
    "x-snappy-framed": _decompress_snappy,
    "lz4": _decompress_lz4,
}
_DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (*GZIP_ERRORS, zstd.ZstdError)


def decompress_body(encoding: str, body: bytes, max_bytes: int) -> bytes | None:
    """Return the content, or None if it exceeds `max_bytes`."""
    try:
        content = DECOMPRESSORS[encoding](body, max_bytes) if body else body
    except _DECOMPRESSION_ERRORS:
        raise MalformedRequestError(f"the body is truncated or invalid for Content-Encoding {encoding}") from None
    return content if content is not None and len(content) <= max_bytes else None
