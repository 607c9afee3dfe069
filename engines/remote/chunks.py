"""Reads an upstream's stream as chat chunks, and tells a whole answer from a cut one."""

import msgspec

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.failure import Failure, Kind, cut_off
from outrider.engines.remote.reply import BROKEN_OFF, MALFORMED, ModelReply, checked, malformed
from outrider.engines.remote.tidy import Tidy
from outrider.engines.wire import sse
from outrider.engines.wire.body import decode_mended
from outrider.engines.wire.chat import Chunk, Json, as_chunk

_OBJECT = msgspec.json.Decoder(Json)


class ChunkStream:
    def __init__(self, reply: ModelReply, choices: int, prefill: Prefill | None) -> None:
        self.usage: Json | None = None
        self.closed = False  # nothing more will come, and the answer is whole
        self._reply = reply
        self._choices = choices
        self._parser = sse.SseParser()
        self._reader = reply.dialect.reader(prefill)
        self._tidy = Tidy()
        self._begun = self._ends_in_usage = False
        self._failure: Failure | None = None

    @property
    def finished(self) -> bool:
        """The answer is whole, though its usage may be still to come."""
        return len(self._tidy.finished) >= self._choices

    async def read(self) -> list[Chunk]:
        """The chunks that have arrived. Those before a fault are given first, and the next call raises."""
        if self._failure:
            raise self._failure
        chunks: list[Chunk] = []
        try:
            if self._reply.response.content_type == "application/json":
                return await self._read_unstreamed()
            data = await self._reply.response.read()
            for payload in self._parser.feed(data or b"\n\n"):
                if payload.strip() and not self._take(payload, chunks):
                    break
            self._reply.check_size(self._parser.unfinished)
            if not data and not self.closed:
                raise cut_off()
        except (Failure, *MALFORMED) as error:
            self.closed = self.finished
            self._failure = error if isinstance(error, Failure) else malformed(error)
        return chunks

    def _take(self, payload: bytes, chunks: list[Chunk]) -> bool:
        """False at the event that closes the stream."""
        event, payload = (None, payload) if payload.startswith(sse.DONE) else decode_mended(_OBJECT, payload)
        if event is not None and _is_error(event):
            raise self._reply.failure(
                msgspec.json.encode(event["response"]) if "response" in event else payload
            )
        if event is None or (chunk := self._reader(event)) is None:
            if not self._begun:
                raise Failure(Kind.FAULT, "its stream ended with no answer")
            if not (self.finished or (self._choices == 1 and self._ends_in_usage)):
                raise cut_off()  # some servers close an aborted stream as politely as a whole one
            self.closed = True
            return False
        chunk.native = payload if self._reply.native else None
        chunks.append(self._note(chunk))
        return True

    def _note(self, chunk: Chunk) -> Chunk:
        if any(choice.get("finish_reason") in BROKEN_OFF for choice in chunk.choices):
            raise cut_off()
        self._tidy(chunk)
        self._begun |= chunk.substantive
        self._ends_in_usage = bool(chunk.fields.get("usage")) and not chunk.substantive
        if usage := chunk.fields.get("usage"):
            self.usage, self.closed = checked(usage), self.finished
        return chunk

    async def _read_unstreamed(self) -> list[Chunk]:
        """Some servers answer whole whatever was asked."""
        data, _ = await self._reply.whole()
        chunk = self._note(Chunk(as_chunk(self._reply.dialect.to_chat(_OBJECT.decode(data)))))
        self.closed = True
        return [chunk]


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type", event.get("object")) in ("error", "response.failed")
