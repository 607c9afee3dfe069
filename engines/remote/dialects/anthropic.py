"""Anthropic's Messages reply, as a chat reply."""

from time import time

import msgspec

from outrider.engines.remote.dialects.anthropic_request import cannot, request
from outrider.engines.remote.dialects.interface import Dialect, Prefill
from outrider.engines.wire.chat import Chunk, Json, Usage, present, tool_call

_FINISHES = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
}
_TRANSLATED = ("type", "role", "content", "stop_reason", "stop_sequence")


def chat_usage(usage: Json) -> Json:
    """Anthropic's input tokens leave out those read from its cache and those written to it."""
    fresh, read, written = (
        usage.get(f"{k}input_tokens") or 0 for k in ("", "cache_read_", "cache_creation_")
    )
    return Usage(fresh + read + written, read, usage.get("output_tokens") or 0).as_chat()


def to_chat(reply: Json) -> Json:
    def joined(kind: str) -> str | None:
        return "".join(block[kind] for block in reply["content"] if block["type"] == kind) or None

    calls = [
        _call(block, _encode(block["input"])) for block in reply["content"] if block["type"] == "tool_use"
    ]
    message = {"role": "assistant", "content": joined("text") or (None if calls else ""), "refusal": None}
    more = present({"tool_calls": calls or None, "reasoning_content": joined("thinking")})
    choice = {"index": 0, "message": message | more, "logprobs": None, "finish_reason": _finish(reply)}
    return _head(reply, "chat.completion") | {
        "choices": [choice],
        "usage": chat_usage(reply.get("usage") or {}),
    }


class MessagesReader:
    def __init__(self, prefill: Prefill | None) -> None:
        self._head: Json = {}
        self._usage: Json = {}
        self._calls = 0
        self._block: Json = {}  # the open one
        self._has_arguments = False
        # The client has this already, but it was cut from the prefill, so the model may write it again.
        self._space = prefill.text[len(prefill.text.rstrip()) :] if prefill else ""

    def __call__(self, event: Json) -> Chunk | None:
        match event["type"]:
            case "message_start":
                self._head = _head(event["message"], "chat.completion.chunk")
                self._usage = self._head.pop("usage", None) or {}
                return self._chunk({"role": "assistant", "content": ""})
            case "content_block_start":
                return self._open(event["content_block"])
            case "content_block_delta":
                return self._grow(event["delta"])
            case "content_block_stop" if self._block["type"] == "tool_use" and not self._has_arguments:
                return self._arguments(_encode(self._block.get("input") or {}))
            case "message_delta":
                self._usage |= present(event.get("usage") or {})
                chunk = self._chunk({}, _finish(event["delta"]))
                chunk.fields["usage"] = chat_usage(self._usage)
                return chunk
            case "message_stop":
                return None
        return Chunk({})

    def _open(self, block: Json) -> Chunk:
        self._block, self._has_arguments = block, False
        if block["type"] == "tool_use":
            self._calls += 1
            return self._chunk({"tool_calls": [{"index": self._calls - 1} | _call(block, "")]})
        chunk = self._chunk({"content": block.get("text") or ""})
        chunk.opaque = block["type"] not in ("text", "thinking")
        return chunk

    def _grow(self, delta: Json) -> Chunk:
        if delta["type"] == "text_delta":
            text = delta["text"]
            while text and text[0] == self._space[:1]:
                text, self._space = text[1:], self._space[1:]
            self._space = "" if text else self._space
            return self._chunk({"content": text})
        if delta["type"] == "input_json_delta" and self._block["type"] == "tool_use":
            return self._arguments(delta["partial_json"])
        chunk = self._chunk({"reasoning_content": delta["thinking"]}) if "thinking" in delta else Chunk({})
        chunk.opaque = True  # thinking is signed, so no other attempt can finish it
        return chunk

    def _arguments(self, text: str) -> Chunk:
        self._has_arguments |= bool(text)
        return self._chunk({"tool_calls": [{"index": self._calls - 1, "function": {"arguments": text}}]})

    def _chunk(self, delta: Json, finish: str | None = None) -> Chunk:
        return Chunk(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def _head(message: Json, kind: str) -> Json:
    return present({k: v for k, v in message.items() if k not in _TRANSLATED}) | {
        "object": kind,
        "created": int(time()),
    }


def _finish(stop: Json) -> str:
    return _FINISHES.get(stop.get("stop_reason") or "", "stop")


def _call(block: Json, arguments: str) -> Json:
    return tool_call(block["id"], block["name"], arguments)


def _encode(value: Json) -> str:
    return msgspec.json.encode(value).decode()


MESSAGES = Dialect(
    "messages",
    "content",
    request,
    chat_usage,
    to_chat,
    MessagesReader,
    cannot,
    continues=True,
    anthropic=True,
)
COUNT_TOKENS = Dialect("messages/count_tokens", "input_tokens", request, anthropic=True)
