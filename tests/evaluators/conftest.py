import logging

import pytest


@pytest.fixture
def in_process_commands(monkeypatch):
    """Restore the process-wide state that a command changes."""
    monkeypatch.setattr("collector.support.runtime.tune_allocator", lambda: None)
    monkeypatch.setattr("collector.support.runtime.tune_garbage_collection", lambda: None)
    loggers = [logging.getLogger(name) for name in ("collector", "processors", "exporters", "evaluators")]
    levels = [logger.level for logger in loggers]
    yield
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)
