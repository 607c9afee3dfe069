"""What a policy sees of a request. It is read-only, and nothing is computed until it is asked for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, NoReturn

import msgspec

from outrider.policies.difficulty import Difficulty, judge

_EMPTY: Mapping[str, Any] = MappingProxyType({})
_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**9)]
_TOKENS_A_MESSAGE = 4  # a chat template's own


class Price(msgspec.Struct, frozen=True):
    """For a million tokens, in any one currency."""

    input: _Amount = 0.0
    cached: _Amount | None = None  # the same as input
    output: _Amount = 0.0


class ModelStatus(msgspec.Struct, frozen=True):
    healthy: bool = True
    load: int = 0  # requests that this process of the gateway has open to it
    context: int | None = None
    features: frozenset[str] = frozenset()
    region: str | None = None
    price: Price = Price()


class TenantStatus(msgspec.Struct, frozen=True):
    name: str = "(anonymous)"
    budget_left: float = 1.0  # as a share, from 0 to 1


_NOBODY = TenantStatus()


class Request:
    """Messages and tools have the shapes of OpenAI's chat API, as read-only mappings and tuples."""

    _messages: Sequence[Mapping[str, Any]]
    _tools: Sequence[Mapping[str, Any]]
    headers: Mapping[str, str]
    models: Mapping[str, ModelStatus]
    tenant: TenantStatus

    def __init__(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        headers: Mapping[str, str] = _EMPTY,
        models: Mapping[str, ModelStatus] = _EMPTY,
        tenant: TenantStatus = _NOBODY,
    ) -> None:
        vars(self).update(_messages=messages, _tools=tools, headers=headers, models=models, tenant=tenant)

    @classmethod
    def from_text(cls, text: str, **more: Any) -> "Request":
        """A request of one user message, for a unit test. `more` takes tools, headers, models, tenant."""
        return cls([{"role": "user", "content": text}], **more)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Request is read-only, so {name} cannot be set")

    @cached_property
    def messages(self) -> Sequence[Mapping[str, Any]]:
        return tuple(map(_frozen, self._messages))

    @cached_property
    def tools(self) -> Sequence[Mapping[str, Any]]:
        return tuple(map(_frozen, self._tools))

    @cached_property
    def text(self) -> str:
        """What the user is asking now: the text of the last user message."""
        return next((_text(m) for m in reversed(self._messages) if m.get("role") == "user"), "")

    @cached_property
    def tokens(self) -> int:
        """An estimate of the prompt's length: a token for four ASCII characters, or for two other bytes."""
        texts = [_text(message) for message in self._messages]
        calls = [message["tool_calls"] for message in self._messages if message.get("tool_calls")]
        if self._tools or calls:
            texts.append(str([self._tools, calls]))
        return sum(_TOKENS_A_MESSAGE + _estimate(text) for text in texts)

    @property
    def difficulty(self) -> float:
        """From 0, for a greeting, to 1."""
        return self._judged.score

    @property
    def difficulty_signals(self) -> Sequence[str]:
        """What moved the difficulty, strongest first."""
        return self._judged.signals

    @cached_property
    def _judged(self) -> Difficulty:
        return judge(_text(m) for m in reversed(self._messages) if m.get("role") == "user")


def _text(message: Mapping[str, Any]) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    parts = content if isinstance(content, list | tuple) else ()
    texts = (part.get("text") for part in parts if isinstance(part, Mapping))
    return "\n".join(text for text in texts if isinstance(text, str))


def _estimate(text: str) -> int:
    if text.isascii():
        return len(text) // 4
    plain = len(text.encode("ascii", "ignore"))
    return plain // 4 + (len(text.encode(errors="replace")) - plain) // 2


class _ReadOnly(dict[str, Any]):
    """A dict still, so that `json.dumps` takes it."""

    def _refuse(self, *arguments: object, **more: object) -> NoReturn:
        raise TypeError("a Request is read-only; copy what you want to change")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)  # so that a copy is a plain one


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _ReadOnly({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
