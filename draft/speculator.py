"""Gathers a step's guesses from the proposers, as far as the controller finds them worth it."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from outrider.draft.controller import Controller
from outrider.draft.lookup import Lookup
from outrider.draft.odds import Odds, Rate
from outrider.draft.proposal import Proposal

_FIRST_GUESS_OF_LENGTH = 128  # tokens in an answer, until some have been seen
_LENGTH_SMOOTHING = 0.3


class Stream(Protocol):
    """A sequence that is decoding."""

    tokens: list[int]

    @property
    def generated(self) -> int: ...

    @property
    def remaining(self) -> int:
        """The most tokens that it may still get."""


S = TypeVar("S", bound=Stream)
S_contra = TypeVar("S_contra", bound=Stream, contravariant=True)


class DraftModel(Protocol[S_contra]):
    def lag(self, stream: S_contra) -> int:
        """How many of the stream's tokens the draft has yet to read. At least one."""

    def catch_up(self, streams: Sequence[S_contra]) -> list[bool]:
        """Reads for a bounded time, and says which streams are near enough to guess for."""

    def guess(self, streams: Sequence[S_contra], guesses: Sequence[list[int]]) -> list[tuple[int, float]]:
        """The token that follows each stream's guesses so far, with its log-probability."""


class _Notes:
    """What speculation remembers about one stream."""

    def __init__(self, odds: Odds) -> None:
        self.lookup = Lookup()
        self.draft_rate = Rate(odds.draft.value, memory=24, weight=12)


class Speculator(Generic[S]):
    def __init__(self, controller: Controller, draft: DraftModel[S] | None) -> None:
        self._controller = controller
        self._draft = draft
        self._odds = Odds()
        self._notes: WeakKeyDictionary[S, _Notes] = WeakKeyDictionary()
        self._usual_length: float = _FIRST_GUESS_OF_LENGTH
        self._probed: S | None = None  # a probe that is paid for, while the draft catches up on it

    def propose(self, rooms: dict[S, int], rows: int) -> dict[S, Proposal]:
        """`rooms` has the most guesses that each stream can take, and `rows` are in the step already."""
        self._controller.begin(len(rooms), rows)
        proposals = {stream: self._look_up(stream, room) for stream, room in rooms.items()}
        if self._draft:
            wanting = [s for s, room in rooms.items() if room and self._wants_draft(s, proposals[s])]
            proposals |= self._run_draft(self._draft, wanting, rooms)
            for stream in rooms:  # so that a run of bad luck does not rule a stream out for good
                self._rate(stream).drift_to(self._odds.draft)
        counts = self._controller.trim([proposal.survival for proposal in proposals.values()])
        for proposal, count in zip(proposals.values(), counts, strict=True):
            proposal.sent = count
        return proposals

    def learn(self, outcomes: Sequence[tuple[Proposal, list[int]]], seconds: float) -> None:
        """Takes each proposal with the tokens that the target chose, and the time of the whole step."""
        for proposal, chosen in outcomes:
            proposal.learn(chosen)
        self._controller.end(sum(len(chosen) for _, chosen in outcomes), seconds)

    def finished(self, stream: S) -> None:
        """An answer that its limit cut short says only that answers can be that long."""
        if stream.remaining or stream.generated > self._usual_length:
            self._usual_length += _LENGTH_SMOOTHING * (stream.generated - self._usual_length)

    def _look_up(self, stream: S, room: int) -> Proposal:
        if stream not in self._notes:
            self._notes[stream] = _Notes(self._odds)
        tokens, matched = self._notes[stream].lookup.guess(stream.tokens, room)
        proposal = Proposal()
        for length, token in enumerate(tokens, matched):  # each right guess makes the match longer
            proposal.add(token, self._odds.of_match(length))
        return proposal

    def _wants_draft(self, stream: S, looked_up: Proposal) -> bool:
        lookup_wins = self._controller.prefers_lookup(looked_up.survival, self._rate(stream).value)
        return not (lookup_wins and looked_up.tokens)

    def _run_draft(self, draft: DraftModel[S], streams: list[S], rooms: dict[S, int]) -> dict[S, Proposal]:
        active = self._worth_starting(draft, streams) or self._probe(draft, streams)
        active = [stream for stream, ready in zip(active, draft.catch_up(active), strict=True) if ready]
        proposals = {stream: Proposal() for stream in active}
        self._probed = None if self._probed in proposals else self._probed
        while active:
            guessed = draft.guess(active, [proposals[stream].tokens for stream in active])
            for stream, (token, logprob) in zip(active, guessed, strict=True):
                proposals[stream].add(
                    token, self._odds.of_draft(logprob), self._rate(stream), self._odds.draft
                )
            depth = len(proposals[active[0]].tokens)
            active = [stream for stream in active if depth < rooms[stream]]
            chances = [proposals[stream].alive * self._rate(stream).value for stream in active]
            active = [active[n] for n in self._controller.draft_further(chances, depth)]
        return proposals

    def _worth_starting(self, draft: DraftModel[S], streams: list[S]) -> list[S]:
        def worth_reading(stream: S) -> bool:
            to_come = max(stream.generated, int(self._usual_length) - stream.generated)
            return self._controller.worth_reading(
                draft.lag(stream), self._rate(stream).value, min(stream.remaining, to_come)
            )

        streams = list(filter(worth_reading, streams))
        return [streams[n] for n in self._controller.draft_further([self._rate(s).value for s in streams], 0)]

    def _probe(self, draft: DraftModel[S], streams: list[S]) -> list[S]:
        if self._probed not in streams:
            nearest = min(streams, key=draft.lag, default=None)
            self._probed = nearest if nearest and self._controller.may_probe(draft.lag(nearest)) else None
        return [self._probed] if self._probed else []

    def _rate(self, stream: S) -> Rate:
        return self._notes[stream].draft_rate
