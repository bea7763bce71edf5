"""Admits requests in order of arrival while their total size fits a limit, on every listener and transport.

A request reserves bytes before it reads or decompresses them, so a waiting request holds only its transport's buffer.
"""

import asyncio
import time
from bisect import insort
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from math import inf
from operator import attrgetter

from collector.config.receiver import MIB
from collector.exporter import Signal
from collector.otlp.consumer import UnavailableError

LARGE_REQUEST_BYTES = 4 * MIB


@dataclass(frozen=True, kw_only=True)
class InFlightLimits:
    max_bytes: int = 80 * MIB
    """One request of the default maximum size, and room for small ones beside it."""
    max_waiting_requests: int = 256
    """Each holds up to 256 KiB in its transport's buffer."""
    wait_timeout: float = 4.0
    """Two waits and the `Retry-After` between them fit in an SDK's export timeout of 10 s."""
    blocked_timeout: float = 2.0
    """If no waiting request is admitted for this long, reads that have taken half as long are interrupted."""


@dataclass(eq=False, slots=True)
class Reservation:
    """The state of one request. Times are from `time.monotonic`."""

    sequence_number: int
    signal: Signal
    arrival_time: float
    reserved_bytes: int = 0
    requested_bytes: int = 0
    admission: asyncio.Future[None] | None = None
    """Not None while the request waits for `requested_bytes`."""
    waited_seconds: float = 0.0
    read_start_time: float = inf
    is_interrupted: bool = False


class InFlightLimiter:
    def __init__(self, limits: InFlightLimits | None = None) -> None:
        self.incomplete: set[Reservation] = set()
        """The requests that are waiting, or being read or decompressed."""
        self.refusal_times: dict[Signal, float] = {}
        """When a request last ended in a way that makes its client retry."""
        self._limits = limits or InFlightLimits()
        self._sequence_numbers = count()
        self._used_bytes = 0
        self._waiting: list[Reservation] = []
        self._reads: dict[Reservation, asyncio.Timeout] = {}
        self._blocked_timer: asyncio.TimerHandle | None = None

    @contextmanager
    def track_request(self, signal: Signal) -> Iterator[Reservation]:
        """Assign the request its position in the order of arrival, and release its bytes at the end."""
        reservation = Reservation(next(self._sequence_numbers), signal, time.monotonic())
        self.incomplete.add(reservation)
        try:
            yield reservation
        except (UnavailableError, asyncio.CancelledError) as error:
            # A call that is cancelled after it had to wait has probably reached its client's deadline.
            if isinstance(error, UnavailableError) or reservation.waited_seconds:
                self.refusal_times[signal] = time.monotonic()
            raise
        finally:
            self.complete_request(reservation, 0)

    def try_reserve_bytes(self, reservation: Reservation, size: int) -> bool:
        """Increase the reservation to `size` if that needs no wait."""
        if size > reservation.reserved_bytes:
            is_first = not self._waiting or reservation.sequence_number < self._waiting[0].sequence_number
            if not is_first or not self._has_capacity(reservation, size):
                return False
            self._set_size(reservation, size)
        return True

    async def reserve_bytes(self, reservation: Reservation, size: int) -> None:
        """Increase the reservation to `size`, after every earlier request. Raise `UnavailableError` on timeout."""
        if self.try_reserve_bytes(reservation, size):
            return
        limits = self._limits
        if not reservation.reserved_bytes and len(self._waiting) >= limits.max_waiting_requests:
            raise UnavailableError(f"in-flight limit: {len(self._waiting)} requests are already waiting; retry later")
        reservation.requested_bytes = size
        reservation.admission = admission = asyncio.get_running_loop().create_future()
        insort(self._waiting, reservation, key=attrgetter("sequence_number"))
        self._admit_waiting_requests()
        start_time = time.monotonic()
        try:
            await asyncio.wait([admission], timeout=limits.wait_timeout - reservation.waited_seconds)
        finally:
            reservation.waited_seconds += time.monotonic() - start_time
            if not admission.done():
                self._waiting.remove(reservation)
                reservation.admission = None
        if not admission.done():
            raise UnavailableError(
                f"in-flight limit: not admitted within {limits.wait_timeout:g}s; {self._used_bytes:,} of "
                f"{limits.max_bytes:,} bytes in use, {size:,} requested; retry later"
            )

    def complete_request(self, reservation: Reservation, size: int) -> None:
        """Record that the whole content is in memory and has `size` bytes, which may exceed the reservation."""
        self.incomplete.discard(reservation)
        self._set_size(reservation, size)
        if self._waiting or self._blocked_timer:
            self._admit_waiting_requests()

    @asynccontextmanager
    async def track_read(self, reservation: Reservation, read_timeout: float) -> AsyncIterator[None]:
        """Raise `TimeoutError` after `read_timeout`, or `UnavailableError` if the read blocks waiting requests."""
        reservation.read_start_time = time.monotonic()
        try:
            async with asyncio.timeout(read_timeout) as self._reads[reservation]:
                yield
        except TimeoutError:
            if reservation.is_interrupted:
                raise UnavailableError(
                    f"the request body was incomplete after {time.monotonic() - reservation.read_start_time:.1f}s, and "
                    "other requests were waiting; retry later"
                ) from None
            raise
        finally:
            del self._reads[reservation]

    def _has_capacity(self, reservation: Reservation, size: int) -> bool:
        """Also true if only waiting requests hold bytes, since none would be released."""
        other_bytes = self._used_bytes - reservation.reserved_bytes
        return other_bytes + size <= self._limits.max_bytes or other_bytes == sum(
            other.reserved_bytes for other in self._waiting if other is not reservation
        )

    def _set_size(self, reservation: Reservation, size: int) -> None:
        self._used_bytes += size - reservation.reserved_bytes
        reservation.reserved_bytes = size

    def _admit_waiting_requests(self) -> None:
        waiting_count = len(self._waiting)
        while self._waiting and self._has_capacity(first := self._waiting[0], first.requested_bytes):
            del self._waiting[0]
            self._set_size(first, first.requested_bytes)
            assert first.admission
            first.admission.set_result(None)
            first.admission = None
        if self._blocked_timer and (len(self._waiting) < waiting_count or not self._waiting):
            self._blocked_timer.cancel()
            self._blocked_timer = None
        if self._waiting and not self._blocked_timer:
            loop = asyncio.get_running_loop()
            self._blocked_timer = loop.call_later(self._limits.blocked_timeout, self._interrupt_slow_reads)

    def _interrupt_slow_reads(self) -> None:
        """The oldest read is exempt, so that slow clients cannot interrupt each other indefinitely."""
        self._blocked_timer = None
        max_start_time = time.monotonic() - self._limits.blocked_timeout / 2
        for reservation, timeout in list(self._reads.items())[1:]:
            if reservation.read_start_time <= max_start_time and not reservation.admission and not timeout.expired():
                reservation.is_interrupted = True
                timeout.reschedule(0)
        self._admit_waiting_requests()
