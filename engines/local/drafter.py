"""The draft model as a proposer. It reads a sequence only when asked, into the sequence's own blocks."""

from collections import abc

from outrider.draft.verify.interface import Check
from outrider.engines.local.kernels.interface import Span
from outrider.engines.local.kv.cache import KvCache
from outrider.engines.local.runner import Runner
from outrider.engines.local.sequence import Sequence

_NEAR = 32  # a lag that a guessing step takes in its stride


class Drafter:
    def __init__(self, runner: Runner, cache: KvCache) -> None:
        self._runner = runner
        self._cache = cache
        self._fed: dict[Sequence, int] = {}  # guesses whose keys and values this step stored
        self._spare_seconds = 0.0

    def begin_step(self, spare_seconds: float) -> None:
        self._fed.clear()
        self._spare_seconds = spare_seconds

    def lag(self, stream: Sequence) -> int:
        stream.drafted = self._cache.drafted(stream.table, stream.drafted)
        return len(stream.tokens) - stream.drafted

    def catch_up(self, streams: abc.Sequence[Sequence]) -> list[bool]:
        rows, plan = self._runner.cost.rows_within(self._spare_seconds), {}
        for stream in sorted(streams, key=self.lag):
            if rows and self.lag(stream) > _NEAR:
                plan[stream] = min(rows, self.lag(stream) - 1)
                rows -= plan[stream]
        if plan:
            spans = [
                Span(s.tokens[s.drafted : s.drafted + count], s.drafted, s.table.blocks, outputs=0)
                for s, count in plan.items()
            ]
            self._runner.run(spans, [])
            for stream, count in plan.items():
                self._advance(stream, stream.drafted + count)
        return [self.lag(stream) <= _NEAR for stream in streams]

    def guess(
        self, streams: abc.Sequence[Sequence], guesses: abc.Sequence[list[int]]
    ) -> list[tuple[int, float]]:
        spans, checks = [], []
        for stream, so_far in zip(streams, guesses, strict=True):
            position = len(stream.tokens) + len(so_far)
            unread = so_far[-1:] or stream.tokens[stream.drafted :]
            spans.append(Span(unread, position - len(unread), stream.table.blocks, outputs=1))
            checks.append(Check(stream.order.sampling, position))  # the target's noise, so both choose alike
        verdicts, _ = self._runner.run(spans, checks)
        for stream, so_far in zip(streams, guesses, strict=True):
            self._fed[stream] = len(so_far)
        return [(verdict.tokens[0], verdict.logprobs[0]) for verdict in verdicts]

    def settle(self, stream: Sequence, added: int) -> None:
        """After the target `added` tokens, keeps the keys and values of the guesses that were right."""
        if (fed := self._fed.pop(stream, None)) is not None:
            self._advance(stream, len(stream.tokens) - added + min(fed, added - 1))

    def _advance(self, stream: Sequence, drafted: int) -> None:
        self._cache.mark_drafted(stream.table, stream.drafted, drafted)
        stream.drafted = drafted
