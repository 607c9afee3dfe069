"""The two kinds of error that a user sees: one answers a request, the other ends a command."""

from collections.abc import Iterable
from difflib import get_close_matches

import msgspec


class SetupError(Exception):
    """A command cannot start. The message says what is wrong and what to do."""


class ApiError(Exception):
    """Refuses or ends one request."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after

    def body(self) -> bytes:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return msgspec.json.encode({"error": error})


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the right one, or else lists them all."""
    names = list(choices)
    if nearest := get_close_matches(word[:100], names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."
