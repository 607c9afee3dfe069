"""Chooses what each step computes. No tensors and no clock here.

Interactive work goes before batch work, and within each, the tenant that has least running goes first.
"""

from collections import Counter

from outrider.engines.local.kv.cache import KvCache
from outrider.engines.local.sequence import Sequence

_BATCH_BESIDE_STREAMS = 8  # rows, which cost a decoding step next to nothing


class Scheduler:
    def __init__(self, cache: KvCache, max_running: int) -> None:
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.preemptions = 0
        self._cache = cache
        self._max_running = max_running
        self._shares: Counter[tuple[bool, str]] = Counter()  # running sequences, by class and tenant

    @property
    def has_only_batch_work(self) -> bool:
        return all(sequence.order.batch for sequence in (*self.running, *self.waiting))

    def schedule(self, rows: int) -> dict[Sequence, int]:
        """How many tokens of which sequences to compute, in a step of about `rows`."""
        self._drop_aborted()
        self._make_room()
        self._admit()
        for sequence in self.running:
            if sequence.wanted > 1:
                self._reuse(sequence)  # another may have computed the same prefix since the last step
        urgent = [sequence for sequence in self.running if not sequence.order.batch]
        batch = [sequence for sequence in self.running if sequence.order.batch]
        plan = _share(rows, urgent)
        if batch and all(sequence.generated and sequence.wanted == 1 for sequence in urgent):
            rows = _BATCH_BESIDE_STREAMS if urgent else rows
            decoding = sorted((s for s in batch if s.wanted == 1), key=lambda s: s.generated)
            plan |= _share(rows, decoding[:rows] + [sequence for sequence in batch if sequence.wanted > 1])
        return plan

    def release(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._shares[sequence.order.group] -= 1
        self._cache.release(sequence.table)

    def _standing(self, sequence: Sequence) -> tuple[bool, int, int]:
        """The lowest is admitted first, and the highest yields first."""
        return sequence.order.batch, self._shares[sequence.order.group], sequence.arrival

    def _drop_aborted(self) -> None:
        self.waiting = [sequence for sequence in self.waiting if not sequence.aborted]
        for sequence in [sequence for sequence in self.running if sequence.aborted]:
            self.release(sequence)
        self._shares = +self._shares  # forgets the tenants that have left

    def _make_room(self) -> None:
        """Gives every running sequence blocks for all its tokens."""
        for sequence in list(self.running):
            while sequence in self.running and not self._cache.grow(sequence.table, len(sequence.tokens)):
                self._preempt(max(self.running, key=self._standing))

    def _preempt(self, sequence: Sequence) -> None:
        """Its full blocks stay cached for as long as they can, so it may have little to compute again."""
        self.release(sequence)
        sequence.computed = sequence.drafted = 0
        sequence.preempted = True
        self.waiting.append(sequence)
        self.preemptions += 1

    def _admit(self) -> None:
        while self.waiting:
            sequence = min(self.waiting, key=self._standing)
            while not self._start(sequence):
                if not (victim := self._victim_for(sequence)):
                    return
                self._preempt(victim)
        self._cache.pool.drop_claim()

    def _start(self, sequence: Sequence) -> bool:
        if len(self.running) >= self._max_running:
            self._cache.pool.drop_claim()
            return False
        self._cache.reuse(sequence.table, sequence.tokens)
        missing = self._cache.missing(sequence.table, len(sequence.tokens))
        if not self._cache.pool.claim(missing, (sequence.order.batch, sequence.arrival)):
            self._cache.release(sequence.table)
            return False
        self._cache.grow(sequence.table, len(sequence.tokens))
        self._reuse(sequence)
        self.waiting.remove(sequence)
        self.running.append(sequence)
        self._shares[sequence.order.group] += 1
        return True

    def _victim_for(self, sequence: Sequence) -> Sequence | None:
        """One of a lower class, or of a tenant that would still have as many running afterwards."""
        victim = max(self.running, key=self._standing, default=None)
        batch, share, _ = self._standing(sequence)
        return victim if victim and self._standing(victim)[:2] > (batch, share + 1) else None

    def _reuse(self, sequence: Sequence) -> None:
        skipped = max(0, self._cache.reuse(sequence.table, sequence.tokens) - sequence.computed)
        sequence.computed += skipped
        if not sequence.preempted:
            sequence.cached += skipped


def _share(rows: int, sequences: list[Sequence]) -> dict[Sequence, int]:
    """A row for each that decodes. The rest go to prompts, in equal parts for their tenants."""
    plan = {sequence: 1 for sequence in sequences if sequence.wanted == 1}
    prompts: dict[str, list[Sequence]] = {}
    for sequence in sequences:
        if sequence.wanted > 1:
            prompts.setdefault(sequence.order.tenant, []).append(sequence)
    rows = max(rows - len(plan), rows // 4, 1)
    tenants = sorted(prompts.values(), key=lambda reading: sum(sequence.wanted for sequence in reading))
    for done, reading in enumerate(tenants):  # what one does not need goes to the others
        if part := -(-rows // (len(tenants) - done)):
            plan |= (given := _share_prompts(part, reading))
            rows -= sum(given.values())
    return plan


def _share_prompts(rows: int, reading: list[Sequence]) -> dict[Sequence, int]:
    """The oldest prompt gets half the rows, so that none starves. The shortest get the rest."""
    plan = {reading[0]: min(reading[0].wanted, -(-rows // 2))}
    rows -= plan[reading[0]]
    for sequence in sorted(reading, key=lambda sequence: sequence.wanted):
        if more := min(rows, sequence.wanted - plan.get(sequence, 0)):
            plan[sequence] = plan.get(sequence, 0) + more
            rows -= more
    return plan
