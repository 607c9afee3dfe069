"""A model bound to its share of a KV pool, which knows what its steps cost."""

from collections.abc import Sequence
from time import perf_counter

import torch

from outrider.draft.costs import StepCost
from outrider.draft.verify.interface import Check, Sampling, Verdict, verify
from outrider.engines.local.kernels.interface import BLOCK, Batch, Kernels, Span
from outrider.engines.local.models.llama import Llama


class Runner:
    def __init__(
        self, model: Llama, kernels: Kernels, cache: torch.Tensor, context: int, choices: int
    ) -> None:
        """Only ids below `choices` are ever chosen: a vocabulary may be padded past its tokenizer."""
        self._model = model
        self._verifier = kernels.verifier
        self._attention = kernels.attention(cache, model.shape.rotary(context), model.shape.heads)
        self._choices = choices
        self.cost = StepCost.measure(self._time_empty_step, context)

    def run(self, spans: Sequence[Span], checks: Sequence[Check]) -> tuple[list[Verdict], torch.Tensor]:
        """A verdict for each span that has outputs, and the logits behind them."""
        started = perf_counter()
        batch = Batch(spans)
        logits = self._model.forward(batch, self._attention)[:, : self._choices]
        verdicts = verify(self._verifier, logits, checks) if checks else []
        self.cost.observe(len(batch.tokens), perf_counter() - started)
        return verdicts, logits

    def _time_empty_step(self, rows: int) -> float:
        started = perf_counter()
        span = Span([0] * rows, 0, range(-(-rows // BLOCK)), outputs=rows)
        logits = self._model.forward(Batch([span]), self._attention)[:, : self._choices]
        verify(self._verifier, logits, [Check(Sampling(), 0, span.tokens[1:])])  # compiles it, on a GPU
        return perf_counter() - started
