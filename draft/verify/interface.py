"""What a verifier takes and gives.

A token is the argmax of the processed logits plus Gumbel noise, and the noise depends only on the
seed, the position and the token id. So a position has one right token however it is reached, and a
guess is accepted exactly when it equals that token.
"""

from collections.abc import Sequence
from typing import Protocol

import msgspec
import torch

GREEDY_BELOW = 1e-5  # under this temperature, dividing by it would only overflow
NO_GUESS = -1

# The multipliers of the 32-bit mixer that turns (key, token id) into noise, in every backend.
MIX_A = 0x85EBCA6B
MIX_B = 0xC2B2AE35

_MASK = 2**64 - 1


class Sampling(msgspec.Struct, frozen=True):
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    seed: int = 0

    @property
    def greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW


class Check(msgspec.Struct, frozen=True):
    """One sequence's rows of logits: one for each guess, and one for the token after them."""

    sampling: Sampling
    position: int  # of the token that the first row chooses
    guesses: Sequence[int] = ()


class Verdict(msgspec.Struct, frozen=True):
    """The accepted guesses and then the model's own next token."""

    tokens: list[int]
    logprobs: list[float]  # under the raw logits, before temperature and truncation


class Rows(msgspec.Struct, frozen=True):
    """A ragged batch of checks, flattened for a kernel."""

    reals: torch.Tensor  # float32 [rows, 2]: 1 / temperature (0 when greedy), top_p
    integers: torch.Tensor  # int32 [rows, 4]: top_k, the two halves of the noise key, the guess
    starts: torch.Tensor  # int32 [checks + 1]: each check's first row

    @classmethod
    def of(cls, checks: Sequence[Check], device: torch.device) -> "Rows":
        reals, integers, starts = [], [], [0]
        for check in checks:
            sampling = check.sampling
            sharpness = 0.0 if sampling.greedy else 1 / sampling.temperature
            top_k = min(sampling.top_k, 2**31 - 1)
            for position, guess in enumerate([*check.guesses, NO_GUESS], check.position):
                key = _noise_key(sampling.seed, position) if sharpness else (0, 0)
                reals.append((sharpness, sampling.top_p))
                integers.append((top_k, *key, guess))
            starts.append(len(reals))
        return cls(
            torch.tensor(reals, dtype=torch.float32, device=device),
            torch.tensor(integers, dtype=torch.int32, device=device),
            torch.tensor(starts, dtype=torch.int32, device=device),
        )


class Verifier(Protocol):
    def __call__(self, logits: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """From float32 logits [rows, vocabulary]: tokens [rows], logprobs [rows], accepted [checks]."""


def verify(verifier: Verifier, logits: torch.Tensor, checks: Sequence[Check]) -> list[Verdict]:
    rows = Rows.of(checks, logits.device)
    tokens, logprobs, accepted = (result.tolist() for result in verifier(logits, rows))
    verdicts, start = [], 0
    for check, count in zip(checks, accepted, strict=True):
        end = start + count + 1
        verdicts.append(Verdict(tokens[start:end], logprobs[start:end]))
        start += len(check.guesses) + 1
    return verdicts


def _noise_key(seed: int, position: int) -> tuple[int, int]:
    """Two signed 32-bit halves. The seed is scrambled first, so that near seeds share no keys."""
    key = _scramble(_scramble(seed) + position)
    return (key >> 32) - 2**31, (key & 0xFFFFFFFF) - 2**31


def _scramble(value: int) -> int:
    """The SplitMix64 mixer."""
    value = (value + 0x9E3779B97F4A7C15) & _MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31
