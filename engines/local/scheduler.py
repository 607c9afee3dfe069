"""Chooses what each step computes. No tensors and no clock here."""

from collections import deque

from outrider.engines.local.kv.cache import KvCache
from outrider.engines.local.sequence import Sequence


class Scheduler:
    def __init__(self, cache: KvCache, max_running: int) -> None:
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []  # oldest first
        self.preemptions = 0
        self._cache = cache
        self._max_running = max_running

    def schedule(self, rows: int) -> dict[Sequence, int]:
        """How many tokens of which sequences to compute, in a step of about `rows`."""
        self._drop_aborted()
        self._make_room()
        self._admit()
        plan = {sequence: 1 for sequence in self.running if sequence.wanted == 1}
        reading = [sequence for sequence in self.running if sequence.wanted > 1]
        for sequence in reading:
            self._reuse(sequence)  # another may have computed the same prefix since the last step
        return plan | _share(max(rows - len(plan), rows // 4, 1), reading)

    def release(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._cache.release(sequence.table)

    def _drop_aborted(self) -> None:
        self.waiting = deque(sequence for sequence in self.waiting if not sequence.aborted)
        for sequence in [sequence for sequence in self.running if sequence.aborted]:
            self.release(sequence)

    def _make_room(self) -> None:
        """Gives every running sequence blocks for all its tokens. The youngest yield to the oldest."""
        for sequence in list(self.running):
            while sequence in self.running and not self._cache.grow(sequence.table, len(sequence.tokens)):
                self._preempt(self.running[-1])

    def _preempt(self, sequence: Sequence) -> None:
        """Its full blocks stay cached for as long as they can, so it may have little to compute again."""
        self.release(sequence)
        sequence.computed = sequence.drafted = 0
        sequence.preempted = True
        self.waiting.appendleft(sequence)
        self.preemptions += 1

    def _admit(self) -> None:
        while self.waiting and len(self.running) < self._max_running:
            sequence = self.waiting[0]
            self._cache.reuse(sequence.table, sequence.tokens)
            missing = self._cache.missing(sequence.table, len(sequence.tokens))
            if not self._cache.pool.claim(missing, sequence.arrival):
                self._cache.release(sequence.table)
                return
            self._cache.grow(sequence.table, len(sequence.tokens))
            self._reuse(sequence)
            self.running.append(self.waiting.popleft())
        self._cache.pool.drop_claim()

    def _reuse(self, sequence: Sequence) -> None:
        skipped = max(0, self._cache.reuse(sequence.table, sequence.tokens) - sequence.computed)
        sequence.computed += skipped
        if not sequence.preempted:
            sequence.cached += skipped


def _share(rows: int, reading: list[Sequence]) -> dict[Sequence, int]:
    """The oldest prompt gets half the rows, so that none starves. The shortest get the rest."""
    plan = {oldest: min(oldest.wanted, -(-rows // 2)) for oldest in reading[:1]}
    rows -= sum(plan.values())
    for sequence in sorted(reading, key=lambda sequence: sequence.wanted):
        if more := min(rows, sequence.wanted - plan.get(sequence, 0)):
            plan[sequence] = plan.get(sequence, 0) + more
            rows -= more
    return plan
