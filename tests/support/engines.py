"""Runs an engine in the test's own thread."""

import random

from outrider.engines.local.kernels.choice import choose_kernels
from outrider.engines.local.kv.pool import Budget
from outrider.engines.local.loading import Blueprint, Builder
from outrider.engines.local.sequence import Order, Sequence
from outrider.engines.wire.options import LocalModel


class Answer:
    def __init__(self, served, order):
        self.updates = []
        self.sequence = Sequence(order, served.tokenizer, self.updates.append)
        served.engine.add(self.sequence)

    @property
    def ids(self):
        return self.sequence.tokens[len(self.sequence.order.prompt) :]

    @property
    def text(self):
        return "".join(update.text for update in self.updates)

    @property
    def finish(self):
        return self.updates[-1].finish if self.updates else None

    @property
    def seen(self):
        """All that a client could tell two answers apart by."""
        return self.ids, self.text, [token for u in self.updates for token in u.tokens], self.finish


class Rig:
    def __init__(self, path, *, kernels=None, index=None, builder=None, **options):
        options = LocalModel(path=path, **{"kv_memory": "16MiB"} | options)
        builder = builder or Builder(kernels or choose_kernels("cpu", 2), Budget(options.kv_bytes))
        self.served = builder.serve("tiny", Blueprint(options), index)
        self.engine = self.served.engine
        self.counters = self.engine.counters
        self.pool = self.engine.cache.pool

    def add(self, prompt, max_tokens=40, **order):
        return Answer(self.served, Order(prompt=prompt, max_tokens=max_tokens, **order))

    def step(self, rows=64):
        return self.engine.step(rows)

    def drain(self, rows=64):
        while self.step(rows):
            pass
        assert not self.engine.load

    def ask(self, *arguments, **order):
        answer = self.add(*arguments, **order)
        self.drain()
        return answer


def prompt_of(length, seed=0, vocabulary=256):
    return random.Random(seed).choices(range(vocabulary), k=length)
