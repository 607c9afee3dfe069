"""The replies of /v1/models."""

from collections.abc import Mapping
from time import time
from typing import Any

from outrider.engines.wire.errors import ApiError, suggest

_STARTED = int(time())


def list_models(path: str, facts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The whole list, or the one model that the path goes on to name."""
    cards = {
        name: {"id": name, "object": "model", "created": _STARTED, "owned_by": "outrider", **more}
        for name, more in facts.items()
    }
    if not (name := path.removeprefix("/v1/models").lstrip("/")):
        return {"object": "list", "data": list(cards.values())}
    if name not in cards:
        raise unknown_model(name, list(cards))
    return cards[name]


def unknown_model(name: str, names: list[str]) -> ApiError:
    message = f"The model {name[:200]!r} does not exist. {suggest(name, names)}"
    return ApiError(404, message, code="model_not_found", param="model")
