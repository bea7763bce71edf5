"""Entry point of the triage process. The sidecar starts it; it is not a user command."""

import logging
import os
import pickle
import signal
import sys
import threading
import time

from collector.support import runtime
from collector.support.idle_memory import start_idle_memory_release
from collector.support.lazy_imports import defer_library_imports, defer_service_imports
from exporters.triage.channel import ProcessConfig
lazy from exporters.triage.service import run_service

NICENESS = 5
"""Forwarding has priority, but the console must still respond on a busy host."""
SWITCH_INTERVAL_SECONDS = 0.0005
"""A query reacquires the GIL for each row. At the default 5 ms, a page takes seconds during ingestion."""


def _exit_on_stdin_eof() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)


def main() -> None:
    defer_library_imports()
    defer_service_imports()
    runtime.tune_allocator()
    start_idle_memory_release()
    # A service manager signals all processes at once, but the sidecar must still drain its backlog into this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    config: ProcessConfig = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_on_stdin_eof, daemon=True).start()
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")
    logging.getLogger("exporters").setLevel(config.log_level)

    # The slow imports run here, after the watcher thread has started, so that a kill of the sidecar during them
    # releases the port immediately.
    run = run_service

    os.nice(NICENESS)
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    run(config)


if __name__ == "__main__":
    main()
