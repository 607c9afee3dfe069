"""/v1/responses: a chat reply, as a Response. Nothing is stored."""

from collections.abc import Iterable
from time import time
from typing import Any

import msgspec

from outrider.engines.wire import sse
from outrider.engines.wire.apis.blocks import Block, Blocks, Step
from outrider.engines.wire.apis.interface import Api
from outrider.engines.wire.apis.responses_request import to_chat
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, Json, Usage, as_chunk, new_id
from outrider.engines.wire.errors import ApiError

_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "top_p": 1.0,
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# For each kind of block: its id's prefix, the name of its events, and the key of its whole text.
_NAMES = {
    "text": ("msg_", "output_text", "text"),
    "refusal": ("msg_", "refusal", "refusal"),
    "reasoning": ("rs_", "reasoning_text", "text"),
    "call": ("fc_", "function_call_arguments", "arguments"),
}


def from_chat(completion: Json, body: Body) -> Json:
    writer = ResponsesWriter(body)
    writer.chunk(Chunk(as_chunk(completion)))
    writer.end(completion["usage"])
    return writer.response


class ResponsesWriter:
    def __init__(self, body: Body) -> None:
        tools = [{"strict": False, "parameters": None} | tool for tool in body.get("tools", list[Json], [])]
        self.response: Json = {key: body.get(key, Any, default) for key, default in _ECHOED.items()} | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": tools,
            "output": [],
        }
        self._blocks = Blocks(reasoning=bool(body.get("reasoning", Json)))
        self._events = 0
        self._native = False
        self._item_id = ""

    def chunk(self, chunk: Chunk) -> bytes:
        if chunk.native:
            self._native, self._events = True, self._events + 1
            return sse.frame(chunk.native, msgspec.json.decode(chunk.native)["type"])
        if not chunk.choices:
            return b""
        start = b""
        if not self._events:
            self.response["model"] = chunk.fields.get("model") or ""
            start = b"".join(self._event(name, response=self.response) for name in ("created", "in_progress"))
        return start + self._write(self._blocks.feed(chunk.choices[0]))

    def end(self, usage: Json) -> bytes:
        if self._native:
            return b""
        rest = self._write(self._blocks.end())
        if reason := _INCOMPLETE.get(self._blocks.finish or ""):
            self.response["incomplete_details"] = {"reason": reason}
        self.response |= {"status": "incomplete" if reason else "completed", "usage": _usage(Usage.of(usage))}
        return rest + self._event(self.response["status"], response=self.response)

    def error(self, error: ApiError) -> bytes:
        """The SDK raises only for an event that has an `error` key."""
        event = error.openai() | {"type": "error", "sequence_number": self._events, "error": error.openai()}
        return sse.frame(msgspec.json.encode(event), "error")

    def _write(self, steps: Iterable[Step]) -> bytes:
        events = []
        for step, block, text in steps:
            if step == "open":
                events += self._open(block)
            elif step == "grow":
                events.append(self._text_event(block, "delta", delta=text))
            else:
                events += self._close(block)
        return b"".join(events)

    def _open(self, block: Block) -> list[bytes]:
        self._item_id = new_id(_NAMES[block.kind][0])
        item = _item(block, self._item_id, "in_progress")
        added = self._event("output_item.added", output_index=len(self.response["output"]), item=item)
        return [added] if block.kind == "call" else [added, self._part_event("added", _part(block, ""))]

    def _close(self, block: Block) -> list[bytes]:
        named = {"name": block.name} if block.kind == "call" else {}
        events = [self._text_event(block, "done", **{_NAMES[block.kind][2]: block.text}, **named)]
        if block.kind != "call":
            events.append(self._part_event("done", _part(block, block.text)))
        item = _item(
            block, self._item_id, "incomplete" if self._blocks.finish in _INCOMPLETE else "completed"
        )
        events.append(self._event("output_item.done", output_index=len(self.response["output"]), item=item))
        self.response["output"].append(item)
        return events

    def _text_event(self, block: Block, stage: str, **fields: Any) -> bytes:
        if block.kind != "call":
            fields["content_index"] = 0
        if block.kind == "text":
            fields["logprobs"] = []
        return self._item_event(f"{_NAMES[block.kind][1]}.{stage}", **fields)

    def _part_event(self, stage: str, part: Json) -> bytes:
        return self._item_event(f"content_part.{stage}", content_index=0, part=part)

    def _item_event(self, name: str, /, **fields: Any) -> bytes:
        return self._event(name, item_id=self._item_id, output_index=len(self.response["output"]), **fields)

    def _event(self, name: str, /, **fields: Any) -> bytes:
        self._events += 1
        event = {"type": f"response.{name}", "sequence_number": self._events - 1, **fields}
        return sse.frame(msgspec.json.encode(event), event["type"])


def _item(block: Block, item_id: str, status: str) -> Json:
    begun = status == "in_progress"
    item = {"id": item_id, "status": status}
    if block.kind == "call":
        arguments = "" if begun else block.text or "{}"
        return item | {
            "type": "function_call",
            "call_id": block.call_id,
            "name": block.name,
            "arguments": arguments,
        }
    kind: Json = (
        {"type": "reasoning", "summary": []}
        if block.kind == "reasoning"
        else {"type": "message", "role": "assistant"}
    )
    return item | kind | {"content": [] if begun else [_part(block, block.text)]}


def _part(block: Block, text: str) -> Json:
    _, kind, key = _NAMES[block.kind]
    return {"type": kind, key: text} | ({"annotations": [], "logprobs": []} if block.kind == "text" else {})


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }


RESPONSES = Api("responses", to_chat, from_chat, ResponsesWriter)
