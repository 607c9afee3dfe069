"""/v1/completions and /v1/embeddings, whose input is text and no conversation."""

from typing import Any

from outrider.engines.wire.apis.chat import ChatWriter
from outrider.engines.wire.apis.interface import Api, Translation
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Json

_DEFAULT_MAX_TOKENS = 16
_NO_CHAT_FORM = ("echo", "suffix", "logprobs", "best_of")


def to_chat(body: Body) -> Translation:
    """For a model that only chats, the prompt becomes a user's message."""
    prompt = body.require("prompt", str | list[Any])
    texts = [prompt] if isinstance(prompt, str) else [text for text in prompt if isinstance(text, str)]
    lost = [] if len(texts) == 1 and prompt in (texts, texts[0]) else ["several prompts, or token ids"]
    lost += [f"'{key}'" for key in ("echo", "suffix") if body.get(key, Any)]
    if body.get("logprobs", Any) is not None or body.get("best_of", int, 1) > 1:
        lost.append("'logprobs' or 'best_of'")
    changes = {
        "messages": [{"role": "user", "content": "\n".join(texts)}],
        "max_tokens": body.get("max_tokens", int, _DEFAULT_MAX_TOKENS),
    }
    return Translation(Body.of(body.without("prompt", *_NO_CHAT_FORM) | changes), lost)


def from_chat(fields: Json, body: Body | None = None) -> Json:
    """Takes a whole completion or a chunk."""
    choices = [
        {key: value for key, value in choice.items() if key not in ("message", "delta")}
        | {"text": (choice.get("message") or choice.get("delta") or {}).get("content") or ""}
        | {"logprobs": choice.get("logprobs")}
        for choice in fields.get("choices") or ()
    ]
    return fields | {"object": "text_completion", "choices": choices}


class CompletionsWriter(ChatWriter):
    def _frame(self, fields: Json) -> bytes:
        return super()._frame(from_chat(fields))


def _embeddings_to_chat(body: Body) -> Translation:
    given = body.require("input", str | list[Any])
    texts = [given] if isinstance(given, str) else [text for text in given if isinstance(text, str)]
    longest = max(texts, key=len, default="")  # each must fit the context alone
    return Translation(Body.of({"messages": [{"role": "user", "content": longest}]}), ["embeddings"])


COMPLETIONS = Api("completions", to_chat, from_chat, CompletionsWriter)
EMBEDDINGS = Api("embeddings", _embeddings_to_chat)
