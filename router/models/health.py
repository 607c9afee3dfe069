"""The background checks that keep each model's replicas current."""

import asyncio
import socket
from urllib.parse import quote

import msgspec
import structlog
from yarl import URL

from outrider.engines.remote.failure import Failure
from outrider.engines.remote.http.endpoint import Endpoint
from outrider.engines.wire.options import RemoteModel
from outrider.router.models.model import Model, Replica, WorkerModel

log = structlog.get_logger()

INTERVAL = 3.0
_PATIENCE = 5.0
_WORKER_INTERVAL = 0.1
_TROUBLE = (Failure, TimeoutError)


async def watch_worker(model: WorkerModel) -> None:
    """Asks over the socket, so that every process of the gateway learns of a restart alike."""
    while True:
        await check_worker(model)
        for _ in range(int(INTERVAL / _WORKER_INTERVAL)):
            await asyncio.sleep(_WORKER_INTERVAL)
            if not model.replica.up:
                break


async def check_worker(model: WorkerModel) -> None:
    try:
        async with asyncio.timeout(_PATIENCE):
            status, body = await model.replica.endpoint.fetch(f"models/{quote(model.name, safe='')}")
    except _TROUBLE:
        status, body = 503, b""
    if status == 200:
        model.found_up(msgspec.json.decode(body)["context"])
    else:
        model.found_down()


async def watch_replicas(model: Model, discover: "Discovery | None") -> None:
    while True:
        await asyncio.sleep(INTERVAL)
        if discover:
            await discover.refresh(model)
        await asyncio.gather(*(_check(model, replica) for replica in model.replicas.values()))


async def _check(model: Model, replica: Replica) -> None:
    """Listing the models costs nothing, and any answer short of a server's error shows life."""
    try:
        async with asyncio.timeout(_PATIENCE):
            status, _ = await replica.endpoint.fetch("models")
        up = status < 500 or status == 501
    except _TROUBLE:
        up = False
    if up != replica.up:
        log.warning(f"a replica is {'up' if up else 'down'}", model=model.name, replica=replica.endpoint.name)
    replica.up = up


class Discovery:
    """Makes a replica of each address of the URLs' hosts, as a Kubernetes headless service lists them."""

    def __init__(self, options: RemoteModel) -> None:
        self._found: dict[str, list[Endpoint]] = {url: [] for url in options.urls}
        self._options = options

    async def refresh(self, model: Model) -> None:
        for url, known in self._found.items():
            try:
                async with asyncio.timeout(_PATIENCE):
                    found = await asyncio.get_running_loop().getaddrinfo(
                        URL(url).host, None, type=socket.SOCK_STREAM
                    )
            except OSError as error:  # the last answer stands, since DNS fails more often than all pods do
                if not known:
                    model.last_fault = f"the name {URL(url).host} does not resolve: {error}"
            else:
                self._found[url] = [Endpoint(url, self._options, ip=str(address[0])) for *_, address in found]
        endpoints = {each.name: each for found in self._found.values() for each in found}
        if endpoints.keys() != model.replicas.keys():
            log.info("the replicas changed", model=model.name, replicas=sorted(endpoints))
            model.replicas = {
                name: model.replicas.get(name) or Replica(each) for name, each in endpoints.items()
            }
