"""/v1/messages: a chat reply, as Anthropic's."""

from collections.abc import Iterable
from typing import Any

import msgspec

from outrider.engines.wire import sse
from outrider.engines.wire.apis.blocks import Block, Blocks, Kind, Step
from outrider.engines.wire.apis.interface import Api
from outrider.engines.wire.apis.messages_request import to_chat, wants_thinking
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, Json, Usage, as_chunk, new_id
from outrider.engines.wire.errors import ApiError

_DELTAS = {"reasoning": ("thinking_delta", "thinking"), "call": ("input_json_delta", "partial_json")}
_NATIVE_KINDS: dict[str, Kind] = {"text": "text", "tool_use": "call"}


def from_chat(completion: Json, body: Body) -> Json:
    blocks, choice = Blocks(reasoning=wants_thinking(body)), as_chunk(completion)["choices"][0]
    closed = [block for step, block, _ in [*blocks.feed(choice), *blocks.end()] if step == "close"]
    content = [_content(block, block.text, cut=blocks.finish == "length") for block in closed]
    usage = _usage(completion["usage"])
    return _message(completion) | {"content": content, "usage": usage} | _stop(blocks, choice)


class MessagesWriter:
    """Anthropic's own events pass as they are, and are followed, so that a rescue can go on from them."""

    def __init__(self, body: Body) -> None:
        self._blocks = Blocks(reasoning=wants_thinking(body))
        self._last_choice: Json = {}
        self._index = -1
        self._started = self._stopped = False

    def chunk(self, chunk: Chunk) -> bytes:
        if chunk.native:
            return sse.frame(chunk.native, self._follow(msgspec.json.decode(chunk.native), chunk))
        if not chunk.choices:
            return b""
        start = b"" if self._started else _event("message_start", message=_message(chunk.fields))
        self._started, self._last_choice = True, chunk.choices[0]
        return start + self._write(self._blocks.feed(self._last_choice))

    def end(self, usage: Json) -> bytes:
        if self._stopped:
            return _event("message_stop")
        try:  # the SDK would read broken arguments as far as they go, and an agent would act on them
            for block in self._blocks.calls.values():
                _content(block, block.text, cut=self._blocks.finish == "length")
        except ValueError as error:
            return self.error(ApiError(502, f"The model's answer cannot be used: {error}"))
        rest, stop = self._write(self._blocks.end()), _stop(self._blocks, self._last_choice)
        return rest + _event("message_delta", delta=stop, usage=_usage(usage)) + _event("message_stop")

    def error(self, error: ApiError) -> bytes:
        return sse.frame(error.event(anthropic=True), "error")

    def _write(self, steps: Iterable[Step]) -> bytes:
        events = []
        for step, block, text in steps:
            if step == "open":
                self._index += 1
                events.append(_event("content_block_start", index=self._index, content_block=_content(block)))
            elif step == "grow":
                kind, key = _DELTAS.get(block.kind, ("text_delta", "text"))
                events.append(
                    _event("content_block_delta", index=self._index, delta={"type": kind, key: text})
                )
            else:
                events.append(_event("content_block_stop", index=self._index))
        return b"".join(events)

    def _follow(self, event: Json, chunk: Chunk) -> str:
        self._started = True
        if event["type"] == "content_block_start":
            self._index = event["index"]
            self._blocks.open = Block(_NATIVE_KINDS.get(event["content_block"]["type"], "reasoning"))
            for call in chunk.choices[0]["delta"].get("tool_calls", ()):
                self._blocks.calls[call["index"]] = self._blocks.open
        elif event["type"] == "content_block_delta" and self._blocks.open:
            self._blocks.open.pieces.append(event["delta"].get("partial_json", ""))
        elif event["type"] == "content_block_stop":
            self._blocks.open = None
        elif event["type"] == "message_delta":
            self._stopped = True
        return str(event["type"])


def _event(kind: str, **fields: Any) -> bytes:
    return sse.frame(msgspec.json.encode({"type": kind, **fields}), kind)


def _message(fields: Json) -> Json:
    head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": fields.get("model") or ""}
    return head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage({})}


def _content(block: Block, text: str = "", *, cut: bool = False) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    if block.kind != "call":
        return {"type": "text", "text": text}
    try:
        arguments = msgspec.json.decode(text or "{}", type=Json)
    except ValueError as error:
        if not cut:
            raise ValueError(f"its call of {block.name[:100]!r} has broken arguments: {error}") from None
        arguments = {}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _stop(blocks: Blocks, choice: Json) -> Json:
    """Only some servers say which stop string ended an answer, vLLM and SGLang among them."""
    matched = choice.get("stop_reason") or choice.get("matched_stop")
    sequence = matched if isinstance(matched, str) and not blocks.calls else None
    usual = "tool_use" if blocks.calls else "stop_sequence" if sequence else "end_turn"
    reason = {"length": "max_tokens", "content_filter": "refusal"}.get(blocks.finish or "", usual)
    return {"stop_reason": reason, "stop_sequence": sequence}


def _usage(fields: Json) -> Json:
    """Anthropic's input tokens leave out the cached ones."""
    usage = Usage.of(fields)
    cache = {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": 0}
    return {"input_tokens": usage.input - usage.cached, "output_tokens": usage.output} | cache


MESSAGES = Api("messages", to_chat, from_chat, MessagesWriter, anthropic=True)
COUNT_TOKENS = Api("messages/count_tokens", to_chat, anthropic=True)
