"""A thread that runs jobs in order for an event loop, at a fraction of the cost of `run_in_executor`."""

import asyncio
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any


class WorkerThread:
    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = Thread(target=self._run_jobs, name=name, daemon=True)
        self._thread.start()

    @property
    def has_queued_jobs(self) -> bool:
        """Excludes the running job."""
        return not self._jobs.empty()

    def submit_job(self, job: Callable[[], None]) -> None:
        """Thread-safe. `job` must not raise."""
        self._jobs.put(job)

    def run_job[T](self, job: Callable[[], T], on_done: Callable[[], None] | None = None) -> asyncio.Future[T]:
        """Cancelling the future does not cancel the job, nor the call of `on_done` on the event loop."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(partial(_run_job, job, future, on_done))
        return future

    def close(self) -> None:
        """Block until the submitted jobs have run."""
        self._jobs.put(None)
        self._thread.join()

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It may reference a whole request.


def _run_job[T](job: Callable[[], T], future: asyncio.Future[T], on_done: Callable[[], None] | None) -> None:
    try:
        result = job()
    except Exception as error:
        future.get_loop().call_soon_threadsafe(_complete_job, future, None, error, on_done)
    else:
        future.get_loop().call_soon_threadsafe(_complete_job, future, result, None, on_done)


def _complete_job(
    future: asyncio.Future[Any], result: object, error: Exception | None, on_done: Callable[[], None] | None
) -> None:
    if not future.cancelled():
        future.set_exception(error) if error else future.set_result(result)
    if on_done:
        on_done()
