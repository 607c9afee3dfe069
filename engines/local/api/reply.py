"""Writes a sequence's updates as a chat completion, whole or in chunks."""

import secrets
from time import time
from typing import Any

import msgspec

from outrider.engines.local.loading import Served
from outrider.engines.local.sequence import Sequence, Token, Update
from outrider.engines.wire import sse

_LEAST_LOGPROB = -9999.0  # JSON has no infinity


class Reply:
    def __init__(self, served: Served, sequence: Sequence, logprobs: bool) -> None:
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time()),
            "model": served.about.name,
        }
        self._tokenizer = served.tokenizer
        self._sequence = sequence
        self._with_logprobs = logprobs

    def whole(self, updates: list[Update]) -> dict[str, Any]:
        message = {
            "role": "assistant",
            "content": "".join(update.text for update in updates),
            "refusal": None,
        }
        logprobs = self._logprobs([token for update in updates for token in update.tokens])
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": updates[-1].finish}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage()}

    def opening(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def chunks(self, update: Update) -> bytes:
        logprobs = self._logprobs(update.tokens) if update.tokens else None
        text = self._delta({"content": update.text}, logprobs) if update.text or logprobs else b""
        return text + self._delta({}, finish=update.finish) if update.finish else text

    def closing(self, usage: bool) -> bytes:
        return (self._chunk(choices=[], usage=self._usage()) if usage else b"") + sse.frame(sse.DONE)

    def _delta(self, delta: dict[str, str], logprobs: Any = None, finish: str | None = None) -> bytes:
        return self._chunk(
            choices=[{"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish}]
        )

    def _chunk(self, **fields: Any) -> bytes:
        return sse.frame(msgspec.json.encode(self._head | {"object": "chat.completion.chunk"} | fields))

    def _usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": len(self._sequence.order.prompt),
            "completion_tokens": self._sequence.generated,
            "total_tokens": len(self._sequence.tokens),
            "prompt_tokens_details": {"cached_tokens": self._sequence.cached},
        }

    def _logprobs(self, tokens: list[Token]) -> dict[str, Any] | None:
        if not self._with_logprobs:
            return None
        content = [
            self._logprob(token.id, token.logprob)
            | {"top_logprobs": [self._logprob(*other) for other in token.alternatives]}
            for token in tokens
        ]
        return {"content": content, "refusal": None}

    def _logprob(self, token: int, logprob: float) -> dict[str, Any]:
        data = self._tokenizer.token_bytes(token)
        text = data.decode(errors="backslashreplace")
        return {"token": text, "logprob": max(_LEAST_LOGPROB, logprob), "bytes": list(data)}
