"""The commands' notices, logs and progress bar, on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

from collector.support.terminal import escape_unprintable
lazy from collector.otlp.files import get_total_size

_MIN_PROGRESS_BYTES = 4 * 1024 * 1024


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print("note:", escape_unprintable(notice), file=sys.stderr)


def configure_logging(*, with_timestamps: bool) -> None:
    """Log spantriage's packages from INFO, and libraries from WARNING."""
    handler = logging.StreamHandler()
    formatter = logging.Formatter("%(asctime)s " * with_timestamps + "%(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    for package in ("collector", "processors", "exporters", "evaluators"):
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def show_progress(paths: Sequence[str], label: str) -> Iterator[Callable[[int], None] | None]:
    """Show a progress bar for large input on a terminal. Yield a callback that takes a count of bytes read."""
    total_bytes = get_total_size(paths) if sys.stderr.isatty() else 0
    if total_bytes < _MIN_PROGRESS_BYTES:
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total_bytes)
        yield lambda size: bar.advance(task, size)
