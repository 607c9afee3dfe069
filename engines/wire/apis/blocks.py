"""Sorts a chat stream's deltas into blocks that open, grow and close one at a time.

The Messages and Responses APIs stream that way, while chat lets tool calls interleave. So once a
call is open, all else is held until the end.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec

from outrider.engines.wire.chat import Json, new_id

Kind = Literal["reasoning", "text", "refusal", "call"]

_KINDS: dict[str, Kind] = {"content": "text", "refusal": "refusal"}


class Block(msgspec.Struct, eq=False):
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


Step = tuple[Literal["open", "grow", "close"], Block, str]


class Blocks:
    def __init__(self, *, reasoning: bool) -> None:
        self.finish: str | None = None
        self.open: Block | None = None
        self.calls: dict[int, Block] = {}
        self._reasoning = reasoning
        self._waiting: list[Block] = []

    def feed(self, choice: Json) -> Iterator[Step]:
        delta = choice["delta"]
        self.finish = choice.get("finish_reason") or self.finish
        if self._reasoning and (thought := delta.get("reasoning_content") or delta.get("reasoning")):
            yield from self._grow(self._prose("reasoning"), thought)
        for field, kind in _KINDS.items():
            if text := _text_of(delta.get(field)):
                yield from self._grow(self._prose(kind), text)
        for call in delta.get("tool_calls") or ():
            if not (block := self.calls.get(call["index"])):
                block = self.calls[call["index"]] = Block("call", call.get("id") or new_id("call_"))
                self._waiting.append(block)
            function = call.get("function") or {}
            block.name += function.get("name") or ""
            if arguments := function.get("arguments"):  # so the name is whole
                yield from self._grow(block, arguments)

    def end(self) -> Iterator[Step]:
        while self._waiting:
            yield from self._open_next()
        if self.open:
            yield "close", self.open, ""
            self.open = None

    def _prose(self, kind: Kind) -> Block:
        latest = self._waiting[-1] if self._waiting else self.open
        if not latest or latest.kind != kind:
            self._waiting.append(latest := Block(kind))
        return latest

    def _grow(self, block: Block, text: str) -> Iterator[Step]:
        if (
            block is not self.open
            and block is self._waiting[0]
            and not (self.open and self.open.kind == "call")
        ):
            yield from self._open_next()
        block.pieces.append(text)
        if block is self.open:
            yield "grow", block, text

    def _open_next(self) -> Iterator[Step]:
        if self.open:
            yield "close", self.open, ""
        self.open = self._waiting.pop(0)
        yield "open", self.open, ""
        if self.open.pieces:
            yield "grow", self.open, self.open.text


def _text_of(content: str | list[Json] | None) -> str | None:
    """Mistral's content may be a list of parts."""
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content
