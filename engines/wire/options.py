"""The options of a local model: the flags of `outrider worker`, and a `[models]` table's keys."""

import re
from typing import Annotated, Literal

import msgspec

Weights = Literal["int8", "bf16", "fp32"]
Speculate = Literal["auto", "off", "lookup", "draft"]
Count = Annotated[int, msgspec.Meta(ge=1)]
Name = Annotated[str, msgspec.Meta(min_length=1)]

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


class LocalModel(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: Name  # a hub name or a folder
    draft: Name | None = None
    weights: Weights | None = None  # int8 on a CPU, bf16 on a GPU
    speculate: Speculate = "auto"
    kv_memory: str | Count = "2GiB"
    device: str = "auto"
    threads: Count | None = None  # the physical cores
    max_running: Count = 64
    max_queue: Annotated[int, msgspec.Meta(ge=0)] = 128

    def __post_init__(self) -> None:
        parse_size(self.kv_memory, "kv_memory")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device is {self.device!r}; write auto, cpu, cuda or cuda:N")
        if self.speculate == "draft" and not self.draft:
            raise ValueError("speculate is 'draft', but no draft model is named; set draft")

    @property
    def kv_bytes(self) -> int:
        return parse_size(self.kv_memory, "kv_memory")


def parse_size(size: str | int, key: str) -> int:
    """Bytes, from a number or from text such as "2GiB" or "500 MB"."""
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise ValueError(f"{key} is {size!r}; write a size such as 2GiB or 512MiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
