"""One served model. A step is: schedule, guess, run, update."""

from math import isnan
from time import perf_counter

import msgspec
import structlog
import torch

from outrider.draft.costs import StepCost
from outrider.draft.proposal import MOST_GUESSES, Proposal
from outrider.draft.speculator import Speculator
from outrider.draft.verify.interface import Check, Verdict
from outrider.engines.local.drafter import Drafter
from outrider.engines.local.kernels.interface import BLOCK, Span
from outrider.engines.local.kv.cache import KvCache
from outrider.engines.local.runner import Runner
from outrider.engines.local.scheduler import Scheduler
from outrider.engines.local.sequence import Sequence, Token, Update

log = structlog.get_logger()

_FAILURES_TO_GIVE_UP = 3  # steps in a row. Then the device is broken, and only a new process can help.
_MOST_ROWS = 4096  # bounds a step's activations on a fast device


class Counters(msgspec.Struct):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    guessed_tokens: int = 0
    accepted_tokens: int = 0


class Engine:
    def __init__(
        self,
        target: Runner,
        cache: KvCache,
        scheduler: Scheduler,
        speculator: Speculator[Sequence] | None = None,
        drafter: Drafter | None = None,
    ) -> None:
        self.cache = cache
        self.scheduler = scheduler
        self.counters = Counters()
        self._target = target
        self._speculator = speculator
        self._drafter = drafter
        self._failures = 0

    def add(self, sequence: Sequence) -> None:
        self.scheduler.waiting.append(sequence)

    @property
    def load(self) -> int:
        return len(self.scheduler.waiting) + len(self.scheduler.running)

    @property
    def cost(self) -> StepCost:
        return self._target.cost

    def rows_within(self, seconds: float) -> int:
        return min(self._target.cost.rows_within(seconds), _MOST_ROWS)

    def step(self, rows: int) -> bool:
        """False if nothing could run."""
        plan = self.scheduler.schedule(rows)
        if not plan:
            return False
        if self._drafter:
            cost = self._target.cost
            self._drafter.begin_step(cost.seconds(rows) - cost.seconds(sum(plan.values())))
        try:
            self._run(plan)
            self._failures = 0
        except Exception:
            log.exception("a step failed, and so do the requests in it")
            for sequence in plan.keys() & self.scheduler.running:
                self._fail(sequence)
            self._failures += 1
            if self._failures == _FAILURES_TO_GIVE_UP:
                raise
        return True

    def _run(self, plan: dict[Sequence, int]) -> None:
        started = perf_counter()
        proposals = self._propose(plan)
        spans, checks = [], {}
        for sequence, count in plan.items():
            tokens = sequence.tokens[sequence.computed : sequence.computed + count]
            outputs = 0
            if count == sequence.wanted:
                guesses = proposals[sequence].guesses if sequence in proposals else []
                checks[sequence] = Check(sequence.order.sampling, len(sequence.tokens), guesses)
                tokens, outputs = tokens + guesses, len(guesses) + 1
            spans.append(Span(tokens, sequence.computed, sequence.table.blocks, outputs))

        verdicts, logits = self._target.run(spans, list(checks.values()))

        for sequence in plan.keys() - checks.keys():
            sequence.computed += plan[sequence]
            self.cache.publish(sequence.table, sequence.tokens, sequence.computed)
        row = 0
        for (sequence, check), verdict in zip(checks.items(), verdicts, strict=True):
            self._accept(
                sequence, _tokens(verdict, logits, row, sequence.order.top_logprobs), len(check.guesses)
            )
            row += len(check.guesses) + 1
        if self._speculator and proposals:
            outcomes = [
                (proposals[s], v.tokens) for s, v in zip(checks, verdicts, strict=True) if s in proposals
            ]
            self._speculator.learn(outcomes, perf_counter() - started)

    def _propose(self, plan: dict[Sequence, int]) -> dict[Sequence, Proposal]:
        if not self._speculator:
            return {}
        # A first token is never kept waiting for the draft to read the prompt.
        rooms = {s: self._room(s) for s in plan if s.wanted == 1 and s.generated}
        return self._speculator.propose(rooms, sum(plan.values())) if rooms else {}

    def _room(self, sequence: Sequence) -> int:
        """How many guesses fit. They take free blocks only, and preempt nobody."""
        length, most = len(sequence.tokens), min(MOST_GUESSES, sequence.remaining - 1)
        if not self.cache.pool.is_contended:
            self.cache.grow(sequence.table, length + most)
        return min(most, len(sequence.table.blocks) * BLOCK - length)

    def _accept(self, sequence: Sequence, tokens: list[Token], guessed: int) -> None:
        if any(isnan(token.logprob) for token in tokens):
            log.error("the model's output is not a number, so its weights may be damaged")
            self._fail(sequence)
            return
        before = sequence.generated
        update = sequence.extend(tokens)
        added = sequence.generated - before
        if self._drafter:
            self._drafter.settle(sequence, added)
        self.cache.publish(sequence.table, sequence.tokens, sequence.computed)
        if update.finish:
            self.scheduler.release(sequence)
            if self._speculator:
                self._speculator.finished(sequence)
        if not before:
            self.counters.prompt_tokens += len(sequence.order.prompt)
            self.counters.cached_tokens += sequence.cached
        self.counters.generated_tokens += added
        self.counters.guessed_tokens += guessed
        self.counters.accepted_tokens += min(added, len(tokens) - 1)
        sequence.send(update)

    def _fail(self, sequence: Sequence) -> None:
        self.scheduler.release(sequence)
        sequence.send(Update(finish="error"))


def _tokens(verdict: Verdict, logits: torch.Tensor, first_row: int, alternatives: int) -> list[Token]:
    tokens = []
    for row, (token, logprob) in enumerate(zip(verdict.tokens, verdict.logprobs, strict=True), first_row):
        top = []
        if alternatives:
            values, ids = logits[row].topk(min(alternatives, logits.shape[1]))
            top = list(zip(ids.tolist(), (values - logits[row, token] + logprob).tolist(), strict=True))
        tokens.append(Token(token, logprob, top))
    return tokens
