"""The replies of /v1/models."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from outrider.engines.wire.errors import ApiError, suggest
from outrider.engines.wire.exchange import Exchange

_STARTED = datetime.now(UTC)


def list_models(exchange: Exchange, facts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The whole list, or the one model that the path goes on to name."""
    cards = {name: _card(name, exchange.is_anthropic) | dict(more) for name, more in facts.items()}
    if not (name := exchange.request.path.removeprefix("/v1/models").removeprefix("/")):
        return {"object": "list", "data": list(cards.values()), "has_more": False}
    if name not in cards:
        raise unknown_model(name, list(cards))
    return cards[name]


def _card(name: str, anthropic: bool) -> dict[str, Any]:
    if anthropic:
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": _STARTED,
            "lifecycle": "active",
        }
    return {"id": name, "object": "model", "created": int(_STARTED.timestamp()), "owned_by": "outrider"}


def unknown_model(name: str, names: list[str]) -> ApiError:
    message = f"The model {name[:200]!r} does not exist. {suggest(name, names)}"
    return ApiError(404, message, code="model_not_found", param="model")
