"""The options of a model's engine: keys of a `[models]` table, and the flags of `outrider worker`."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

Weights = Literal["int8", "bf16", "fp32"]
Speculate = Literal["auto", "off", "lookup", "draft"]
Count = Annotated[int, msgspec.Meta(ge=1)]
Name = Annotated[str, msgspec.Meta(min_length=1)]

_LEAST_KV = 1000
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


class LocalModel(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: Name  # a hub name or a folder
    draft: Name | None = None
    weights: Weights | None = None  # int8 on a CPU, bf16 on a GPU
    speculate: Speculate = "auto"
    kv_memory: str | Count = "2GiB"
    device: str = "auto"
    threads: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None  # the physical cores
    max_running: Count = 64
    max_queue: Annotated[int, msgspec.Meta(ge=0)] = 128

    def __post_init__(self) -> None:
        if self.kv_bytes < _LEAST_KV:
            raise ValueError(f"kv_memory is only {self.kv_bytes} bytes; write a size such as 2GiB")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device is {self.device!r}; write auto, cpu, cuda or cuda:N")
        if self.speculate == "draft" and not self.draft:
            raise ValueError("speculate is 'draft', but no draft model is named")

    @property
    def kv_bytes(self) -> int:
        return parse_size(self.kv_memory, "kv_memory")


Feature = Literal["tools", "json", "images", "prefill", "cache_salt", "responses"]


class RemoteModel(msgspec.Struct, frozen=True, kw_only=True):
    url: Name | Annotated[list[Name], msgspec.Meta(min_length=1)]  # a list means replicas
    api: Literal["openai", "anthropic"] = "openai"
    name: Name | None = None  # its name there
    api_key: Name | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    features: list[Feature] | None = None
    ca_file: Name | None = None
    dns: bool = False  # each address of the URL's host is a replica

    def __post_init__(self) -> None:
        for url in self.urls:
            _check_url(url)
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in self.headers):
            raise ValueError("headers has a name that HTTP does not allow; write letters, digits and dashes")
        for key, values in {"api_key": [self.api_key or ""], "headers": self.headers.values()}.items():
            if not all(value.strip().isprintable() for value in values):
                raise ValueError(f"{key} holds a line break or a control character; remove it")

    @property
    def abilities(self) -> frozenset[str]:
        if self.features is not None:
            return frozenset(self.features)
        at_openai = all(urlsplit(url).hostname == "api.openai.com" for url in self.urls)
        return frozenset(["tools", "json", "images"] + ["responses"] * at_openai)

    @property
    def urls(self) -> list[str]:
        return [self.url] if isinstance(self.url, str) else self.url


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ValueError("url is not an HTTP address; write one such as https://api.openai.com/v1")
    if parts.username or parts.query:
        raise ValueError("url holds a login or a query; write those as api_key, headers or query")
    if parts.path.rstrip("/").endswith(("/chat/completions", "/messages")):
        raise ValueError("url names an endpoint; write the base URL, which usually ends in /v1")


def parse_size(size: str | int, key: str) -> int:
    """Bytes, from a number or from text such as "2GiB" or "500 MB"."""
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise ValueError(f"{key} is {size!r}; write a size such as 2GiB or 512MiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
