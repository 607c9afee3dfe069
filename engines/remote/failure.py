"""Why an attempt failed. The kind decides what is tried next."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum
from math import isfinite
from time import time

import msgspec

from outrider.engines.wire.chat import Json


class Kind(Enum):
    REFUSED = "refused"  # the client's own error, or a content refusal: it goes back unchanged
    OVERFLOW = "overflow"  # the prompt does not fit this model
    BUSY = "busy"  # rate limited, or its queue is full
    UNUSABLE = "unusable"  # it will not serve this call, and asking again would change nothing
    UNREACHABLE = "unreachable"
    FAULT = "fault"  # a server's error, or a reply that is cut or broken
    SILENT = "silent"  # a timeout


# As OpenAI, Anthropic, vLLM, SGLang, TGI, TensorRT-LLM, llama.cpp, Ollama, Gemini and Bedrock word it.
_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|exceed_context_size|prompt (is )?too long"
    r"|input is too long|context (size|length) .{0,20}exceeded"
    r"|(exceed|longer than|larger than|greater than|overflow).{0,50}"
    r"(context (window|size|length|limit)|max(imum)?[ _](model|input|seq|num\w*( of)?)[ _](len|tokens))"
    r"|exceeds the maximum allowed length|max_tokens must be at least 1, got -"
    r"|reduce the length of the messages|tokens exceed the configured limit"
    r"|`?inputs`? tokens \+ `?max_new_tokens`? must be|`?inputs`? must have less than",
    re.IGNORECASE,
)
_ACCOUNT = re.compile(
    r"credit balance is too low|API key not valid"
)  # Anthropic and Gemini say so with a 400
_CONTENT = re.compile(
    r"content[_ ](filter|policy|management)|moderation|flagged|ResponsibleAI", re.IGNORECASE
)
# An error inside a stream has no status of its own, so its type stands in.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "validation": 422,
    "rate_limit_error": 429,
    "overloaded_error": 503,
}


class Failure(Exception):
    def __init__(self, kind: Kind, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.status = status
        self.retry_after: float | None = None
        self.from_upstream = False  # the message and status are the upstream's own
        self.code: str | None = None
        self.original: bytes | None = None  # the upstream's error, if the client's SDK can read it

    @classmethod
    def of_reply(cls, status: int, data: bytes, headers: Mapping[str, str], *, same_shape: bool) -> "Failure":
        """From an error's body, or from an error event or body that came under status 200."""
        text, whole = data[:4000].decode(errors="replace"), _decode(data)
        error = whole["error"] if isinstance(whole.get("error"), dict) else whole
        if status < 300:
            stated = next((c for c in (error.get("code"), error.get("status")) if c in range(400, 600)), None)
            status = int(
                stated or _STATUS_OF_TYPE.get(str(error.get("type") or error.get("error_type")), 502)
            )
        message = str(error.get("message") or whole.get("error") or whole.get("detail") or text.strip())
        wait = _retry_after(headers)
        failure = cls(_kind(status, text, wait), message[:1000] or f"status {status}", status)
        if failure.kind in (Kind.REFUSED, Kind.OVERFLOW) and status >= 500:
            failure.status = 400
        if headers.get("x-should-retry") == "false" and failure.kind in (Kind.BUSY, Kind.FAULT):
            failure.kind = Kind.UNUSABLE
        failure.retry_after, failure.from_upstream = wait, True
        failure.code = error["code"] if isinstance(error.get("code"), str) else None
        failure.original = data if same_shape and whole and data.lstrip().startswith(b"{") else None
        return failure


def cut_off() -> Failure:
    return Failure(Kind.FAULT, "it stopped before the answer was complete")


def _kind(status: int, text: str, wait: float | None) -> Kind:
    if status == 429 or (status == 503 and wait is not None):
        return Kind.BUSY
    if _OVERFLOW.search(text):
        return Kind.OVERFLOW
    if _ACCOUNT.search(text):
        return Kind.UNUSABLE
    if _CONTENT.search(text) and status in (403, 502):
        return Kind.REFUSED
    if status >= 500 or status in (408, 409, 424):
        return Kind.FAULT
    return Kind.UNUSABLE if status < 400 or status in (401, 402, 403, 404, 405, 407) else Kind.REFUSED


def _decode(data: bytes) -> Json:
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return {}
    value = value[0] if isinstance(value, list) and value else value  # as Gemini wraps its errors
    return value if isinstance(value, dict) else {}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * scale):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    return None
