"""The models behind the gateway, as they are now."""

from collections.abc import Iterator, Mapping
from typing import Any

from outrider.engines.remote.client import EngineClient
from outrider.policies import ModelStatus
from outrider.router.supervisor import Supervisor


class Model:
    def __init__(self, name: str, worker: Supervisor, client: EngineClient) -> None:
        self.name = name
        self.worker = worker
        self.client = client
        self.load = 0

    @property
    def status(self) -> ModelStatus:
        loaded = self.worker.loaded.get(self.name)
        return ModelStatus(self.worker.ready.is_set(), self.load, loaded.context if loaded else None)

    def facts(self) -> dict[str, Any]:
        return {"engine": "local", "context": self.status.context}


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
