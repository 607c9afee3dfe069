"""Joins a second attempt's stream to what the client already has. No I/O here."""

from collections import Counter
from collections.abc import Iterator

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.wire.chat import Chunk, Json, Strand, strands

_BYTES_A_TOKEN = 4
_SHORTEST_ECHO = 5  # a shorter text may well come twice


class Sent:
    """What a client has received of an answer."""

    def __init__(self) -> None:
        self.head: Json = {}
        self.calls: set[tuple[int, int]] = set()
        self.finished: set[int] = set()
        self.logprobs: Counter[int] = Counter()
        self.opaque = False  # then no other attempt can continue it
        self.size = 0
        self.pieces = 0
        self._texts: dict[Strand, bytearray] = {}

    def add(self, chunk: Chunk) -> None:
        self.opaque |= chunk.opaque
        if not self.head and chunk.fields.get("id"):
            self.head = {key: chunk.fields[key] for key in ("id", "created") if key in chunk.fields}
        for choice in chunk.choices:
            number = choice.get("index", 0)
            for strand, holder, key in strands(choice):
                self._texts.setdefault(strand, bytearray()).extend(data := holder[key].encode())
                self.size += len(data)
                self.pieces += 1
            for call in choice["delta"].get("tool_calls") or ():
                self.calls.add((number, call["index"]))
            if choice.get("finish_reason"):
                self.finished.add(number)
            if choice.get("logprobs"):
                self.logprobs[number] += len(choice["logprobs"].get("content") or ())

    def texts(self) -> dict[Strand, str]:
        return {strand: data.decode() for strand, data in self._texts.items()}

    @property
    def tokens(self) -> int:
        """An estimate. Most servers send a token a piece."""
        return max(self.pieces, self.size // _BYTES_A_TOKEN)

    def prefill(self) -> Prefill | None:
        """Only one plain text can be continued."""
        if list(self._texts) != [(0, "content")] or self.calls or self.finished:
            return None
        return Prefill(self._texts[0, "content"].decode(), self.tokens)


class Splice:
    """Edits a later attempt's chunks. Unless it continues a prefill, it must first repeat what was sent."""

    def __init__(self, sent: Sent, *, continued: bool) -> None:
        self._sent = sent
        self._owed = {strand: text for strand, text in sent.texts().items() if strand[0] not in sent.finished}
        # A model that was to continue may start over instead, so there a repeat is skipped if it comes.
        self._may_differ = continued
        if continued and sent.size < _SHORTEST_ECHO:
            self._owed = {}
        self._repeated: Counter[Strand] = Counter()
        self._owed_logprobs = Counter() if continued else sent.logprobs.copy()
        self._calls, self._finished = set(sent.calls), set(sent.finished)
        self._held: list[Chunk] = []  # new text waits until every strand has caught up
        self.held_bytes = 0

    def __call__(self, chunks: list[Chunk]) -> list[Chunk]:
        for chunk in chunks:
            if chunk.opaque:
                raise diverged()
            chunk.native = None
            if choices := [choice for choice in chunk.choices if self._edit(choice)]:
                usage = {"usage": None} if chunk.fields.get("usage") else {}
                chunk.fields |= self._sent.head | {"choices": choices} | usage
                self._held.append(chunk)
                self.held_bytes += len(str(chunk.fields)) if self._owed else 0
        if self._owed and not self._may_differ:
            return []
        ready, self._held = self._held, []
        return ready

    def check_caught_up(self) -> None:
        if self._owed and (self._repeated or not self._may_differ):
            raise diverged()

    def _edit(self, choice: Json) -> bool:
        """True if anything new is left in it."""
        delta, number = choice["delta"], choice.get("index", 0)
        if number in self._finished:
            return False  # the client has all of this choice, whatever the new attempt makes of it
        delta.pop("role", None)
        for strand, holder, key in list(strands(choice)):
            if not (rest := self._skip(strand, holder.pop(key))):
                continue
            holder[key] = rest
        if calls := list(self._new_in_calls(number, delta.pop("tool_calls", None) or [])):
            delta["tool_calls"] = calls
        if entries := (choice.get("logprobs") or {}).get("content"):
            choice["logprobs"]["content"] = entries[self._owed_logprobs[number] :]
            self._owed_logprobs[number] = max(0, self._owed_logprobs[number] - len(entries))
        if choice.get("finish_reason") and any(strand[0] == number for strand in self._owed):
            delta["content"] = self._differ((0, "content"))
        has_logprobs = entries and choice["logprobs"]["content"]
        return bool(any(delta.values()) or choice.get("finish_reason") or has_logprobs)

    def _skip(self, strand: Strand, piece: str) -> str:
        if (owed := self._owed.get(strand)) is None:
            return piece
        due = owed[self._repeated[strand] : self._repeated[strand] + len(piece)]
        if not piece.startswith(due):
            return self._differ(strand) + piece
        self._repeated[strand] += len(due)
        if self._repeated[strand] == len(owed):
            del self._owed[strand]
        return piece[len(due) :]

    def _differ(self, strand: Strand) -> str:
        """What was taken for a repeat, and was none."""
        if not self._may_differ:
            raise diverged()
        return self._owed.pop(strand)[: self._repeated[strand]]

    def _new_in_calls(self, number: int, calls: list[Json]) -> Iterator[Json]:
        for call in calls:
            if (number, call["index"]) not in self._calls:
                yield call
            elif any((function := call.get("function") or {}).values()):
                yield {"index": call["index"], "function": function}  # it keeps the id that the client has


def diverged() -> Failure:
    return Failure(Kind.UNUSABLE, "asked again, it did not repeat what had been sent")
