"""One connection, which carries one request at a time. httptools calls the `on_` methods."""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools

from outrider.engines.remote.failure import Failure, Kind, cut_off
from outrider.engines.remote.http.response import Response

_MOST_BUFFERED = 2**16  # then reading stops until the reader catches up
_MOST_HEADER_BYTES = 2**20


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_idle: Callable[["Connection"], None]) -> None:
        self._on_idle = on_idle
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        self._header_bytes = 0
        self._bodiless = self._paused = False

    def send(self, request: bytes, *, bodiless: bool = False) -> Response:
        """`bodiless` is for HEAD and CONNECT, whose replies end with their headers."""
        self._response, self._bodiless, self._header_bytes = (
            Response(self._resume, self.transport.abort),
            bodiless,
            0,
        )
        self.transport.write(request)
        return self._response

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not (response := self._response) or not self._parser:
            self.transport.abort()  # nobody asked
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            response.wake(Failure(Kind.FAULT, "its reply is not valid HTTP"))
            self.transport.abort()
        if not response.status:
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES:
                self.transport.abort()
        elif response.buffered > _MOST_BUFFERED and not (response.arrived or self._paused):
            self._paused = True
            self.transport.pause_reading()
        response.wake()

    def connection_lost(self, error: Exception | None) -> None:
        response, self._response, self._parser = self._response, None, None
        if not response:
            return
        ends_by_closing = not ({"content-length", "transfer-encoding"} & response.headers.keys())
        response.arrived = bool(response.status) and ends_by_closing and not error
        no_reply = Failure(Kind.FAULT, "it closed the connection without a reply")
        response.wake(cut_off() if response.status else no_reply)

    def on_message_begin(self) -> None:
        if not self._response:  # what follows must never be taken for the next request's reply
            raise ValueError("a reply that nobody asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._response and not self._response.status:
            self._response.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        assert self._response and self._parser
        if (status := self._parser.get_status_code()) < 200:
            self._response.headers.clear()
            return
        self._response.status = status
        if self._bodiless:
            self._response.arrived, self._response = True, None

    def on_body(self, data: bytes) -> None:
        if self._response:
            self._response.feed(data)

    def on_message_complete(self) -> None:
        if not (self._response and self._response.status and self._parser):
            return
        self._response.arrived, self._response = True, None
        if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self._on_idle(self)
        else:
            self.transport.abort()

    def _resume(self) -> None:
        if self._paused and not self.transport.is_closing():
            self._paused = False
            self.transport.resume_reading()
