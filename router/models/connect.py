"""Makes the configured models ready to call, and keeps their checks running."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from outrider.engines.remote.client import Endpoint, open_session
from outrider.engines.remote.provider import Provider
from outrider.engines.wire.options import RemoteModel
from outrider.router.config.schema import Config
from outrider.router.models.health import Discovery, watch_replicas, watch_worker
from outrider.router.models.model import Model, WorkerModel

_WORKER = RemoteModel(url="http://worker/v1", features=[])


@asynccontextmanager
async def connect(config: Config, sockets: Mapping[str, str]) -> AsyncIterator[dict[str, Model]]:
    """`sockets` has the worker's address for each local model."""
    async with AsyncExitStack() as stack:
        shared = await stack.enter_async_context(open_session())
        models: dict[str, Model] = {}
        for name, table in config.models.items():
            options = table.engine if isinstance(table.engine, RemoteModel) else _WORKER
            provider = Provider(name, options, table.max_output, config.server.reply_bytes)
            if options is _WORKER:
                session = await stack.enter_async_context(open_session(sockets[name]))
                models[name] = local = WorkerModel(
                    name, table, provider, Endpoint(session, options.urls[0], options)
                )
                stack.callback(asyncio.create_task(watch_worker(local)).cancel)
                continue
            fixed = [] if options.dns else [Endpoint(shared, url, options) for url in options.urls]
            models[name] = Model(name, table, provider, fixed)
            discovery = await _discover(models[name], options, shared) if options.dns else None
            if discovery or len(fixed) > 1:
                stack.callback(asyncio.create_task(watch_replicas(models[name], discovery)).cancel)
        yield models


async def _discover(model: Model, options: RemoteModel, session: aiohttp.ClientSession) -> Discovery:
    discovery = Discovery(options.urls, lambda url, ip: Endpoint(session, url, options, ip))
    await discovery.refresh(model)
    return discovery
