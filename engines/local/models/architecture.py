"""A model's shape, from its config.json. What the model code cannot run is refused here."""

from typing import Annotated, Any

import msgspec
import torch

from outrider.engines.local.kernels.interface import MAX_HEAD_SIZE
from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.wire.errors import SetupError

Size = Annotated[int, msgspec.Meta(ge=1)]


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    vocabulary: Size = msgspec.field(name="vocab_size")
    hidden: Size = msgspec.field(name="hidden_size")
    inner: Size = msgspec.field(name="intermediate_size")
    layers: Size = msgspec.field(name="num_hidden_layers")
    heads: Size = msgspec.field(name="num_attention_heads")
    stated_kv_heads: Size | None = msgspec.field(name="num_key_value_heads", default=None)
    stated_head_size: Size | None = msgspec.field(name="head_dim", default=None)
    context: Size = msgspec.field(name="max_position_embeddings", default=2048)
    epsilon: float = msgspec.field(name="rms_norm_eps", default=1e-6)
    rope_theta: float = 10000.0
    tied: bool = msgspec.field(name="tie_word_embeddings", default=False)

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ValueError("num_key_value_heads does not divide num_attention_heads")
        if self.head_size % 2 or not 0 < self.head_size <= MAX_HEAD_SIZE:
            raise ValueError(
                f"its head size is {self.head_size}, and must be even and at most {MAX_HEAD_SIZE}"
            )

    @property
    def kv_heads(self) -> int:
        return self.stated_kv_heads or self.heads

    @property
    def head_size(self) -> int:
        return self.stated_head_size or self.hidden // self.heads

    def rotary(self, positions: int) -> torch.Tensor:
        """float32 [positions, 2, head_size / 2]: cos, then sin."""
        speeds = 1 / self.rope_theta ** (torch.arange(0, self.head_size, 2).float() / self.head_size)
        angles = torch.arange(positions).float()[:, None] * speeds
        return torch.stack([angles.cos(), angles.sin()], dim=1)


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    config = checkpoint.settings("config.json")
    try:
        rope = msgspec.convert(config.get("rope_parameters") or config.get("rope_scaling") or {}, dict)
        _check_supported(config, rope)
        return msgspec.convert(config | rope, Architecture)
    except ValueError as error:
        raise SetupError(f"cannot run checkpoint {checkpoint.name}: {error}") from None


def _check_supported(config: dict[str, Any], rope: dict[str, Any]) -> None:
    if (kind := config.get("model_type")) != "llama":
        named = f"{kind!r} {config.get('architectures') or ''}".strip()
        raise ValueError(f"its architecture is {named}, and only 'llama' is supported")
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise ValueError(f"rotary scaling of type {scaling!r} is not supported")
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise ValueError(f"hidden_act {activation!r} is not supported")
    for key in ("attention_bias", "mlp_bias", "quantization_config"):
        if config.get(key):
            raise ValueError(f"{key} is not supported")
