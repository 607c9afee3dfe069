"""What serves when there is no file."""

import os

import msgspec

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.options import LocalModel, RemoteModel
from outrider.router.config.schema import Config, ModelConfig, RouteConfig, ServerConfig

_NO_FILE = ":memory:"  # without prices there is no ledger worth a file
_FAMILY = "HuggingFaceTB/SmolLM2-"
SMALL, LARGE, DRAFT = (f"{_FAMILY}{size}-Instruct" for size in ("360M", "1.7B", "135M"))


def local_config(small: str | None = None, large: str | None = None, draft: str | None = None) -> Config:
    large = large or LARGE
    if not draft and large.startswith(_FAMILY):  # another family would not share the draft's tokenizer
        draft = DRAFT
    return _pair(
        LocalModel(path=small or SMALL), LocalModel(path=large, draft=draft), ServerConfig(state=_NO_FILE)
    )


def upstream_config(url: str, small: str, large: str) -> Config:
    key = os.environ.get("OUTRIDER_UPSTREAM_KEY") or None
    try:
        api = "anthropic" if url.startswith("https://api.anthropic.com") else "openai"
        pair = [
            msgspec.convert({"url": url, "api": api, "name": n, "api_key": key}, RemoteModel)
            for n in (small, large)
        ]
    except ValueError as error:
        raise SetupError(
            str(error).replace("url", "--upstream", 1).replace("api_key", "OUTRIDER_UPSTREAM_KEY", 1)
        ) from None
    return _pair(pair[0], pair[1], ServerConfig(state=_NO_FILE, passthrough="large"))


def _pair(small: LocalModel | RemoteModel, large: LocalModel | RemoteModel, server: ServerConfig) -> Config:
    models = {"small": ModelConfig(engine=small), "large": ModelConfig(engine=large)}
    return Config(
        server=server, models=models, routes={"auto": RouteConfig(models=list(models), aliases=["*"])}
    )
