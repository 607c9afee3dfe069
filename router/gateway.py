"""The gateway's endpoints. A request is: parse, route, dispatch, record."""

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
from outrider.policies import Request
from outrider.router.config.schema import Config
from outrider.router.dispatch.attempts import Attempts
from outrider.router.dispatch.chain import chain_for, roomier_than
from outrider.router.dispatch.delivery import WholeDelivery
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.plan import Plan
from outrider.router.dispatch.stream import StreamDelivery
from outrider.router.models.health import check_worker
from outrider.router.models.model import Model, Statuses, WorkerModel
from outrider.router.passthrough import pass_through
from outrider.router.routing import Routing
from outrider.router.telemetry import Telemetry

_APIS = (CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES, MESSAGES, COUNT_TOKENS)


class Gateway:
    def __init__(
        self, config: Config, routing: Routing, models: Mapping[str, Model], telemetry: Telemetry
    ) -> None:
        self._config = config
        self._routing = routing
        self._models = models
        self._statuses = Statuses(models)
        self._telemetry = telemetry

    def site(self) -> Site:
        handlers = {f"POST /v1/{api.path}": self._recorded(partial(self._answer, api)) for api in _APIS}
        handlers |= {
            "GET /v1/models": self._list_models,
            "GET /v1/models/": self._list_models,
            "GET /health": self._health,
            "GET /ready": self._ready,
            "GET /metrics": self._metrics,
        }
        return Site(handlers, others=self._recorded(self._pass_through))

    def _recorded(self, handle: Callable[[Job], Awaitable[web.StreamResponse]]) -> Handler:
        async def handler(exchange: Exchange) -> web.StreamResponse:
            job = Job(exchange)
            try:
                return await handle(job)
            except ApiError as error:
                job.status, job.error = error.status, error.code
                raise
            except Exception as error:
                job.status = 499 if isinstance(error, ConnectionError) else 500
                raise
            finally:
                self._telemetry.record(job)

        return handler

    async def _answer(self, api: Api, job: Job) -> web.StreamResponse:
        headers = job.exchange.request.headers
        call = Call(api, await job.exchange.body(), headers)
        if api is EMBEDDINGS and call.model not in self._models:
            return await self._embed_elsewhere(job, call)
        request = Request(call.messages, tools=call.tools, headers=headers, models=self._statuses)
        route, siblings = await self._routing.decide(call.model, request, call.needs)
        if api is COUNT_TOKENS and not self._models[route.model].provider.speaks(call):
            job.status = 200
            return job.exchange.json({"input_tokens": request.tokens})
        chain = chain_for(call, request, route, siblings, self._models)
        plan = Plan(chain, partial(roomier_than, route, siblings, call, self._models))
        moved = "" if chain[0].name == route.model else f"{route.model} cannot take this request; "
        delivery = StreamDelivery(job, call, request) if call.stream else WholeDelivery(job, call, request)
        return await Attempts(job, call, delivery, plan, moved + route.reason).run()

    async def _embed_elsewhere(self, job: Job, call: Call) -> web.StreamResponse:
        """Embeddings are never routed, since two models' vectors cannot be compared."""
        if self._config.server.passthrough and call.model not in self._config.routes:
            return await self._pass_through(job, msgspec.json.encode(call.body.fields))
        message = f"The model {call.model[:200]!r} does not exist. Embeddings are not routed: name a model."
        raise ApiError(404, message, code="model_not_found", param="model")

    async def _pass_through(self, job: Job, data: bytes | None = None) -> web.StreamResponse:
        if not (name := self._config.server.passthrough):
            where = f"{job.exchange.request.method} {job.exchange.request.path[:200]!a}"
            message = f"Unknown path: {where}. To send such calls on to a provider, set server.passthrough."
            raise ApiError(404, message, code="unknown_url")
        return await pass_through(job, self._models[name], data or await job.exchange.data())

    async def _list_models(self, exchange: Exchange) -> web.Response:
        models = {name: model.facts() for name, model in self._models.items()}
        routes = {
            name: _route_facts({n: models[n] for n in r.models}) for name, r in self._config.routes.items()
        }
        return exchange.json(list_models(exchange, routes | models))

    async def _health(self, exchange: Exchange) -> web.Response:
        return exchange.json({"status": "alive"})

    async def _ready(self, exchange: Exchange) -> web.Response:
        local = [model for model in self._models.values() if isinstance(model, WorkerModel)]
        for model in local:
            await check_worker(model)
        if loading := [model.name for model in local if not model.replica.up]:
            raise ApiError(503, f"Still loading: {', '.join(loading)}.", code="model_loading", retry_after=2)
        return exchange.json({"status": "ready"})

    async def _metrics(self, exchange: Exchange) -> web.Response:
        exchange.require_key(self._config.server.admin_key)
        return await self._telemetry.everyones_metrics(exchange)


def _route_facts(models: dict[str, Json]) -> Json:
    """A route can take whatever one of its models can. Its price depends on the model that answers."""
    contexts = [facts["context"] for facts in models.values()]
    features = {feature for facts in models.values() for feature in facts["features"]}
    context = None if None in contexts else max(contexts)
    return {
        "engine": "route",
        "models": list(models),
        "context": context,
        "features": sorted(features),
        "price": None,
    }
