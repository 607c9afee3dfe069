"""What the gateway needs of a client's API, and one call to it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, Protocol

import msgspec

from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, Json
from outrider.engines.wire.errors import ApiError

_Messages = Annotated[list[Json], msgspec.Meta(min_length=1)]
_Count = Annotated[int, msgspec.Meta(ge=1)]


class Translation(msgspec.Struct, frozen=True):
    chat: Body
    # What has no chat form. If there is any, the translation serves for routing only, and the
    # request needs an upstream that speaks the client's own API.
    lost: list[str] = []


class Writer(Protocol):
    """Writes one stream. Each method gives the bytes to send, which may be none."""

    def chunk(self, chunk: Chunk) -> bytes: ...

    def end(self, usage: Json) -> bytes: ...

    def error(self, error: ApiError) -> bytes: ...


class Api(msgspec.Struct, frozen=True):
    path: str  # below /v1/
    to_chat: Callable[[Body], Translation]
    from_chat: Callable[[Json, Body], Json] | None = None  # a whole reply, given the request
    writer: Callable[[Body], Writer] | None = None  # none if it has no streams
    anthropic: bool = False  # its errors have Anthropic's shape


class Call:
    def __init__(self, api: Api, body: Body, headers: Mapping[str, str]) -> None:
        self.api = api
        self.body = body
        self.headers = headers
        self.model: str = body.require("model", str)
        self.stream: bool = bool(api.writer) and body.get("stream", bool, False)
        translation = api.to_chat(body)
        self.chat, self.lost = translation.chat, translation.lost
        self.messages: list[Json] = self.chat.require("messages", _Messages)
        self.tools: list[Json] = self.chat.get("tools", list[Json]) or self.chat.get(
            "functions", list[Json], []
        )

    @cached_property
    def choices(self) -> int:
        prompt = self.body.get("prompt", Any) if self.api.path == "completions" else None
        several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
        return int(self.chat.get("n", _Count, 1)) * (len(prompt) if prompt and several else 1)

    @property
    def ends_in_prefill(self) -> bool:
        """The last message is the start of the answer."""
        asked = self.api.anthropic or self.chat.get("continue_final_message", bool)
        return bool(asked) and self.messages[-1].get("role") == "assistant"

    @cached_property
    def needs(self) -> set[str]:
        """The features that a model must have."""
        needs = {"tools"} if self.tools else set()
        if self.chat.get("response_format", Json, {}).get("type", "text") != "text":
            needs.add("json")
        for message in self.messages:
            parts = message.get("content")
            if isinstance(parts, list) and any(isinstance(p, dict) and "image_url" in p for p in parts):
                needs.add("images")
        return needs
