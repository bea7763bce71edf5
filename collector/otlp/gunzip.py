"""A typed wrapper for isal's gzip reader."""

from typing import IO, Any, cast

from isal import igzip, isal_zlib

GZIP_ERRORS: tuple[type[Exception], ...] = (igzip.BadGzipFile, cast(Any, isal_zlib.error), EOFError)


def open_gzip(stream: IO[bytes]) -> Any:
    """Return a binary file of the content. Reading raises one of `GZIP_ERRORS` for invalid or truncated data."""
    return igzip.IGzipFile(fileobj=stream, mode="rb")  # type: ignore[no-untyped-call]
