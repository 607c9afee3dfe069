"""Finds a checkpoint, in a folder or on the hub, and reads its files. None of its code is ever run."""

from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import structlog
import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open

from outrider.engines.wire.errors import SetupError

log = structlog.get_logger()

_HUB_FILES = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = _locate(name)

    def file(self, name: str) -> Path:
        if not (path := self.folder / name).is_file():
            raise SetupError(f"checkpoint {self.name} has no {name}")
        return path

    def settings(self, name: str, *, required: bool = True) -> dict[str, Any]:
        """One of its JSON files."""
        if not required and not (self.folder / name).is_file():
            return {}
        try:
            return msgspec.json.decode(self.file(name).read_text("utf-8-sig"), type=dict[str, Any])
        except (ValueError, OSError) as error:
            raise SetupError(f"cannot read {name} of checkpoint {self.name}: {error}") from None

    def tensor(self, name: str, *shape: int) -> torch.Tensor:
        """Maps the file anew each time, so that its pages leave memory along with the tensor."""
        with self._open(self._shards.get(name, "model.safetensors")) as file:
            if name not in file.keys():  # noqa: SIM118
                raise SetupError(f"checkpoint {self.name} has no tensor {name}")
            tensor: torch.Tensor = file.get_tensor(name)
        if tensor.shape != shape or not tensor.is_floating_point():
            found = f"{tensor.dtype} {list(tensor.shape)}"
            raise SetupError(f"{name} of {self.name} is {found}; config.json calls for floats {list(shape)}")
        return tensor

    @cached_property
    def _shards(self) -> dict[str, str]:
        return dict(self.settings(_INDEX, required=False).get("weight_map", {}))

    def _open(self, shard: str) -> Any:
        try:
            return safe_open(self.file(shard), "pt")
        except (SafetensorError, OSError) as error:
            raise SetupError(f"cannot read {shard} of checkpoint {self.name}: {error}") from None


def _locate(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.is_file():
        raise SetupError(f"checkpoint {name} is a file; name a folder that holds config.json and safetensors")
    if name.startswith((".", "/", "~")) or name.count("/") != 1:
        raise SetupError(f"checkpoint {name} not found: it is no folder, nor a hub name such as owner/model")
    if folder := _already_downloaded(name):
        return folder
    log.info("downloading", checkpoint=name)
    try:
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise SetupError(f"checkpoint {name} not found as a folder, and the hub failed: {cause}") from None


def _already_downloaded(name: str) -> Path | None:
    """The cached snapshot, if it is whole. Then a start needs no network."""
    try:
        folder = Path(snapshot_download(name, allow_patterns=_HUB_FILES, local_files_only=True))
        weights = ["model.safetensors"]
        if (folder / _INDEX).is_file():
            weights = list(msgspec.json.decode((folder / _INDEX).read_bytes())["weight_map"].values())
    except (OSError, ValueError, KeyError):
        return None
    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", *weights]
    return folder if all((folder / file).is_file() for file in needed) else None
