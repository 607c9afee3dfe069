"""The Llama architecture: five kernel calls a layer."""

from collections.abc import Callable, Iterable

import msgspec
import torch

from outrider.engines.local.kernels.interface import Attention, Batch, Finish, Kernels, Linear, Norm
from outrider.engines.local.models.architecture import Architecture
from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.wire.options import Weights


class Layer(msgspec.Struct, frozen=True):
    qkv: Linear
    merge: Linear
    gate: Linear
    down: Linear


class Llama:
    """Holds weights and no cache, so one copy can both serve and draft."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        shape: Architecture,
        kernels: Kernels,
        weights: Weights,
        track: Callable[[range], Iterable[int]] = iter,
    ) -> None:
        self.shape = shape
        self._queries, self._keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

        def norm(name: str) -> Norm:
            return Norm(checkpoint.tensor(f"{name}.weight", shape.hidden), shape.epsilon)

        def stack(at: str, inputs: int, **outputs: int) -> torch.Tensor:
            parts = [checkpoint.tensor(f"{at}.{n}_proj.weight", size, inputs) for n, size in outputs.items()]
            return torch.cat(parts) if len(parts) > 1 else parts[0]

        def layer(at: str) -> Layer:
            qkv = stack(f"{at}.self_attn", shape.hidden, q=self._queries, k=self._keys, v=self._keys)
            merge = stack(f"{at}.self_attn", self._queries, o=shape.hidden)
            gate = stack(f"{at}.mlp", shape.hidden, gate=shape.inner, up=shape.inner)
            down = stack(f"{at}.mlp", shape.inner, down=shape.hidden)
            return Layer(
                kernels.linear(qkv, weights, norm(f"{at}.input_layernorm")),
                kernels.linear(merge, weights, finish=Finish.ADD),
                kernels.linear(gate, weights, norm(f"{at}.post_attention_layernorm"), Finish.GATE),
                kernels.linear(down, weights, finish=Finish.ADD),
            )

        self._layers = [layer(f"model.layers.{index}") for index in track(range(shape.layers))]
        embedding = checkpoint.tensor("model.embed_tokens.weight", shape.vocabulary, shape.hidden)
        head = embedding if shape.tied else checkpoint.tensor("lm_head.weight", *embedding.shape)
        self._head = kernels.linear(head, weights, norm("model.norm"))
        self._embedding = embedding.to(kernels.device, copy=True)

    def forward(self, batch: Batch, attention: Attention) -> torch.Tensor:
        """Stores the batch's keys and values, and returns float32 logits for its output rows."""
        x = self._embedding[batch.tokens].float()
        qkv = x.new_empty(len(x), self._queries + 2 * self._keys)
        mixed, inner = x.new_empty(len(x), self._queries), x.new_empty(len(x), self.shape.inner)
        last = len(self._layers) - 1
        for index, layer in enumerate(self._layers):
            layer.qkv(x, qkv)
            attention(index, batch, qkv, mixed)
            if index == last and len(rows := batch.output_rows) < len(x):
                if not rows:
                    return x.new_empty(0, self.shape.vocabulary)
                x, mixed, inner = x[rows], mixed[rows], inner[: len(rows)]  # the others' work is done
            layer.merge(mixed, x)
            layer.gate(x, inner)
            layer.down(inner, x)
        logits = x.new_empty(len(x), self.shape.vocabulary)
        self._head(x, logits)
        return logits
