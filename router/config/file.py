"""Reads the configuration file, and checks what its tables say about each other."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from outrider.engines.wire.errors import SetupError, suggest
from outrider.engines.wire.options import LocalModel
from outrider.policies.builtin import BUILT_IN
from outrider.router.config.schema import Config, RouteConfig, ServerConfig
from outrider.router.config.tables import check_keys, read_table


def read_config(path: Path) -> Config:
    try:
        return _config(tomllib.loads(read_text(path)), path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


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
    check_keys(document, list(Config.__struct_fields__), "")
    models = {name: _model(table, f"models.{name}", folder) for name, table in _named(document, "models")}
    if not models:
        raise SetupError("there are no models. Add a [models.NAME] table with a path.")
    routes = {name: _route(table, name, models, folder) for name, table in _named(document, "routes")}
    return Config(
        server=read_table(document.get("server", {}), ServerConfig, "server"), models=models, routes=routes
    )


def _named(document: dict[str, Any], section: str) -> list[tuple[str, object]]:
    tables = check_keys(document.get(section, {}), None, section)
    for name in tables:
        if not re.fullmatch(r"[!-~]+", name):  # it goes into headers
            raise SetupError(f"{section}.{name!r} needs a name of ASCII letters, digits and punctuation")
    return list(tables.items())


def _model(table: object, where: str, folder: Path) -> LocalModel:
    model = read_table(table, LocalModel, where)
    draft = model.draft and _checkpoint(model.draft, f"{where}.draft", folder)
    return replace(model, path=_checkpoint(model.path, f"{where}.path", folder), draft=draft)


def _checkpoint(name: str, where: str, folder: Path) -> str:
    if (path := folder / Path(name).expanduser()).is_dir():
        return str(path)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise SetupError(
            f"{where}: there is no folder {path}. Write a folder, or a hub name such as owner/model."
        )
    return name


def _route(table: object, name: str, models: dict[str, LocalModel], folder: Path) -> RouteConfig:
    where = f"routes.{name}"
    route = read_table(table, RouteConfig, where)
    if name in models:
        raise SetupError(f"{where} has the same name as models.{name}. Rename one of them.")
    for model in route.models:
        if model not in models:
            raise SetupError(f"{where}.models names {model!r}, which is no model. {suggest(model, models)}")
        if route.models.count(model) > 1:
            raise SetupError(f"{where}.models names {model!r} twice. Write two or more different models.")
    if route.policy in BUILT_IN:
        return route
    if not (path := folder / Path(route.policy).expanduser()).is_file() and path.suffix != ".py":
        choices = suggest(route.policy, BUILT_IN)
        raise SetupError(
            f"{where}.policy is {route.policy!r}, which is no built-in policy nor a file. {choices}"
        )
    return replace(route, policy=str(path))
