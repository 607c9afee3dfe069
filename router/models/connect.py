"""Makes the configured models ready to call, and keeps their checks running."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from outrider.engines.remote.http.endpoint import WORKER, Endpoint
from outrider.engines.remote.provider import Provider
from outrider.engines.wire.options import RemoteModel
from outrider.router.config.schema import Config
from outrider.router.models.health import Discovery, watch_replicas, watch_worker
from outrider.router.models.model import Model, WorkerModel


@asynccontextmanager
async def connect(config: Config, sockets: Mapping[str, str]) -> AsyncIterator[dict[str, Model]]:
    """`sockets` has the worker's address for each local model."""
    async with AsyncExitStack() as stack:
        models: dict[str, Model] = {}
        for name, table in config.models.items():
            options = table.engine if isinstance(table.engine, RemoteModel) else WORKER
            provider = Provider(name, options, table.max_output, config.server.reply_bytes)
            if options is WORKER:
                endpoint = Endpoint(options.urls[0], options, socket=sockets[name])
                models[name] = local = WorkerModel(name, table, provider, endpoint)
                stack.callback(asyncio.create_task(watch_worker(local)).cancel)
                continue
            fixed = [] if options.dns else [Endpoint(url, options) for url in options.urls]
            models[name] = Model(name, table, provider, fixed)
            if discovery := Discovery(options) if options.dns else None:
                await discovery.refresh(models[name])
            if discovery or len(fixed) > 1:
                stack.callback(asyncio.create_task(watch_replicas(models[name], discovery)).cancel)
        yield models
