"""Reads a chat request into an Order. An option that the engine cannot honour is refused by name."""

import secrets
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from outrider.draft.verify.interface import Sampling
from outrider.engines.local.loading import Served
from outrider.engines.local.sequence import Order
from outrider.engines.wire.body import Body
from outrider.engines.wire.errors import ApiError, suggest

_HONOURED = (
    "model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "cache_salt",
    "temperature", "top_p", "top_k", "seed", "stop", "logprobs", "top_logprobs",
    "tenant", "priority", "shed_after",
)  # fmt: skip
# These label a request for its sender, and ask nothing of the answer.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
# Clients send these with values that ask for nothing. Any other value is refused.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "repetition_penalty": (1,),
    "min_p": (0,),
    "logit_bias": ({},),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "service_tier": ("auto", "default"),
    "reasoning_effort": ("none",),
    "prediction": (),
    "audio": (),
    "web_search_options": (),
}

_Positive = Annotated[int, Meta(ge=1)]
_Stop = Annotated[str, Meta(max_length=1000)]
_Stops = _Stop | Annotated[list[_Stop], Meta(max_length=32)]


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    name: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


class _StreamOptions(msgspec.Struct, forbid_unknown_fields=True):
    include_obfuscation: Literal[False] | None = None
    include_usage: bool | None = None


class Delivery(msgspec.Struct, frozen=True):
    """How the client wants its answer."""

    stream: bool
    usage: bool
    logprobs: bool


def read_delivery(body: Body) -> Delivery:
    usage = body.get("stream_options", _StreamOptions, _StreamOptions()).include_usage
    return Delivery(body.get("stream", bool, False), bool(usage), body.get("logprobs", bool, False))


def read_group(body: Body) -> tuple[bool, str]:
    return body.get("priority", int, 0) > 0, body.get("tenant", Annotated[str, Meta(max_length=1000)], "")


def read_order(body: Body, served: Served) -> Order:
    _refuse_unsupported(body)
    sampling = Sampling(
        temperature=body.get("temperature", Annotated[float, Meta(ge=0, le=2)], 1.0),
        top_p=body.get("top_p", Annotated[float, Meta(ge=0, le=1)], 1.0),
        top_k=max(0, body.get("top_k", Annotated[int, Meta(ge=-1)], 0)),
        seed=body.get("seed", int, secrets.randbits(63)),
    )
    top_logprobs = body.get("top_logprobs", Annotated[int, Meta(ge=0, le=20)], 0)
    if top_logprobs and not body.get("logprobs", bool):
        raise ApiError(
            400, "'top_logprobs' needs 'logprobs' to be true.", code="invalid_value", param="top_logprobs"
        )
    limits = [body.get(key, _Positive) for key in ("max_tokens", "max_completion_tokens")]
    stop = body.get("stop", _Stops, [])
    prompt = _prompt(body, served)
    batch, tenant = read_group(body)
    return Order(
        tenant=tenant,
        batch=batch,
        prompt=prompt,
        max_tokens=min([served.about.context - len(prompt), *filter(None, limits)]),
        sampling=sampling,
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        top_logprobs=top_logprobs,
        salt=body.get("cache_salt", Annotated[str, Meta(max_length=1000)], ""),
    )


def _refuse_unsupported(body: Body) -> None:
    for key in body.fields:
        if key in _HONOURED or key in _LABELS or (value := body.get(key, Any)) is None:
            continue
        if key not in _NEUTRAL:
            message = f"Unknown parameter: {key[:100]!r}. {suggest(key, _HONOURED)}"
            raise ApiError(400, message, code="unknown_parameter", param=key[:100])
        if value not in _NEUTRAL[key]:
            allowed = _NEUTRAL[key][:1] and _NEUTRAL[key][0]
            other = f" other than {msgspec.json.encode(allowed).decode()}" if allowed or allowed == 0 else ""
            raise _unsupported(f"'{key}'{other}", key)


def _prompt(body: Body, served: Served) -> list[int]:
    messages = body.require("messages", Annotated[list[_Message], Meta(min_length=1)])
    text = served.template.render([_plain(message, n) for n, message in enumerate(messages)])
    context = served.about.context
    if len(text) > context * served.tokenizer.longest_token:  # not worth the seconds to count
        raise _too_long(f"more than {context}", context)
    if len(tokens := served.tokenizer.encode(text)) >= context:
        raise _too_long(str(len(tokens)), context)
    if not tokens:
        raise ApiError(400, "The messages make an empty prompt.", param="messages")
    return tokens


def _plain(message: _Message, number: int) -> dict[str, str]:
    where, content = f"messages[{number}]", message.content
    if message.role in ("tool", "function") or message.tool_calls or message.function_call:
        raise _unsupported(f"tool calls or their results, as in {where}", "messages")
    if content is None and message.role != "assistant":
        raise ApiError(400, f"{where} has no 'content'.", code="invalid_value", param="messages")
    if isinstance(content, list):
        if other := next((part for part in content if part.type != "text" or part.text is None), None):
            raise _unsupported(f"content other than text, and {where} has {other.type[:100]!r}", "messages")
        content = "\n".join(part.text or "" for part in content)
    plain = {"role": "system" if message.role == "developer" else message.role, "content": content or ""}
    return plain | {"name": message.name} if message.name else plain


def _unsupported(what: str, param: str) -> ApiError:
    return ApiError(400, f"Local models do not support {what}.", code="unsupported_parameter", param=param)


def _too_long(count: str, context: int) -> ApiError:
    message = (
        f"This model's maximum context length is {context} tokens, the answer included. "
        f"The messages have {count} tokens."
    )
    return ApiError(400, message, code="context_length_exceeded", param="messages")
