"""The request compressions of the Collector's OTLP exporters, by encoding name."""

from collections.abc import Callable
lazy from compression import zstd

lazy import cramjam
lazy from isal import igzip, isal_zlib

from exporters.support.network import MAX_RESPONSE_BYTES

type Compressor = Callable[[bytes], bytes]

_LEVEL = 1


def _compress_gzip(body: bytes) -> bytes:
    return igzip.compress(body, _LEVEL)


def _compress_zlib(body: bytes) -> bytes:
    return isal_zlib.compress(body, _LEVEL)


def _compress_zstd(body: bytes) -> bytes:
    return zstd.compress(body, _LEVEL)


def _compress_snappy_block(body: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(body))


def _compress_snappy_framed(body: bytes) -> bytes:
    return bytes(cramjam.snappy.compress(body))


def _compress_lz4(body: bytes) -> bytes:
    return bytes(cramjam.lz4.compress(body, _LEVEL))


def decompress_response(encoding: str, message: bytes) -> bytes:
    """Decompress a gRPC response message up to `MAX_RESPONSE_BYTES`. An invalid one is read as empty."""
    try:
        match encoding:
            case "zstd":
                return zstd.ZstdDecompressor().decompress(message, MAX_RESPONSE_BYTES)
            case "snappy":
                # Snappy expands its input at most about 21 times.
                return bytes(cramjam.snappy.decompress(message))[:MAX_RESPONSE_BYTES]
            case _:
                return isal_zlib.decompressobj(isal_zlib.MAX_WBITS | 16).decompress(message, MAX_RESPONSE_BYTES)
    except zstd.ZstdError, cramjam.DecompressionError, isal_zlib.error:  # type: ignore[misc]
        return b""


GRPC_COMPRESSORS: frozendict[str, Compressor] = frozendict(
    {"gzip": _compress_gzip, "zstd": _compress_zstd, "snappy": _compress_snappy_framed}
)
HTTP_COMPRESSORS: frozendict[str, Compressor] = frozendict(
    {
        "gzip": _compress_gzip,
        "zlib": _compress_zlib,
        "deflate": _compress_zlib,
        "zstd": _compress_zstd,
        "snappy": _compress_snappy_block,
        "x-snappy-framed": _compress_snappy_framed,
        "lz4": _compress_lz4,
    }
)
