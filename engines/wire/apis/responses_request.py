"""OpenAI's Responses request, as a chat request."""

from typing import Any

import msgspec

from outrider.engines.wire.apis.interface import Translation
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Json, present, tool_call, user_content
from outrider.engines.wire.errors import ApiError

STATEFUL = ("store", "previous_response_id", "conversation", "background", "prompt")
_TRANSLATED = (
    "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens", "text",
    "reasoning",
)  # fmt: skip
# These are about a stored response or its hosted tools. Through chat there is neither, and the reply says so.
_STORAGE = (
    "metadata", "include", "truncation", "max_tool_calls", "context_management", "stream_options",
)  # fmt: skip


class _Part(msgspec.Struct):
    type: str = ""
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    filename: str | None = None


class _Item(msgspec.Struct):
    type: str | None = "message"
    role: str | None = None
    content: str | list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: str | list[_Part] | Json | None = None


class _Text(msgspec.Struct):
    format: Json | None = None
    verbosity: str | None = None


def to_chat(body: Body) -> Translation:
    lost = [f"'{key}', which needs stored state" for key in STATEFUL if body.get(key, Any)]
    if body.get("top_logprobs", int) or "message.output_text.logprobs" in body.get("include", list[str], ()):
        lost.append("log-probabilities")
    given = body.get("input", str | list[_Item]) if lost else body.require("input", str | list[_Item])
    items = given if isinstance(given, list) else [_Item(role="user", content=given or "")]
    instructions = body.get("instructions", str)
    messages = [{"role": "system", "content": instructions}] * bool(instructions) + _messages(items, lost)
    if not messages and not lost:
        raise ApiError(400, "'input' holds no message.", code="invalid_value", param="input")
    text = body.get("text", _Text, _Text())
    changes = {
        "messages": messages or [{"role": "user", "content": ""}],
        "max_tokens": body.get("max_output_tokens", int),
        "reasoning_effort": body.get("reasoning", Json, {}).get("effort"),
        "response_format": _format(text.format or {}),
        "verbosity": text.verbosity,
    }
    kept = body.without(*_TRANSLATED, *_STORAGE, *STATEFUL, "top_logprobs")
    return Translation(Body.of(kept | present(changes) | _tools(body, lost)), lost)


def _messages(items: list[_Item], lost: list[str]) -> list[Json]:
    messages: list[Json] = []
    images: list[Json] = []  # a tool's message holds only text, so they follow the last of the results
    for number, item in enumerate(items):
        if item.type == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = tool_call(item.call_id or "", item.name or "", item.arguments or "{}")
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.type == "function_call_output":
            parts = _parts(item.output, lost)
            text = user_content([part for part in parts if part["type"] == "text"])
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": text})
            images += [part for part in parts if part["type"] != "text"]
            if images and all(after.type != item.type for after in items[number + 1 : number + 2]):
                messages.append({"role": "user", "content": images})
                images = []
        elif (
            item.role == "assistant" and messages and "tool_calls" in messages[-1]
        ):  # results must follow calls
            said = [messages[-1]["content"], user_content(_parts(item.content, lost))]
            messages[-1]["content"] = "".join(text for text in said if isinstance(text, str))
        elif item.type == "message" and item.role:
            role = "system" if item.role == "developer" else item.role
            messages.append({"role": role, "content": user_content(_parts(item.content, lost))})
        elif item.type == "message":
            raise ApiError(400, f"input[{number}] has no 'role'.", code="invalid_value", param="input")
        elif item.type != "reasoning":  # only the model that wrote it could use that
            lost.append(f"input of type {str(item.type)[:100]!r}")
    return messages


def _parts(content: str | list[_Part] | Json | None, lost: list[str]) -> list[Json]:
    parts: list[Json] = []
    for part in content if isinstance(content, list) else [_Part("input_text", str(content or ""))]:
        if part.type in ("input_text", "output_text", "text", "refusal"):
            parts.append({"type": "text", "text": part.text or part.refusal})
        elif part.type == "input_image" and part.image_url:
            parts.append(
                {"type": "image_url", "image_url": present({"url": part.image_url, "detail": part.detail})}
            )
        elif part.type == "input_file" and part.file_data:
            parts.append(
                {"type": "file", "file": present({"filename": part.filename, "file_data": part.file_data})}
            )
        else:
            lost.append(f"content of type {part.type[:100]!r} that is not inline")
    return parts


def _tools(body: Body, lost: list[str]) -> Json:
    if not (tools := body.get("tools", list[Json])):
        return {}
    lost += [f"the tool type {str(t.get('type'))[:100]!r}" for t in tools if t.get("type") != "function"]
    if isinstance(choice := body.get("tool_choice", str | Json), dict):
        lost += ["this 'tool_choice'"] * (choice.get("type") != "function")
        choice = {"type": "function", "function": {"name": choice.get("name")}}
    keys = ("name", "description", "parameters", "strict")
    functions = [{"type": "function", "function": present({key: t.get(key) for key in keys})} for t in tools]
    return present(
        {
            "tools": functions,
            "tool_choice": choice,
            "parallel_tool_calls": body.get("parallel_tool_calls", bool),
        }
    )


def _format(wanted: Json) -> Json | None:
    if wanted.get("type") != "json_schema":
        return wanted or None
    return {"type": "json_schema", "json_schema": present(wanted | {"type": None})}
