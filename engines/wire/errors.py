"""The two kinds of error that a user sees: one answers a request, the other ends a command."""

from collections.abc import Iterable
from difflib import get_close_matches

import msgspec


class SetupError(Exception):
    """A command cannot start. The message says what is wrong and what to do."""


_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class ApiError(Exception):
    """Refuses or ends one request."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
        original: bytes | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after
        self.original = original  # an upstream's own error, in the shape that the client expects

    def openai(self) -> dict[str, str | None]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        kind = self.code if self.code == "insufficient_quota" else kind
        return {"message": self.message, "type": kind, "param": self.param, "code": self.code}

    def event(self, *, anthropic: bool = False) -> bytes:
        """For a stream, where an SDK raises only if the event has an `error`."""
        if self.original and not msgspec.json.decode(self.original).get("error"):
            self.original = None
        return self.body(anthropic=anthropic)

    def body(self, *, anthropic: bool = False) -> bytes:
        if self.original:
            return self.original
        if not anthropic:
            return msgspec.json.encode({"error": self.openai()})
        kind = _ANTHROPIC_TYPES.get(
            self.status, "api_error" if self.status >= 500 else "invalid_request_error"
        )
        return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": self.message}})


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the right one, or else lists them all."""
    names = list(choices)
    if nearest := get_close_matches(word[:100], names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."
