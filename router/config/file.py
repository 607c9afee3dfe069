"""Reads the configuration file, and checks what its tables say about each other."""

import codecs
import os
import re
import ssl
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from outrider.engines.wire.errors import SetupError, suggest
from outrider.engines.wire.options import LocalModel, RemoteModel
from outrider.engines.wire.tls import tls_context
from outrider.policies.builtin import BUILT_IN
from outrider.router.config.schema import Config, ModelConfig, ModelKeys, RouteConfig, ServerConfig, Stamps
from outrider.router.config.tables import check_keys, check_names, read_table
from outrider.router.config.tenants import read_tenants
from outrider.router.tenants.keys import hash_key


def read_config(path: Path) -> Config:
    try:
        stamps, text = stamps_of([str(path.absolute())]), read_text(path)
        config = _config(tomllib.loads(text), path.absolute().parent)
        named = [each.policy for each in config.routes.values()] + [
            each.policy for each in config.tenants.values()
        ]
        policies = sorted({policy for policy in named if policy and policy not in BUILT_IN})
        return replace(
            config,
            file=path.absolute(),
            stamps=stamps | stamps_of(policies),
            version=_version(text, policies),
        )
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def stamps_of(paths: Iterable[str]) -> Stamps:
    stamps: Stamps = dict.fromkeys(paths)
    for path in stamps:
        with suppress(OSError):
            found = Path(path).stat()
            stamps[path] = found.st_ino, found.st_size, found.st_mtime_ns
    return stamps


def _version(text: str, policies: list[str]) -> str:
    """The same however an editor has saved the files."""
    digest = sha256(text.replace("\r\n", "\n").encode())
    for policy in policies:
        with suppress(OSError):  # loading the policy will say so
            digest.update(Path(policy).read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def read_text(path: Path) -> str:
    """A user's file as any editor saves it: UTF-8, or UTF-16 with its byte-order mark."""
    try:
        data = path.read_bytes()
        return data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except OSError as error:
        raise SetupError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None


def _config(document: dict[str, Any], folder: Path) -> Config:
    check_keys(document, ["server", "models", "routes", "tenants"], "")
    models = {name: _model(table, f"models.{name}", folder) for name, table in _named(document, "models")}
    if not models:
        raise SetupError("there are no models. Add a [models.NAME] table with a path or a url.")
    for name, model in models.items():
        check_names(model.fallback, f"models.{name}.fallback", models)
        if name in model.fallback:
            raise SetupError(f"models.{name}.fallback names the model itself. To ask it again, set retries.")
    server = _server(document.get("server", {}), folder)
    if server.passthrough:
        check_names([server.passthrough], "server.passthrough", models)
        if isinstance(models[server.passthrough].engine, LocalModel):
            raise SetupError("server.passthrough names a local model. Write one that has a url.")
    routes = {name: _route(table, name, models, folder) for name, table in _named(document, "routes")}
    tenants = read_tenants(_named(document, "tenants"), models, partial(_policy, folder))
    admin = server.admin_key and hash_key(server.admin_key)
    if sharer := next((name for name, tenant in tenants.items() if admin in tenant.keys), None):
        raise SetupError(f"tenants.{sharer}.keys has the admin key. Make another with `outrider key`.")
    return Config(server=server, models=models, routes=routes, tenants=tenants)


def _named(document: dict[str, Any], section: str) -> list[tuple[str, object]]:
    tables = check_keys(document.get(section, {}), None, section)
    for name in tables:
        if not re.fullmatch(r"[!-~]+", name):  # it goes into headers
            raise SetupError(f"{section}.{name!r} needs a name of ASCII letters, digits and punctuation")
    return list(tables.items())


def _model(table: object, where: str, folder: Path) -> ModelConfig:
    common, kinds = ModelKeys.__struct_fields__, {"path": LocalModel, "url": RemoteModel}
    keys = check_keys(table, [*common, *LocalModel.__struct_fields__, *RemoteModel.__struct_fields__], where)
    if len(given := [key for key in kinds if key in keys]) != 1:
        raise SetupError(f"{where} needs one of path, for a local model, and url, for a remote one.")
    own = {key: value for key, value in keys.items() if key not in common}
    if stray := next((key for key in own if key not in kinds[given[0]].__struct_fields__), None):
        raise SetupError(f"{where}.{stray} does not apply to a model with a {given[0]}. Remove it.")
    shared = read_table({key: keys[key] for key in keys.keys() - own.keys()}, ModelKeys, where)
    engine = _local(own, where, folder) if given == ["path"] else _remote(own, where, folder)
    return ModelConfig(engine=engine, **asdict(shared))


def _local(table: dict[str, Any], where: str, folder: Path) -> LocalModel:
    model = read_table(table, LocalModel, where)
    draft = model.draft and _checkpoint(model.draft, f"{where}.draft", folder)
    return replace(model, path=_checkpoint(model.path, f"{where}.path", folder), draft=draft)


def _remote(table: dict[str, Any], where: str, folder: Path) -> RemoteModel:
    model = read_table(table, RemoteModel, where)
    if not model.ca_file:
        return model
    try:
        ssl.create_default_context(cafile=(path := _beside(folder, model.ca_file)))
    except OSError as error:
        raise SetupError(
            f"{where}.ca_file: cannot read PEM certificates from {path}: {error.strerror}"
        ) from None
    return replace(model, ca_file=str(path))


def _beside(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (pathlib's raises for an unknown user)


def _checkpoint(name: str, where: str, folder: Path) -> str:
    if (path := _beside(folder, name)).is_dir():
        return str(path)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise SetupError(
            f"{where}: there is no folder {path}. Write a folder, or a hub name such as owner/model."
        )
    return name


def _route(table: object, name: str, models: dict[str, ModelConfig], folder: Path) -> RouteConfig:
    where = f"routes.{name}"
    route = read_table(table, RouteConfig, where)
    if name in models:
        raise SetupError(f"{where} has the same name as models.{name}. Rename one of them.")
    check_names(route.models, f"{where}.models", models)
    return replace(route, policy=_policy(folder, route.policy, where))


def _policy(folder: Path, name: str, where: str) -> str:
    if name in BUILT_IN:
        return name
    if not (path := _beside(folder, name)).is_file() and path.suffix != ".py":
        raise SetupError(
            f"{where}.policy is {name!r}, which is no built-in policy nor a file. {suggest(name, BUILT_IN)}"
        )
    return str(path)


def _server(table: object, folder: Path) -> ServerConfig:
    server = read_table(table, ServerConfig, "server")
    cert, key = (name and str(_beside(folder, name)) for name in (server.tls_cert, server.tls_key))
    if cert:
        tls_context(cert, key)
    state = server.state if "://" in server.state else str(_beside(folder, server.state))
    return replace(server, state=state, tls_cert=cert, tls_key=key)
