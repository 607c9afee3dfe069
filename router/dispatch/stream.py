"""Relays a stream. The client gets nothing until the first token, so a failure before that is unseen."""

import asyncio
from contextlib import suppress

from aiohttp import web

from outrider.engines.remote.chunks import ChunkStream
from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.remote.reply import MALFORMED, Reply, malformed
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Chunk, Json, Usage
from outrider.engines.wire.errors import ApiError
from outrider.policies import Request
from outrider.router.dispatch.attempt import Attempt
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.rescue import Sent, Splice
from outrider.router.dispatch.watchdog import Watchdog
from outrider.router.models.model import Model

_USAGE_SECONDS = 0.5  # how long a finished answer waits for its usage
_LAST_WRITE_SECONDS = 60.0
_MOST_PREAMBLE = 100  # chunks before the first token. Any more are only pings.


class StreamDelivery:
    def __init__(self, job: Job, call: Call, request: Request) -> None:
        assert call.api.writer
        self._job = job
        self._call = call
        self._request = request
        self._writer = call.api.writer(call.body)
        self._sent = Sent()
        self._response: web.StreamResponse | None = None
        self._client_is_slow = False
        self._author: Model | None = None  # of the latest text that the client has
        self._finish = b""  # held back until the ledger has the answer

    @property
    def begun(self) -> bool:
        return self._response is not None

    @property
    def can_go_on(self) -> bool:
        return not (self._sent.opaque or self._client_is_slow or self._finish)

    @property
    def usage_so_far(self) -> Usage:
        return Usage(self._request.tokens, output=self._sent.tokens, estimated=True)

    def continues_on(self, model: Model) -> bool:
        call = self._call
        plain = call.choices == 1 and "json" not in call.needs  # a grammar would start again from its top
        return plain and model.provider.continues(call) and self._sent.prefill() is not None

    async def attempt(self, attempt: Attempt) -> web.StreamResponse:
        prefill = self._sent.prefill() if self.begun and self.continues_on(attempt.model) else None
        told = await self._relay_from(attempt, prefill)
        usage = self.usage_so_far if not told else _with_prefill(told, prefill) if prefill else Usage.of(told)
        await self._job.settle(attempt.model, usage)
        exact = told if told and not prefill else None
        return await self._end(self._finish + self._writer.end(exact or usage.as_chat()))

    async def give_up(self, error: ApiError) -> web.StreamResponse:
        if self._author:
            self._job.abandon(self._author, self.usage_so_far)
        if self._client_is_slow:
            self._job.exchange.cut_if_begun()
        elif self.begun:
            return await self._end(self._writer.error(error))
        return self._job.exchange.refuse(error)

    async def _relay_from(self, attempt: Attempt, prefill: Prefill | None) -> Json | None:
        stream = None
        try:
            async with Watchdog(attempt.model.config.timeout, streamed=True) as watchdog:
                with await attempt.open(prefill) as reply:
                    stream = ChunkStream(reply, self._call.choices, prefill)
                    splice = Splice(self._sent, continued=bool(prefill)) if self.begun else None
                    await self._relay(attempt, reply, stream, splice, watchdog)
        except Failure as failure:
            if self._client_is_slow:
                raise Failure(Kind.REFUSED, "the client did not read within the total timeout", 408) from None
            if failure.kind is Kind.REFUSED and prefill and not stream:
                failure.kind = Kind.UNUSABLE  # it refused our prefill, and not the client's request
            if not (stream and stream.finished and failure.kind is Kind.SILENT):
                raise
        return stream.usage

    async def _relay(
        self, attempt: Attempt, reply: Reply, stream: ChunkStream, splice: Splice | None, watchdog: Watchdog
    ) -> None:
        held: list[Chunk] = []
        while not stream.closed:
            held += (chunks := await stream.read())
            moved = any(chunk.substantive for chunk in chunks)
            if not (moved or self.begun):
                del held[_MOST_PREAMBLE:]
                continue
            attempt.replica.breaker.answer()
            ready, held = splice(held) if splice else held, []
            reply.check_size(self._sent.size + (splice.held_bytes if splice else 0))
            if stream.finished:
                self._finish += self._render(ready)
            elif data := self._render(ready):
                self._author, attempt.reached_client = attempt.model, True
                await self._write(data, watchdog if moved else None)
            if moved and stream.finished:
                watchdog.allow(_USAGE_SECONDS)
            elif moved:
                watchdog.expect_token()
        if splice:
            splice.check_caught_up()

    def _render(self, chunks: list[Chunk]) -> bytes:
        try:
            for chunk in chunks:
                self._sent.add(chunk)
            return b"".join(map(self._writer.chunk, chunks))
        except MALFORMED as error:
            self._sent.opaque = True  # the writer may have moved past what the client has
            raise malformed(error) from None

    async def _write(self, data: bytes, watchdog: Watchdog | None) -> None:
        """Waits while the client is slow, which in turn holds the upstream back. So memory stays bounded."""
        self._response = self._response or await self._job.exchange.stream()
        if watchdog:
            watchdog.suspend()
        self._client_is_slow = True
        await self._response.write(data)
        self._client_is_slow = False

    async def _end(self, data: bytes) -> web.StreamResponse:
        self._response = self._response or await self._job.exchange.stream()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WRITE_SECONDS):
                await self._response.write_eof(data)
                return self._response
        self._job.exchange.cut_if_begun()
        return self._response


def _with_prefill(usage: Json, prefill: Prefill) -> Usage:
    """To the model, the start of the answer was a part of the prompt."""
    told = Usage.of(usage)
    asked = max(1, told.input - prefill.tokens)
    return Usage(asked, min(asked, told.cached), told.output + prefill.tokens, told.reasoning, estimated=True)
