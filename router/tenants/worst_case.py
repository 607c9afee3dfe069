"""The most that an attempt can cost."""

from typing import Any

import msgspec

from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.errors import ApiError
from outrider.router.models.model import Model
from outrider.router.tenants.account import Need

_USUAL_MAX_OUTPUT = 16_384  # for a model that states none. Much more, and most would refuse the cap.
_TEMPLATE_TOKENS = 16  # that a chat template adds, beyond what the JSON's own keys already count for
_TOOL_PROMPT_TOKENS = 600  # Anthropic adds instructions for tools
_NOT_INPUT = frozenset(
    ("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "temperature")
)
_FILES = ("file", "input_file", "document")  # a few bytes may name, or unpack to, any amount of text
_IMAGES = ("image_url", "input_image", "image")


def stated_limit(call: Call) -> int | None:
    """The client's own limit on output. To some servers, zero or less means none."""
    if call.api.path == "completions" and call.body.get("max_tokens", int) is None:
        return None
    return max(limits) if (limits := _limits(call)) and min(limits) > 0 else None


def _limits(call: Call) -> list[int]:
    limits = [call.chat.get(key, int) for key in ("max_tokens", "max_completion_tokens")]
    return [limit for limit in limits if limit is not None]


def worst_case(call: Call, model: Model) -> Need:
    rates, input_tokens = model.rates, _most_input(call, model)
    fixed = input_tokens * max(rates.input, rates.cached)
    if not call.api.writer:
        return Need(fixed)
    per_token = rates.output * call.choices * max(1, call.body.get("best_of", int, 1))
    if limit := stated_limit(call):
        return Need(fixed, per_token, limit)
    most = model.config.max_output or _USUAL_MAX_OUTPUT
    if implied := [limit for limit in _limits(call) if limit > 0]:
        most = min(implied)
    if model.context:  # a server may refuse a cap that does not fit beside the prompt
        most = min(most, max(model.context - input_tokens, model.context // 8, 1))
    return Need(fixed, per_token, most, flexible=True)


class _Unbounded(Exception):
    """Names what makes the input so."""


def _most_input(call: Call, model: Model) -> int:
    try:
        return _weigh_call(call, model)
    except _Unbounded as cause:
        if model.context or not model.rates.input:
            return model.context or 0
        message = f"With {cause}, a request's cost has no bound unless {model.name} states its context."
        raise ApiError(
            403, f"{message} A tenant with a budget cannot send it.", code="unbounded_cost"
        ) from None


def _weigh_call(call: Call, model: Model) -> int:
    if call.lost and call.api.path in ("messages", "responses"):
        raise _Unbounded(call.lost[0])
    if call.body.get("web_search_options", Any) is not None:
        raise _Unbounded("a web search")
    total = _TEMPLATE_TOKENS
    for key, raw in call.body.fields.items():
        if key in ("messages", "input") and isinstance(items := _decode(raw), list):
            total += sum([_weigh_part(item, model.config.image_tokens) for item in items])
        elif key not in _NOT_INPUT:
            total += len(raw) if len(raw) < 64 else _weigh(_decode(raw))
    return total + (_TOOL_PROMPT_TOKENS if call.tools and model.config.engine_name == "anthropic" else 0)


def _decode(raw: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(raw)
    except ValueError:  # a number too large for Python is still only so many bytes
        return bytes(raw).decode()


def _weigh_part(part: Any, image_tokens: int) -> int:
    """A message, or a part of one, where a picture counts for a fixed figure and not for its bytes."""
    if not isinstance(part, dict):
        return _weigh(part)
    if part.get("type") in _IMAGES and "role" not in part:
        return image_tokens
    if part.get("type") in _FILES:
        raise _Unbounded("a file")
    for key in ("content", "output"):
        if isinstance(inner := part.get(key), list):
            return _weigh(part | {key: ""}) + sum([_weigh_part(each, image_tokens) for each in inner])
    return _weigh(part)


def _weigh(value: Any) -> int:
    """No token is shorter than a byte."""
    return len(msgspec.json.encode(value))
