"""The tables of the configuration file. The keys of a model's engine are in wire/options.py."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from outrider.engines.wire.logs import Level
from outrider.engines.wire.options import Count, LocalModel, Name, RemoteModel, parse_size
from outrider.policies import ModelStatus, Price
from outrider.policies.route import Priority

Seconds = Annotated[float, msgspec.Meta(gt=0, le=10**6)]


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    host: Name = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8000
    processes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    admin_key: Name | None = None
    state: Name = "outrider.db"
    when_state_is_down: Literal["refuse", "admit"] | None = None  # refuse, if there are tenants
    allow_anonymous: bool = False
    tls_cert: Name | None = None
    tls_key: Name | None = None
    passthrough: Name | None = None
    log_level: Level = "info"
    max_body: str | Count = "32MiB"
    max_reply: str | Count = "128MiB"
    header_timeout: Seconds = 10.0
    drain: Annotated[float, msgspec.Meta(ge=0, le=10**6)] = 120.0

    def __post_init__(self) -> None:
        parse_size(self.max_body, "max_body")
        parse_size(self.max_reply, "max_reply")
        if "://" in self.state and not re.match(r"(redis|valkey)s?://|unix://", self.state):
            raise ValueError("state is not an address of Redis; write a file's name, or redis://host:6379")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if re.search(r"[/\s]|^[^:]+:\d+$", self.host):
            raise ValueError(f"host is {self.host!r}; write only a name or an address, such as 127.0.0.1")

    @property
    def body_bytes(self) -> int:
        return parse_size(self.max_body, "max_body")

    @property
    def reply_bytes(self) -> int:
        return parse_size(self.max_reply, "max_reply")


class Timeouts(msgspec.Struct, frozen=True, kw_only=True):
    """Of one attempt. They are long, since a model may think for minutes in silence."""

    first_token: Seconds = 300.0
    stall: Seconds = 120.0
    total: Seconds = 600.0


class ModelKeys(msgspec.Struct, frozen=True, kw_only=True):
    """What any model's table may have, whatever its engine."""

    fallback: list[Name] = []
    context: Count | None = None
    max_output: Count | None = None
    image_tokens: Count = 4000  # reserved for each
    region: Name | None = None
    price: Price = Price()
    timeout: Timeouts = Timeouts()
    retries: Annotated[int, msgspec.Meta(ge=0, le=10)] = 1


class ModelConfig(ModelKeys, frozen=True, kw_only=True):
    engine: LocalModel | RemoteModel

    @property
    def engine_name(self) -> str:
        return self.engine.api if isinstance(self.engine, RemoteModel) else "local"

    @property
    def features(self) -> frozenset[str]:
        return self.engine.abilities if isinstance(self.engine, RemoteModel) else frozenset()

    def status(self, context: int | None, healthy: bool = True, load: int = 0) -> ModelStatus:
        return ModelStatus(healthy, load, context, self.features, self.region, self.price)

    def describe(self, name: str) -> str:
        engine = self.engine
        return (
            f"{engine.name or name} at {', '.join(engine.urls)}"
            if isinstance(engine, RemoteModel)
            else engine.path
        )


class RouteConfig(msgspec.Struct, frozen=True, kw_only=True):
    models: Annotated[list[Name], msgspec.Meta(min_length=2)]  # cheapest first
    policy: Name = "difficulty"
    aliases: list[Name] = []


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    amount: Annotated[float, msgspec.Meta(ge=0, le=10**9)]
    per: Literal["day", "month"] = "month"


class TenantConfig(msgspec.Struct, frozen=True, kw_only=True):
    keys: Annotated[list[Name], msgspec.Meta(min_length=1)]  # only their hashes, once the file is read
    rpm: Count | None = None
    tpm: Count | None = None
    concurrency: Count | None = None
    budget: Budget | None = None
    over_budget: Name = "reject"
    models: Annotated[list[Name], msgspec.Meta(min_length=1)] | None = None
    regions: Annotated[list[Name], msgspec.Meta(min_length=1)] | None = None
    fallback: dict[str, list[Name]] = {}
    policy: Name | None = None
    priority: Priority = "interactive"
    passthrough: bool | None = None

    def allows(self, name: str, model: ModelConfig) -> bool:
        return (self.models is None or name in self.models) and (
            self.regions is None or model.region in self.regions
        )


Stamps = dict[str, tuple[int, int, int] | None]  # each file's inode, size and time, if it exists


class Config(msgspec.Struct, frozen=True, kw_only=True):
    server: ServerConfig = ServerConfig()
    models: dict[str, ModelConfig]
    routes: dict[str, RouteConfig] = {}
    tenants: dict[str, TenantConfig] = {}
    # Where it came from:
    file: Path | None = None
    version: str = "flags"  # a hash of the file and its policies
    stamps: Stamps = {}

    @property
    def admits_without_state(self) -> bool:
        return (self.server.when_state_is_down or ("refuse" if self.tenants else "admit")) == "admit"
