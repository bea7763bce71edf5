"""Builds the table in a child process, because genai-prices and its imports would keep 20 MiB resident."""

import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
lazy import subprocess

import xxhash
lazy from platformdirs import user_cache_path

from collector.support.files import replace_file
from processors.list_prices.table import PriceTable

_DIGEST_BYTES = 8
_CHUNK_BYTES = 1 << 16


@cache
def load_price_table() -> PriceTable:
    return read_price_table(user_cache_path("spantriage"))


def read_price_table(cache_directory: Path) -> PriceTable:
    """Rebuild the cached table if it is missing, corrupt or outdated. `cache_directory` may be read-only."""
    path = cache_directory / f"list-prices-{_compute_cache_key()}"
    with suppress(OSError):
        content = path.read_bytes()
        if xxhash.xxh3_64_digest(encoded := content[_DIGEST_BYTES:]) == content[:_DIGEST_BYTES]:
            return PriceTable(encoded)
    encoded = subprocess.check_output([sys.executable, "-P", "-m", f"{__package__}.export"], stdin=subprocess.DEVNULL)
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
        replace_file(path, xxhash.xxh3_64_digest(encoded) + encoded, fsync=False)
    return PriceTable(encoded)


def _compute_cache_key() -> str:
    """Hash the library's data and this package's code. Reading the library's version would import 2 MiB of modules."""
    library = find_spec("genai_prices")
    if library is None or library.origin is None:
        raise ModuleNotFoundError("No module named 'genai_prices'", name="genai_prices")
    digest = xxhash.xxh3_64()
    for directory in (Path(library.origin).parent, Path(__file__).parent):
        for path in sorted(directory.iterdir()):
            if path.is_file():
                with path.open("rb") as file:
                    while chunk := file.read(_CHUNK_BYTES):
                        digest.update(chunk)
    return digest.hexdigest()
