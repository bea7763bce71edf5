"""The part of a traces pipeline that runs on the worker thread: engine steps, and recovery from store errors."""

import logging
from collections.abc import Callable
from math import inf
from typing import NoReturn

from collector.engine import Engine, StepResult, StoreError
from collector.journal import Record, Step
from collector.otlp.consumer import UnavailableError
from collector.service.engine_clock import EngineClock
from collector.service.export_queue import ExportQueue
from collector.service.replay import replay_steps
from collector.service.steps import build_record, run_step
from collector.state_store import SqliteStateStore
from collector.support.rate_limited_logger import RateLimitedLogger

_STORE_UNAVAILABLE_MESSAGE = "the state store is unavailable; retry shortly"


class EngineRunner:
    """The event loop may read its attributes and the engine's counts."""

    def __init__(
        self,
        create_engine: Callable[[], Engine],
        store: SqliteStateStore,
        queue: ExportQueue,
        on_step: Callable[[Record, StepResult], None],
        logger: RateLimitedLogger,
    ) -> None:
        """`on_step` is called after each step is appended to the journal."""
        self.clock = EngineClock()
        self.engine: Engine | None = None
        """None after a store error, until it is rebuilt from disk."""
        self.next_deadline = inf
        self._create_engine = create_engine
        self._store = store
        self._queue = queue
        self._on_step = on_step
        self._logger = logger

    def get_engine(self) -> Engine:
        """Raise `UnavailableError` if the store has failed and the engine is not yet rebuilt."""
        if (engine := self.engine) is None:
            raise UnavailableError(_STORE_UNAVAILABLE_MESSAGE)
        return engine

    def call_engine[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` with the engine and `arguments`. Raise `UnavailableError` if the store fails."""
        try:
            return function(self.get_engine(), *arguments)
        except StoreError as error:
            self._discard_engine(error)

    def run_step(self, step: Step, payload: bytes = b"") -> StepResult:
        engine, now = self.get_engine(), self.clock.now()
        result = self.call_engine(run_step, step, now, payload)
        self.next_deadline = engine.next_deadline
        self._append_step(
            build_record(step, now, payload, result, engine.faults, with_events=self._queue.takes_events), result
        )
        return result

    def recover_engine(self) -> None:
        """Rebuild the engine from the last checkpoint and the steps after it."""
        journal = self._queue.journal
        self._queue.flush_records()
        try:
            engine = self._create_engine()
            position, checkpoint_time = self._store.read_checkpoint()
            records = journal.iter_records(position)
            pending = replay_steps(engine, records, checkpoint_time, with_events=self._queue.takes_events)
        except StoreError as error:
            self._discard_engine(error)
        engine.prepare_processors()
        self.clock.resume_from(pending.time)
        self._queue.checkpoint_position = position
        if position < journal.end.position:
            self._append_step(pending, StepResult())
        self.engine, self.next_deadline = engine, engine.next_deadline

    def _append_step(self, record: Record, result: StepResult) -> None:
        self._queue.journal.append(record)
        self._on_step(record, result)

    def _discard_engine(self, error: StoreError) -> NoReturn:
        self.engine = None
        self._logger.log_problem("store", f"cannot use the state store: {error}", logging.ERROR)
        self._store.recover_from(error)
        raise UnavailableError(_STORE_UNAVAILABLE_MESSAGE) from None
