"""A worker's endpoints. They run on the event loop, and hand sequences to the step loop's thread."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from outrider.engines.local.api.metrics import EngineMetrics
from outrider.engines.local.api.queue import Queue
from outrider.engines.local.api.reply import Reply
from outrider.engines.local.api.request import read_delivery, read_group, read_order
from outrider.engines.local.loading import Served
from outrider.engines.local.loop import StepLoop
from outrider.engines.local.sequence import Sequence, Update
from outrider.engines.wire import sse
from outrider.engines.wire.body import Body
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.exchange import Exchange
from outrider.engines.wire.models import list_models, unknown_model


class Handlers:
    def __init__(self, models: Mapping[str, Served], loop: StepLoop) -> None:
        self._models = models
        self._loop = loop
        self._queues = {name: Queue(name, each.options, each.engine.cost) for name, each in models.items()}

    async def models(self, exchange: Exchange) -> web.Response:
        facts = {name: {"context": served.about.context} for name, served in self._models.items()}
        return exchange.json(list_models(exchange, facts))

    async def metrics(self, exchange: Exchange) -> web.Response:
        return exchange.reply(generate_latest(EngineMetrics(self._models)), content_type=CONTENT_TYPE_LATEST)

    async def chat(self, exchange: Exchange) -> web.StreamResponse:
        body = await exchange.body()
        served = self._find(body.get("model", str, ""))
        with self._queues[served.about.name].place(read_group(body)):
            return await self._answer(exchange, body, served)

    async def _answer(self, exchange: Exchange, body: Body, served: Served) -> web.StreamResponse:
        delivery = read_delivery(body)
        order = await asyncio.to_thread(read_order, body, served)  # a long prompt takes a while to tokenise
        inbox: asyncio.Queue[Update] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        sequence = Sequence(order, served.tokenizer, lambda u: loop.call_soon_threadsafe(inbox.put_nowait, u))
        reply = Reply(served, sequence, delivery.logprobs)
        queue = self._queues[served.about.name]
        if (patience := body.get("shed_after", float)) is not None:
            queue.shed(sequence, patience)
        queue.sequences.add(sequence)
        self._loop.submit(served.engine, sequence)
        try:
            if not delivery.stream:
                return exchange.json(reply.whole([update async for update in _updates(inbox)]))
            response = await exchange.stream()
            await response.write(reply.opening())
            try:
                async for update in _updates(inbox):
                    await response.write(reply.chunks(update))
                await response.write_eof(reply.closing(delivery.usage))
            except ApiError as error:
                await response.write_eof(sse.frame(error.body()))
            return response
        finally:
            queue.sequences.remove(sequence)
            sequence.aborted = True  # if the client left, the next step frees its blocks

    def _find(self, name: str) -> Served:
        if len(self._models) == 1:
            return next(iter(self._models.values()))
        if name not in self._models:
            raise unknown_model(name, list(self._models))
        return self._models[name]


async def _updates(inbox: asyncio.Queue[Update]) -> AsyncIterator[Update]:
    finish = None
    while not finish:
        update = await inbox.get()
        if (finish := update.finish) == "error":
            raise ApiError(500, "The engine failed on this request. Its log has the cause.")
        yield update
