"""Anthropic's Messages request, as a chat request."""

from typing import Annotated, Any, Literal

import msgspec

from outrider.engines.wire.apis.interface import Translation
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Json, present, tool_call, user_content

_TRANSLATED = (
    "system", "messages", "tools", "tool_choice", "stop_sequences", "metadata", "thinking", "output_config",
)  # fmt: skip
# These tune Anthropic's own service, and mean nothing to another.
_HINTS = ("cache_control", "context_management", "service_tier", "speed")
_NO_CHAT_FORM = ("mcp_servers", "container", "inference_geo")


class _Source(msgspec.Struct):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    source: _Source | str | None = None
    id: str = ""
    name: str = ""
    input: Any = {}
    tool_use_id: str = ""
    content: "str | list[_Block] | Json | None" = None
    is_error: bool | None = None


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Tool(msgspec.Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None


class _ToolChoice(msgspec.Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(msgspec.Struct):
    type: str
    budget_tokens: int = 0


class _Output(msgspec.Struct):
    effort: str | None = None
    format: Json | None = None


def to_chat(body: Body) -> Translation:
    lost = [f"'{key}'" for key in _NO_CHAT_FORM if body.get(key, Any)]
    messages = []
    if system := body.get("system", str | list[_Block]):
        messages += _from_user(_Message("system", system), lost)
    for message in body.require("messages", Annotated[list[_Message], msgspec.Meta(min_length=1)]):
        messages += (
            [_from_assistant(message, lost)] if message.role == "assistant" else _from_user(message, lost)
        )
    output = body.get("output_config", _Output, _Output())
    schema = output.format and {"name": "answer", "schema": output.format.get("schema")}
    changes = {
        "messages": messages,
        "stop": body.get("stop_sequences", list[str]) or None,
        "user": body.get("metadata", Json, {}).get("user_id"),
        "reasoning_effort": _effort(body.get("thinking", _Thinking), output),
        "response_format": {"type": "json_schema", "json_schema": schema} if schema else None,
    }
    kept = body.without(*_TRANSLATED, *_HINTS, *_NO_CHAT_FORM)
    return Translation(Body.of(kept | present(changes) | _tools(body, lost)), lost)


def wants_thinking(body: Body) -> bool:
    return bool(body.get("thinking", _Thinking, _Thinking("disabled")).type != "disabled")


def _blocks(content: str | list[_Block] | Json | None) -> list[_Block]:
    return content if isinstance(content, list) else [_Block("text", str(content or ""))]


def _from_user(message: _Message, lost: list[str]) -> list[Json]:
    """Tool results become messages of their own. Those hold only text, so their images follow them."""
    results, parts = [], []
    for block in _blocks(message.content):
        if block.type != "tool_result":
            parts += _parts([block], lost)
            continue
        inner = _parts(_blocks(block.content), lost)
        text = "Error: " * bool(block.is_error) + "\n\n".join(p["text"] for p in inner if p["type"] == "text")
        results.append({"role": "tool", "tool_call_id": block.tool_use_id, "content": text})
        parts += [part for part in inner if part["type"] != "text"]
    return (
        [*results, {"role": message.role, "content": user_content(parts)}]
        if parts or not results
        else results
    )


def _parts(blocks: list[_Block], lost: list[str]) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        source = block.source if isinstance(block.source, _Source) else _Source("")
        url = source.url or f"data:{source.media_type};base64,{source.data}"
        match block.type, source.type:
            case ("text", _) | ("document", "text"):
                parts.append({"type": "text", "text": block.text or source.data})
            case "image", "base64" | "url":
                parts.append({"type": "image_url", "image_url": {"url": url}})
            case "document", "base64":
                parts.append({"type": "file", "file": {"filename": "document.pdf", "file_data": url}})
            case _:
                lost.append(f"content of type {f'{block.type} {source.type}'.strip()[:100]!r}")
    return parts


def _from_assistant(message: _Message, lost: list[str]) -> Json:
    """Earlier thinking is left out: it is signed for Anthropic, and no other model can use it."""
    blocks = [block for block in _blocks(message.content) if not block.type.endswith("thinking")]
    lost += [
        f"content of type {block.type[:100]!r}" for block in blocks if block.type not in ("text", "tool_use")
    ]
    text = "".join(block.text for block in blocks)
    calls = [
        tool_call(b.id, b.name, msgspec.json.encode(b.input).decode()) for b in blocks if b.type == "tool_use"
    ]
    return {"role": "assistant"} | (
        {"content": text or None, "tool_calls": calls} if calls else {"content": text}
    )


def _tools(body: Body, lost: list[str]) -> Json:
    if not (tools := body.get("tools", list[_Tool])):
        return {}
    lost += [f"the tool type {tool.type[:100]!r}" for tool in tools if tool.type not in (None, "custom")]
    functions = [
        present(
            {"name": t.name, "description": t.description, "parameters": t.input_schema, "strict": t.strict}
        )
        for t in tools
    ]
    fields: Json = {"tools": [{"type": "function", "function": function} for function in functions]}
    if choice := body.get("tool_choice", _ToolChoice):
        named = {"type": "function", "function": {"name": choice.name}}
        fields["tool_choice"] = {"any": "required", "tool": named}.get(choice.type, choice.type)
        if choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False
    return fields


def _effort(thinking: _Thinking | None, output: _Output) -> str | None:
    if output.effort:
        return output.effort if output.effort in ("low", "medium") else "high"
    if thinking and thinking.type == "enabled":
        return (
            "low" if thinking.budget_tokens < 4096 else "medium" if thinking.budget_tokens < 16384 else "high"
        )
    return None
