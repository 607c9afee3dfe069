"""One model and its replicas, as they are now."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from time import monotonic
from typing import Any

import msgspec

from outrider.engines.remote.http.endpoint import Endpoint
from outrider.engines.remote.provider import Provider
from outrider.engines.wire.apis.interface import Call
from outrider.policies import ModelStatus
from outrider.router.config.schema import ModelConfig
from outrider.router.models.affinity import Affinity
from outrider.router.models.breaker import Breaker
from outrider.router.tenants.money import Rates


class Replica:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.breaker = Breaker()
        self.load = 0
        self.up = True  # as its last health check found it


class Model:
    def __init__(self, name: str, config: ModelConfig, provider: Provider, endpoints: list[Endpoint]) -> None:
        self.name = name
        self.config = config
        self.provider = provider
        self.replicas = {endpoint.name: Replica(endpoint) for endpoint in endpoints}
        self.context = config.context
        self.rates = Rates.of(config.price)
        self.retries = config.retries
        self.last_fault = "it has no address"
        self._affinity = Affinity()

    @property
    def status(self) -> ModelStatus:
        healthy = any(replica.up and not replica.breaker.is_open for replica in self.replicas.values())
        return self.config.status(self.context, healthy, sum(each.load for each in self.replicas.values()))

    def usable(self) -> list[Replica]:
        now = monotonic()
        allowed = [replica for replica in self.replicas.values() if not replica.breaker.wait(now)]
        return [replica for replica in allowed if replica.up] or allowed  # a health check can be wrong

    def pick(self, call: Call, failed: Collection[Replica]) -> Replica | None:
        usable = self.usable()
        if len(usable) < 2:
            return usable[0] if usable else None
        fresh = [replica for replica in usable if replica not in failed] or usable
        if not call.api.writer:  # it generates nothing, so no cache helps it
            return min(fresh, key=lambda replica: replica.load)
        prompt = memoryview(call.chat.fields["messages"])
        return self.replicas[self._affinity.pick(prompt, {each.endpoint.name: each.load for each in fresh})]

    def facts(self) -> dict[str, Any]:
        return {
            "engine": self.config.engine_name,
            "context": self.context,
            "max_output": self.config.max_output,
            "features": sorted(self.provider.features),
            "region": self.config.region,
            "price": msgspec.to_builtins(self.config.price),
        }


class WorkerModel(Model):
    """A local model. It has one replica and needs no breaker: its worker is up, or is being started."""

    def __init__(self, name: str, config: ModelConfig, provider: Provider, endpoint: Endpoint) -> None:
        super().__init__(name, config, provider, [endpoint])
        self.replica = self.replicas[endpoint.name]
        self.replica.up = False
        self.has_served = False
        self.serving = asyncio.Event()
        self.last_fault = "it is still loading"

    def usable(self) -> list[Replica]:
        return [self.replica] if self.replica.up else []

    def found_up(self, context: int) -> None:
        self.context = min(context, self.config.context or context)
        self.replica.up = self.has_served = True
        self.serving.set()

    def found_down(self) -> None:
        self.replica.up = False
        self.serving.clear()
        if self.has_served:
            self.last_fault = "its worker is starting again"


class Statuses(Mapping[str, ModelStatus]):
    """What policies see of the models, read when they ask."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        self._models = models

    def __getitem__(self, name: str) -> ModelStatus:
        return self._models[name].status

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)
