"""/v1/chat/completions."""

import msgspec

from outrider.engines.wire import sse
from outrider.engines.wire.apis.interface import Api, Translation
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, Json
from outrider.engines.wire.errors import ApiError


class ChatWriter:
    """Wherever an upstream puts the usage, the client gets it in one last chunk, or not at all."""

    def __init__(self, body: Body) -> None:
        self._wants_usage = body.get("stream_options", Json, {}).get("include_usage")
        self._first: Json = {}
        self._usage_chunk: Json | None = None

    def chunk(self, chunk: Chunk) -> bytes:
        if not (fields := chunk.fields):  # an event of another API, with no chat form
            return b""
        if not self._first.get("id"):
            self._first = fields
        if not fields.get("usage"):
            return sse.frame(chunk.native) if chunk.native else self._frame(fields)
        if not chunk.choices:
            self._usage_chunk = fields
            return b""
        return self._frame({key: value for key, value in fields.items() if key != "usage"})

    def end(self, usage: Json) -> bytes:
        head = self._usage_chunk or {
            key: self._first.get(key) for key in ("id", "object", "created", "model")
        }
        last = self._frame(head | {"choices": [], "usage": usage}) if self._wants_usage else b""
        return last + sse.frame(sse.DONE)

    def error(self, error: ApiError) -> bytes:
        return sse.frame(error.event())

    def _frame(self, fields: Json) -> bytes:
        return sse.frame(msgspec.json.encode(fields))


CHAT = Api("chat/completions", Translation, lambda completion, body: completion, ChatWriter)
