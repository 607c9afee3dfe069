"""A chat request, as Anthropic's Messages request."""

import re
from typing import Any, Literal

import msgspec

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Json, present
from outrider.engines.wire.errors import ApiError

_TRANSLATED = (
    "messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "max_tokens",
    "max_completion_tokens", "temperature", "top_p", "user", "safety_identifier", "response_format",
    "reasoning_effort", "stream_options",
)  # fmt: skip
# These tune OpenAI's own sampling or service. Anthropic has nothing like them, and answers all the same.
_HINTS = (
    "seed", "presence_penalty", "frequency_penalty", "prediction", "verbosity", "store", "metadata",
    "service_tier", "prompt_cache_key", "prompt_cache_retention", "modalities", "n",
)  # fmt: skip
_NO_FORM = (
    "logprobs", "top_logprobs", "logit_bias", "audio", "functions", "function_call", "web_search_options",
)  # fmt: skip
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*;base64,")
_JSON_ONLY = "Reply with one JSON object, and nothing else."


class _Function(msgspec.Struct):
    name: str
    arguments: str | None = None
    description: str | None = None
    parameters: Json | None = None


class _Tool(msgspec.Struct):
    """A tool, a call of one, or the choice of one."""

    function: _Function
    id: str = ""


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: dict[str, str | None] = {}
    file: dict[str, str | None] = {}
    cache_control: Json | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Tool] | None = None
    tool_call_id: str | None = None


def cannot(call: Call) -> list[str]:
    obstacles = [f"'{key}'" for key in _NO_FORM if call.chat.get(key, Any)]
    if call.choices > 1:
        obstacles.append("several choices")
    try:
        from_chat(call.chat)
    except ApiError as error:
        obstacles.append(f"this request ({error.message.rstrip('.')})")
    return obstacles


def request(call: Call, prefill: Prefill | None) -> Json:
    fields = _unsigned(call.body) if call.api.anthropic else from_chat(call.chat)
    if prefill and prefill.text.strip():
        turns = Body.of(fields)  # Anthropic refuses a prefill that ends in white space
        fields["messages"] = [
            *turns.get("messages", list[Any]),
            {"role": "assistant", "content": prefill.text.rstrip()},
        ]
        if limit := turns.get("max_tokens", int):
            fields["max_tokens"] = max(1, limit - prefill.tokens)
    return fields


def _unsigned(body: Body) -> Json:
    """The client's own request, less any thinking that another model wrote, which Anthropic would refuse."""
    fields: Json = dict(body.fields)
    if re.search(rb'"signature":\s*""', fields["messages"]):
        fields["messages"] = body.get("messages", list[Json])
        for message in fields["messages"]:
            if isinstance(message["content"], list):
                message["content"] = [block for block in message["content"] if block.get("signature") != ""]
    return fields


def from_chat(chat: Body) -> Json:
    system, turns = _conversation(chat.require("messages", list[_Message]))
    wanted, effort = chat.get("response_format", Json, {}), chat.get("reasoning_effort", str)
    schema = wanted["json_schema"].get("schema") if isinstance(wanted.get("json_schema"), dict) else None
    if wanted.get("type", "text") != "text" and not schema:
        system.append({"type": "text", "text": _JSON_ONLY})
    output = {
        "format": schema and {"type": "json_schema", "schema": schema},
        "effort": {"none": None, "minimal": "low"}.get(effort, effort),
    }
    stop, temperature = chat.get("stop", str | list[str]), chat.get("temperature", float)
    user = chat.get("safety_identifier", str) or chat.get("user", str)
    changes = {
        "system": (system[0]["text"] if len(system) == 1 and len(system[0]) == 2 else system)
        if system
        else None,
        "messages": turns,
        "max_tokens": chat.get("max_completion_tokens", int) or chat.get("max_tokens", int),
        "stop_sequences": [stop] if isinstance(stop, str) else stop,
        "temperature": temperature and min(temperature, 1.0),
        "top_p": None if (top_p := chat.get("top_p", float)) == 1 else top_p,
        "metadata": user and {"user_id": user},
        "output_config": present(output) or None,
    }
    return chat.without(*_TRANSLATED, *_HINTS, *_NO_FORM) | present(changes) | _tools(chat)


def _conversation(messages: list[_Message]) -> tuple[list[Json], list[Json]]:
    """The system blocks, and turns whose roles alternate."""
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        blocks = _blocks(message.content) + [_tool_use(call) for call in message.tool_calls or ()]
        if message.role in ("system", "developer"):
            system += blocks
            continue
        if message.role == "tool":
            content = message.content if isinstance(message.content, str) else blocks
            blocks = [
                {
                    "type": "tool_result",
                    "tool_use_id": _safe_id(message.tool_call_id or ""),
                    "content": content,
                }
            ]
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return system, turns


def _blocks(content: str | list[_Part] | None) -> list[Json]:
    blocks = []
    for part in content if isinstance(content, list) else [_Part("text", content or "")]:
        block: Json
        if part.type in ("text", "refusal"):
            block = {"type": "text", "text": part.text or part.refusal}
        elif url := part.image_url.get("url") or part.file.get("file_data"):
            block = {"type": "image" if part.image_url else "document", "source": _source(url)}
        else:
            message = f"it has content of type {part.type[:100]!r}"
            raise ApiError(400, message, code="unsupported_parameter", param="messages")
        if block.get("text") != "":  # Anthropic refuses an empty text
            blocks.append(present(block | {"cache_control": part.cache_control}))
    return blocks


def _source(url: str) -> Json:
    if inline := _DATA_URL.match(url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def _tool_use(call: _Tool) -> Json:
    try:
        arguments = msgspec.json.decode(call.function.arguments or "{}", type=Json)
    except (ValueError, RecursionError):
        arguments = {
            "unparsed_arguments": call.function.arguments
        }  # an earlier model's slip must not end the talk
    return {"type": "tool_use", "id": _safe_id(call.id), "name": call.function.name, "input": arguments}


def _safe_id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _tools(chat: Body) -> Json:
    if not (tools := chat.get("tools", list[_Tool])):
        return {}
    specs = [
        present(
            {"name": f.name, "description": f.description, "input_schema": f.parameters or {"type": "object"}}
        )
        for f in (tool.function for tool in tools)
    ]
    choice: Json = {}
    if isinstance(wanted := chat.get("tool_choice", Literal["auto", "none", "required"] | _Tool), _Tool):
        choice = {"type": "tool", "name": wanted.function.name}
    elif wanted:
        choice = {"type": "any" if wanted == "required" else wanted}
    if chat.get("parallel_tool_calls", bool) is False and wanted != "none":
        choice = {"type": "auto"} | choice | {"disable_parallel_tool_use": True}
    return present({"tools": specs, "tool_choice": choice or None})
