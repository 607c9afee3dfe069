"""Makes a configuration's models ready to call, and keeps their checks running."""

import asyncio
from collections.abc import Mapping

from outrider.engines.remote.http.endpoint import WORKER, Endpoint
from outrider.engines.remote.provider import Provider
from outrider.engines.wire.options import RemoteModel
from outrider.router.config.schema import Config, ModelConfig
from outrider.router.models.health import Discovery, watch_replicas, watch_worker
from outrider.router.models.model import Model, WorkerModel


class Fleet:
    def __init__(self) -> None:
        self._made: dict[Model, tuple[object, asyncio.Task[None] | None]] = {}  # from what, and its check

    async def connect(self, config: Config, sockets: Mapping[str, str]) -> dict[str, Model]:
        """`sockets` has each local model's worker. A model that has not changed keeps its state."""
        models = {}
        for name, table in config.models.items():
            source = (name, table, sockets.get(name), config.server.reply_bytes)
            if not (
                model := next((m for m, (made_from, _) in self._made.items() if made_from == source), None)
            ):
                model, check = await _make(*source)
                self._made[model] = source, check
            models[name] = model
        return models

    def keep_only(self, models: Mapping[str, Model]) -> None:
        for model in self._made.keys() - models.values():
            if check := self._made.pop(model)[1]:
                check.cancel()


async def _make(
    name: str, table: ModelConfig, socket: str | None, limit: int
) -> tuple[Model, asyncio.Task[None] | None]:
    options = table.engine if isinstance(table.engine, RemoteModel) else WORKER
    provider = Provider(name, options, table.max_output, limit)
    if socket:
        local = WorkerModel(name, table, provider, Endpoint(options.urls[0], options, socket=socket))
        return local, asyncio.create_task(watch_worker(local))
    model = Model(
        name, table, provider, [] if options.dns else [Endpoint(url, options) for url in options.urls]
    )
    if discovery := Discovery(options) if options.dns else None:
        await discovery.refresh(model)
    watched = discovery or len(model.replicas) > 1
    return model, asyncio.create_task(watch_replicas(model, discovery)) if watched else None
