"""An HTTP/2 client connection with one request at a time: the asyncio transport for the `h2` state machine."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import FrameTooLargeError, H2Error
from h2.settings import SettingCodes
from hyperframe.exceptions import HyperframeError
from hyperframe.frame import Frame, GoAwayFrame

from exporters.otlp.common import KeepaliveOptions
from exporters.support.network import MAX_RESPONSE_BYTES, ProtocolError

FRAME_HEADER_BYTES = 9
MAX_WRITE_BYTES = 256 * 1024
"""Smaller writes need more system calls. Larger writes cause page faults in each copy that h2 makes."""
MAX_PINGS_PER_REQUEST = 2
"""A gRPC server closes the connection with `too_many_pings` after more PINGs than this without a response."""

StreamEvent = (
    events.ResponseReceived | events.TrailersReceived | events.DataReceived | events.StreamEnded | events.StreamReset
)


class RequestNotProcessedError(ProtocolError):
    """The server did not process the request, so it is safe to resend immediately."""


@dataclass(slots=True)
class Http2Response:
    headers: dict[str, str] = field(default_factory=dict)
    """Includes the trailers."""
    body: bytes = b""


@dataclass(slots=True)
class _Exchange:
    stream_id: int
    unsent: memoryview
    future: asyncio.Future[Http2Response]
    response: Http2Response = field(default_factory=Http2Response)


class Http2Connection(asyncio.Protocol):
    def __init__(self, keepalive: KeepaliveOptions) -> None:
        self.reusable = True
        # h2 rejects a value with surrounding whitespace, which gRPC servers do not encode in `grpc-message`.
        self._h2 = H2Connection(
            H2Configuration(
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=False,
            )
        )
        self._keepalive = keepalive
        self._keepalive_timer: asyncio.TimerHandle | None = None
        self._last_receive_time = time.monotonic()
        self._receive_buffer = b""
        self._writing_paused = False
        self._exchange: _Exchange | None = None

    async def send_request(self, headers: Sequence[tuple[bytes, bytes]], body: bytes) -> Http2Response:
        """`headers` are sent as they are. Raise `OSError` unless a complete response arrives."""
        if not self.reusable:
            raise RequestNotProcessedError("server closed the connection")
        exchange = _Exchange(0, memoryview(body), asyncio.get_running_loop().create_future())
        self._exchange = exchange
        try:
            exchange.stream_id = self._h2.get_next_available_stream_id()
            self._check_keepalive(MAX_PINGS_PER_REQUEST)
            self._h2.send_headers(exchange.stream_id, headers)
            self._flush_output()
            return await exchange.future
        except asyncio.CancelledError:
            # Even if the response has just arrived, since the caller does not keep the connection.
            self.reusable = False
            raise
        except H2Error as error:
            self.reusable = False
            raise RequestNotProcessedError(f"cannot open an HTTP/2 stream ({type(error).__name__})") from None
        finally:
            if self._keepalive_timer:
                self._keepalive_timer.cancel()
            self._exchange = None
            if exchange.unsent or not self.reusable:
                self.close()

    def close(self) -> None:
        self._abort_connection(ProtocolError("client closed the connection"))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.ENABLE_PUSH: 0})

    def connection_lost(self, error: Exception | None) -> None:
        self._abort_connection(error if isinstance(error, OSError) else ProtocolError("server closed the connection"))

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._flush_output()

    def data_received(self, data: bytes) -> None:
        self._receive_buffer += data
        self._last_receive_time = time.monotonic()
        try:
            while not self._transport.is_closing() and (frame := self._pop_frame()):
                for event in self._h2.receive_data(frame):
                    self._handle_event(event)
            self._flush_output()
        except H2Error, HyperframeError:
            self._abort_connection(ProtocolError("invalid HTTP/2 response; check the endpoint port and tls.insecure"))

    def _check_keepalive(self, remaining_pings: int) -> None:
        """Runs only during a request: by default, gRPC servers forbid PINGs on an idle connection."""
        if not self._keepalive.time or not remaining_pings or self._transport.is_closing():
            return
        loop, now = asyncio.get_running_loop(), time.monotonic()
        if (delay := self._last_receive_time + self._keepalive.time - now) > 0:
            self._keepalive_timer = loop.call_later(delay, self._check_keepalive, remaining_pings)
            return
        self._h2.ping(bytes(8))
        self._transport.write(self._h2.data_to_send())
        self._keepalive_timer = loop.call_later(self._keepalive.timeout, self._check_ping, now, remaining_pings - 1)

    def _check_ping(self, ping_time: float, remaining_pings: int) -> None:
        if self._last_receive_time >= ping_time:
            self._check_keepalive(remaining_pings)
        else:
            message = f"no response to a PING within keepalive.timeout ({self._keepalive.timeout:g}s)"
            self._abort_connection(ProtocolError(message))

    def _pop_frame(self) -> bytes | None:
        """Return the next complete frame. GOAWAY is handled here: after it, h2 rejects even a pending response."""
        while len(self._receive_buffer) >= FRAME_HEADER_BYTES:
            frame, length = Frame.parse_frame_header(memoryview(self._receive_buffer)[:FRAME_HEADER_BYTES])
            if length > self._h2.max_inbound_frame_size:
                raise FrameTooLargeError
            end = FRAME_HEADER_BYTES + length
            if len(self._receive_buffer) < end:
                break
            frame_bytes, self._receive_buffer = self._receive_buffer[:end], self._receive_buffer[end:]
            if not isinstance(frame, GoAwayFrame):
                return frame_bytes
            frame.parse_body(memoryview(frame_bytes)[FRAME_HEADER_BYTES:])
            self.reusable = False
            if self._exchange is None or self._exchange.stream_id > frame.last_stream_id:
                self._abort_connection(
                    RequestNotProcessedError(f"server sent GOAWAY (last_stream_id={frame.last_stream_id})")
                )
        return None

    def _handle_event(self, event: events.Event) -> None:
        if isinstance(event, events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        exchange = self._exchange
        if exchange is None or exchange.future.done() or not isinstance(event, StreamEvent):
            return
        if event.stream_id != exchange.stream_id:
            return
        response = exchange.response
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                response.headers |= {
                    name.decode("latin-1"): value.strip().decode("latin-1") for name, value in event.headers
                }
            case events.DataReceived():
                response.body += event.data[: MAX_RESPONSE_BYTES - len(response.body)]
            case events.StreamEnded():
                exchange.future.set_result(response)
            case events.StreamReset(error_code=ErrorCodes.REFUSED_STREAM):
                self._abort_connection(RequestNotProcessedError("server sent RST_STREAM (REFUSED_STREAM)"))
            case events.StreamReset():
                self._abort_connection(ProtocolError(f"server sent RST_STREAM (error_code={int(event.error_code)})"))

    def _flush_output(self) -> None:
        """Write pending h2 frames, and as much of the request as flow control and the socket buffer allow."""
        while not self._transport.is_closing():
            has_more_data = not self._writing_paused and self._queue_data_frames()
            self._transport.write(self._h2.data_to_send())
            if not has_more_data:
                return

    def _queue_data_frames(self) -> bool:
        """Queue up to `MAX_WRITE_BYTES` of the body in h2. Return whether to call again without waiting."""
        exchange = self._exchange
        if exchange is None or exchange.future.done() or not exchange.unsent:
            return False
        available_bytes = min(self._h2.local_flow_control_window(exchange.stream_id), MAX_WRITE_BYTES)
        if available_bytes <= 0:
            return False
        while exchange.unsent and (size := min(available_bytes, self._h2.max_outbound_frame_size)):
            chunk, exchange.unsent = exchange.unsent[:size], exchange.unsent[size:]
            self._h2.send_data(exchange.stream_id, chunk, end_stream=not exchange.unsent)
            available_bytes -= size
        return bool(exchange.unsent)

    def _abort_connection(self, error: OSError) -> None:
        self.reusable = False
        self._transport.abort()
        if self._exchange and not self._exchange.future.done():
            self._exchange.future.set_exception(error)
