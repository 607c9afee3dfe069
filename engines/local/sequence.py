"""One request inside the engine.

`tokens` is the prompt and then the answer. The target's keys and values are stored for the first
`computed` of them, and the draft's for the first `drafted`. Both are always below len(tokens), and
a step's whole job is to close the gap: a gap of one is decoding, and a longer one is prefill.
"""

from collections.abc import Callable
from itertools import count

import msgspec

from outrider.draft.verify.interface import Sampling
from outrider.engines.local.kv.cache import BlockTable
from outrider.engines.local.text.detokenizer import Detokenizer
from outrider.engines.local.text.stops import Stops
from outrider.engines.local.text.tokenizer import Tokenizer

_arrivals = count()


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """What a request asks for."""

    prompt: list[int]
    max_tokens: int
    sampling: Sampling = Sampling()
    stop: tuple[str, ...] = ()
    top_logprobs: int = 0
    salt: str = ""
    tenant: str = ""
    batch: bool = False

    @property
    def group(self) -> tuple[bool, str]:
        """Who shares a fair share."""
        return self.batch, self.tenant


class Token(msgspec.Struct, frozen=True):
    id: int
    logprob: float
    alternatives: list[tuple[int, float]] = []


class Update(msgspec.Struct, frozen=True):
    """What a step adds to an answer. `finish` is "stop", "length" or "error" in the last one."""

    text: str = ""
    tokens: list[Token] = []
    finish: str | None = None


class Sequence:
    def __init__(self, order: Order, tokenizer: Tokenizer, send: Callable[[Update], object]) -> None:
        self.order = order
        self.send = send
        self.arrival = next(_arrivals)
        self.tokens = list(order.prompt)
        self.table = BlockTable(order.salt)
        self.computed = 0
        self.drafted = 0
        self.cached = 0  # prompt tokens that came from the prefix cache
        self.preempted = False
        self.aborted = False  # the one field that another thread sets
        self._end_tokens = tokenizer.end_tokens
        self._detokenizer = Detokenizer(tokenizer.decode)
        self._stops = Stops(order.stop)

    @property
    def wanted(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self.order.prompt)

    @property
    def remaining(self) -> int:
        return self.order.max_tokens - self.generated

    def extend(self, tokens: list[Token]) -> Update:
        """Takes tokens one at a time, so that an answer ends at the same place however they came."""
        text, shown, finish = "", [], None
        for token in tokens:
            self.tokens.append(token.id)
            if token.id in self._end_tokens:
                finish = "stop"
                break
            shown.append(token)
            text += self._stops.add(self._detokenizer.add(token.id))
            if self._stops.found or not self.remaining:
                finish = "length"
                break
        self.computed = len(self.tokens) - 1
        if finish and not self._stops.found:
            text += self._stops.add(self._detokenizer.rest()) + self._stops.held
        return Update(text, shown, "stop" if self._stops.found else finish)
