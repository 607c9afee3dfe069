"""The gateway's endpoints."""

import string
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

import aiohttp
from aiohttp import web
from msgspec import Meta
from prometheus_client import CONTENT_TYPE_LATEST

from outrider.engines.wire import sse
from outrider.engines.wire.body import Body
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.models import list_models
from outrider.engines.wire.server import Exchange, Site
from outrider.policies import Request
from outrider.router.config.schema import Config
from outrider.router.models import Model, Statuses
from outrider.router.routing import Routing
from outrider.router.telemetry import Telemetry

_Messages = Annotated[list[dict[str, Any]], Meta(min_length=1)]
_HEADER_SAFE = string.punctuation.replace("%", "") + " "


class Gateway:
    def __init__(self, config: Config, routing: Routing, models: Mapping[str, Model]) -> None:
        self._config = config
        self._routing = routing
        self._models = models
        self._telemetry = Telemetry()

    def site(self) -> Site:
        return Site(
            {
                "POST /v1/chat/completions": self._chat,
                "GET /v1/models": self._list_models,
                "GET /v1/models/": self._list_models,
                "GET /health": self._health,
                "GET /ready": self._ready,
                "GET /metrics": self._metrics,
            }
        )

    async def _chat(self, exchange: Exchange) -> web.StreamResponse:
        status = 499  # unless the client stays to the end
        try:
            body = await exchange.body()
            route = await self._routing.decide(body.require("model", str), lambda: self._view(exchange, body))
            exchange.headers |= {
                "x-outrider-model": route.model,
                "x-outrider-reason": quote(route.reason[:200].strip(), _HEADER_SAFE, errors="replace"),
                "x-outrider-attempts": "1",
            }
            response, status = await _relay(exchange, body, self._models[route.model])
            return response
        except ApiError as error:
            status = error.status
            raise
        finally:
            self._telemetry.record(exchange, status)

    def _view(self, exchange: Exchange, body: Body) -> Request:
        return Request(
            body.require("messages", _Messages),
            tools=body.get("tools", list[dict[str, Any]], ()),
            headers=exchange.request.headers,
            models=Statuses(self._models),
        )

    async def _list_models(self, exchange: Exchange) -> web.Response:
        routes = {name: {"engine": "route", "models": r.models} for name, r in self._config.routes.items()}
        models = {name: model.facts() for name, model in self._models.items()}
        return exchange.json(list_models(exchange.request.path, routes | models))

    async def _health(self, exchange: Exchange) -> web.Response:
        return exchange.json({"status": "alive"})

    async def _ready(self, exchange: Exchange) -> web.Response:
        if loading := [name for name, model in self._models.items() if not model.status.healthy]:
            raise _loading(", ".join(loading))
        return exchange.json({"status": "ready"})

    async def _metrics(self, exchange: Exchange) -> web.Response:
        exchange.require_key(self._config.server.admin_key)
        pages = []
        for client in {model.client for model in self._models.values() if model.status.healthy}:
            with suppress(ApiError):
                async with client.call("/metrics") as response:
                    pages.append(await response.text())
        return exchange.reply(self._telemetry.exposition(pages), content_type=CONTENT_TYPE_LATEST)


async def _relay(exchange: Exchange, body: Body, model: Model) -> tuple[web.StreamResponse, int]:
    if not model.status.healthy:
        raise _loading(model.name)
    model.load += 1
    try:
        async with model.client.call("/v1/chat/completions", body.encode({"model": model.name})) as upstream:
            if upstream.content_type == "text/event-stream":
                return await _relay_stream(exchange, upstream)
            if wait := upstream.headers.get("retry-after"):
                exchange.headers["retry-after"] = wait
            return exchange.reply(await upstream.read(), upstream.status), upstream.status
    finally:
        model.load -= 1


async def _relay_stream(
    exchange: Exchange, upstream: aiohttp.ClientResponse
) -> tuple[web.StreamResponse, int]:
    """Relays whole events only, so that an error event can always follow."""
    response, parser = await exchange.event_stream(), sse.SseParser()
    with suppress(aiohttp.ClientPayloadError):
        async for data in upstream.content.iter_any():
            await response.write(b"".join(map(sse.frame, parser.feed(data))))
        return response, 200
    cut = ApiError(502, "The engine stopped before the answer was complete.", code="engine_failed")
    await response.write(sse.frame(cut.body()))
    return response, cut.status


def _loading(names: str) -> ApiError:
    return ApiError(503, f"Still loading: {names}.", code="model_loading", retry_after=2)
