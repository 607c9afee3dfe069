"""What a policy answers."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import msgspec

from outrider.policies.request import Request

Priority = Literal["interactive", "batch"]


class Route(msgspec.Struct, frozen=True):
    """Sends a request to `model`. The reason is shown in the x-outrider-reason header and the log."""

    model: str
    reason: str = ""
    fallback: Sequence[str] | None = None  # replaces the model's own chain
    priority: Priority | None = None  # replaces the tenant's


class Reject(Exception):
    """Raise it to refuse a request. The client gets a 403 with this message."""


Policy = Callable[[Request], Route | str | Awaitable[Route | str]]
