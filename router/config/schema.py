"""The tables of the configuration file. A local model's table is wire.options.LocalModel."""

from typing import Annotated

import msgspec

from outrider.engines.wire.logs import Level
from outrider.engines.wire.options import LocalModel, Name


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    host: Name = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8000
    admin_key: Name | None = None
    log_level: Level = "info"


class RouteConfig(msgspec.Struct, frozen=True, kw_only=True):
    models: Annotated[list[Name], msgspec.Meta(min_length=2)]  # cheapest first
    policy: Name = "difficulty"
    aliases: list[Name] = []


class Config(msgspec.Struct, frozen=True, kw_only=True):
    server: ServerConfig = ServerConfig()
    models: dict[str, LocalModel]
    routes: dict[str, RouteConfig] = {}
