"""Verification by the C kernel."""

from collections.abc import Callable

import torch

from outrider.draft.verify.interface import Rows


class CpuVerifier:
    """The kernel is passed in: it lives in the engine's extension, to share one thread pool."""

    def __init__(self, kernel: Callable[..., None]) -> None:
        self._kernel = kernel

    def __call__(self, logits: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        count, vocabulary = logits.shape
        checks = len(rows.starts) - 1
        if logits.dtype != torch.float32 or logits.stride(1) != 1 or count != len(rows.reals):
            raise ValueError("the verifier needs one dense float32 row of logits for each row of checks")
        tokens = torch.empty(count, dtype=torch.int32)
        logprobs = torch.empty(count, dtype=torch.float32)
        accepted = torch.empty(checks, dtype=torch.int32)
        tensors = (logits, rows.reals, rows.integers, rows.starts, tokens, logprobs, accepted)
        self._kernel(*(tensor.data_ptr() for tensor in tensors), count, vocabulary, logits.stride(0), checks)
        return tokens, logprobs, accepted
