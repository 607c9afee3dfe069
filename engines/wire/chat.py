"""OpenAI's chat format, which is the one shape that the middle of the gateway knows."""

import secrets
from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]
Strand = tuple[int | str, ...]  # one growing string of an answer: (choice, field) or (choice, call, field)

TEXT_FIELDS = ("reasoning_content", "reasoning", "content", "refusal")


class Chunk(msgspec.Struct):
    """One event of a stream."""

    fields: Json  # as a chat.completion.chunk
    native: bytes | None = None  # the upstream's own event, if it speaks the client's API and is unedited
    opaque: bool = False  # it holds a part of the answer that `fields` cannot express as strands
    substantive: bool = False  # it moves the answer on, unlike a role or a ping

    @property
    def choices(self) -> list[Json]:
        return self.fields.get("choices") or []


class Usage(msgspec.Struct, frozen=True):
    input: int = 0  # the cached tokens too
    cached: int = 0
    output: int = 0
    reasoning: int = 0  # a part of the output
    estimated: bool = False

    @classmethod
    def of(cls, usage: Json) -> "Usage":
        return cls(
            int(usage.get("prompt_tokens") or 0),
            int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            int(usage.get("completion_tokens") or 0),
            int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
        )

    def as_chat(self) -> Json:
        thought = (
            {"completion_tokens_details": {"reasoning_tokens": self.reasoning}} if self.reasoning else {}
        )
        counts = {
            "prompt_tokens": self.input,
            "completion_tokens": self.output,
            "total_tokens": self.input + self.output,
        }
        return counts | {"prompt_tokens_details": {"cached_tokens": self.cached}} | thought


def strands(choice: Json) -> Iterator[tuple[Strand, Json, str]]:
    """Each piece of text in a streamed choice: its strand, and the table and key that hold it."""
    delta, number = choice["delta"], choice.get("index", 0)
    for field in TEXT_FIELDS:
        if delta.get(field) and isinstance(delta[field], str):
            yield (number, field), delta, field
    for call in delta.get("tool_calls") or ():
        for field in ("name", "arguments"):
            if (call.get("function") or {}).get(field):
                yield (number, call["index"], field), call["function"], field


def as_chunk(completion: Json) -> Json:
    """A whole completion as one chunk that holds all of it."""
    choices = []
    for choice in completion["choices"]:
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
        rest = {key: value for key, value in choice.items() if key != "message"}
        choices.append(rest | {"delta": delta, "finish_reason": choice.get("finish_reason") or "stop"})
    return completion | {"object": "chat.completion.chunk", "choices": choices}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def user_content(parts: list[Json]) -> str | list[Json]:
    """Plain text where that says it all, since every server takes that."""
    return (
        "\n\n".join(part["text"] for part in parts)
        if all(part["type"] == "text" for part in parts)
        else parts
    )


def present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
