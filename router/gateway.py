"""The API under one configuration. A request is: authenticate, parse, route, dispatch, record."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import msgspec
from aiohttp import web

from outrider.engines.wire.apis.chat import CHAT
from outrider.engines.wire.apis.completions import COMPLETIONS, EMBEDDINGS
from outrider.engines.wire.apis.interface import Api, Call
from outrider.engines.wire.apis.messages import COUNT_TOKENS, MESSAGES
from outrider.engines.wire.apis.responses import RESPONSES
from outrider.engines.wire.chat import Json
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.exchange import Exchange
from outrider.engines.wire.models import list_models
from outrider.engines.wire.site import Handler, Site
from outrider.policies import Request, TenantStatus
from outrider.router.config.schema import Config
from outrider.router.dispatch.attempts import Attempts
from outrider.router.dispatch.chain import Chain
from outrider.router.dispatch.delivery import WholeDelivery
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.stream import StreamDelivery
from outrider.router.models.model import Model, Statuses
from outrider.router.passthrough import pass_through
from outrider.router.routing import Routing
from outrider.router.telemetry import Telemetry
from outrider.router.tenants.access import Access
from outrider.router.tenants.meter import Meter, Terms

_APIS = (CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES, MESSAGES, COUNT_TOKENS)


class Gateway:
    def __init__(
        self,
        config: Config,
        routing: Routing,
        access: Access,
        models: Mapping[str, Model],
        terms: Terms,
        telemetry: Telemetry,
    ) -> None:
        self._config = config
        self._routing = routing
        self._access = access
        self._models = models
        self._statuses = Statuses(models)
        self._terms = terms
        self._telemetry = telemetry

    def site(self, operators: Mapping[str, Handler]) -> Site:
        handlers = {f"POST /v1/{api.path}": self._recorded(partial(self._answer, api)) for api in _APIS}
        handlers |= {"GET /v1/models": self._list_models, "GET /v1/models/": self._list_models, **operators}
        return Site(handlers, others=self._recorded(self._pass_through))

    def _recorded(self, handle: Callable[[Job], Awaitable[web.StreamResponse]]) -> Handler:
        async def handler(exchange: Exchange) -> web.StreamResponse:
            try:
                job = Job(exchange, Meter(self._terms, self._access.tenant(exchange), exchange))
            except ApiError as error:
                self._telemetry.record_stranger(exchange, error)
                raise
            try:
                return await handle(job)
            except ApiError as error:
                job.status, job.error = error.status, error.code
                raise
            except Exception as error:
                job.status = 499 if isinstance(error, ConnectionError) else 500
                raise
            finally:
                job.meter.close()
                asyncio.get_running_loop().call_soon(self._telemetry.record, job)  # after the reply has left

        return handler

    async def _answer(self, api: Api, job: Job) -> web.StreamResponse:
        call, tenant = Call(api, await job.exchange.body(), job.exchange.request.headers), job.tenant
        if api is EMBEDDINGS and call.model not in self._models:
            return await self._embed_elsewhere(job, call)
        left = await job.meter.budget_left() if self._routing.runs_a_file(tenant) else 1.0
        caller = TenantStatus(tenant.name, left)
        request = Request(
            call.messages, tools=call.tools, headers=call.headers, models=self._statuses, tenant=caller
        )
        route, siblings = await self._routing.decide(call.model, request, call.needs, tenant)
        if api is COUNT_TOKENS and not self._models[route.model].provider.speaks(call):
            job.status = 200
            return job.exchange.json({"input_tokens": request.tokens})
        if tenant.quota.tpm is not None and api is not COUNT_TOKENS:
            job.meter.expect(call, request.tokens)
        delivery = StreamDelivery(job, call, request) if call.stream else WholeDelivery(job, call, request)
        return await Attempts(
            job, call, delivery, Chain(call, request, tenant, self._models, route, siblings)
        ).run()

    async def _embed_elsewhere(self, job: Job, call: Call) -> web.StreamResponse:
        """Embeddings are never routed, since two models' vectors cannot be compared."""
        if self._config.server.passthrough and call.model not in self._config.routes:
            return await self._pass_through(job, msgspec.json.encode(call.body.fields))
        message = f"The model {call.model[:200]!r} does not exist. Embeddings are not routed: name a model."
        raise ApiError(404, message, code="model_not_found", param="model")

    async def _pass_through(self, job: Job, data: bytes | None = None) -> web.StreamResponse:
        where = f"{job.exchange.request.method} {job.exchange.request.path[:200]!a}"
        if not (name := self._config.server.passthrough):
            message = f"Unknown path: {where}. To send such calls on to a provider, set server.passthrough."
            raise ApiError(404, message, code="unknown_url")
        if not job.tenant.may_pass_through:
            message = (
                f"{where} would pass through unchecked, so {job.tenant.name} needs passthrough = true for it."
            )
            raise ApiError(403, message, code="passthrough_not_allowed")
        return await pass_through(job, self._models[name], data or await job.exchange.data())

    async def _list_models(self, exchange: Exchange) -> web.Response:
        tenant = self._access.tenant(exchange)
        models = {name: model.facts() for name, model in self._models.items() if tenant.allows(name)}
        routes = {
            name: {n: models[n] for n in r.models if n in models} for name, r in self._config.routes.items()
        }
        return exchange.json(
            list_models(exchange, {n: _route_facts(r) for n, r in routes.items() if r} | models)
        )


def _route_facts(models: dict[str, Json]) -> Json:
    """A route can take whatever one of its models can. Its price depends on the model that answers."""
    contexts = [facts["context"] for facts in models.values()]
    features = sorted({feature for facts in models.values() for feature in facts["features"]})
    context = None if None in contexts else max(contexts)
    return {
        "engine": "route",
        "models": list(models),
        "context": context,
        "features": features,
        "price": None,
    }
