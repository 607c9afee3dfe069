"""The endpoints for whoever runs the gateway: probes, metrics and /admin."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.exchange import Exchange
from outrider.engines.wire.logs import audit
from outrider.engines.wire.site import Handler
from outrider.router.models.health import check_worker
from outrider.router.models.model import Model, WorkerModel
from outrider.router.telemetry import Telemetry
from outrider.router.tenants.access import Access

Reload = Callable[[str], Awaitable[str]]  # takes the cause, and gives the version that then serves


class Operators:
    def __init__(
        self, access: Access, models: Mapping[str, Model], telemetry: Telemetry, reload: Reload
    ) -> None:
        self._access = access
        self._local = [model for model in models.values() if isinstance(model, WorkerModel)]
        self._telemetry = telemetry
        self._reload = reload

    def handlers(self) -> dict[str, Handler]:
        unknown = ("GET /dashboard", "GET /admin", "GET /admin/", "POST /admin/")
        probes = {"GET /health": self._health, "GET /ready": self._ready, "GET /metrics": self._metrics}
        return {**probes, "POST /admin/reload": self._reload_now, **dict.fromkeys(unknown, self._unknown)}

    async def _health(self, exchange: Exchange) -> web.Response:
        return exchange.json({"status": "alive"})

    async def _ready(self, exchange: Exchange) -> web.Response:
        for model in self._local:
            await check_worker(model)
        if loading := [model.name for model in self._local if not model.replica.up]:
            raise ApiError(503, f"Still loading: {', '.join(loading)}.", code="model_loading", retry_after=2)
        return exchange.json({"status": "ready"})

    async def _metrics(self, exchange: Exchange) -> web.Response:
        self._access.require_admin(exchange)
        return await self._telemetry.everyones_metrics(exchange)

    async def _reload_now(self, exchange: Exchange) -> web.Response:
        self._admit(exchange)
        try:
            return exchange.json({"version": await self._reload(exchange.id)})
        except SetupError as error:
            raise ApiError(422, str(error), code="invalid_configuration") from None

    async def _unknown(self, exchange: Exchange) -> web.Response:
        self._admit(exchange)
        raise ApiError(404, "Unknown path. The one admin action is POST /admin/reload.", code="unknown_url")

    def _admit(self, exchange: Exchange) -> None:
        request, outcome = exchange.request, "refused"
        try:
            self._access.require_admin(exchange)
            outcome = "allowed"
        finally:
            audit(
                f"{request.method} {request.path[:100]}",
                outcome=outcome,
                id=exchange.id,
                caller=request.remote,
            )
