"""Picks the replica that most likely has a prompt's prefix cached, unless it is overloaded.

One hash of a fixed prefix would not do: a short one sends every chat with the same system prompt to
one replica, and a long one scatters them. So a prompt is hashed at lengths that double, and each hash
remembers where it last went.
"""

from collections import OrderedDict
from collections.abc import Mapping
from math import ceil

from xxhash import xxh3_64_intdigest

_FIRST_MARK = 64  # bytes
_WORTH_FOLLOWING = 1 / 8  # of a prompt. A shorter match is soon cached everywhere.
_OVERLOAD = 1.1  # times the mean load
_SLACK = 2  # requests, so that a few at once are not taken for an overload
_REMEMBERED = 100_000


class Affinity:
    def __init__(self) -> None:
        self._homes: OrderedDict[int, str] = OrderedDict()

    def pick(self, prompt: bytes | memoryview, loads: Mapping[str, int]) -> str:
        """`loads` has the open requests of each replica that may be used."""
        most = ceil(_OVERLOAD * (sum(loads.values()) + 1) / len(loads)) + _SLACK
        roomy = [name for name, load in loads.items() if load < most]
        lengths = [_FIRST_MARK << n for n in range(max(1, (len(prompt) // _FIRST_MARK).bit_length()))]
        marks = [xxh3_64_intdigest(prompt[:length]) for length in lengths]
        known = next((n for n, mark in enumerate(marks) if mark not in self._homes), len(marks))
        follows = known and lengths[known - 1] >= _WORTH_FOLLOWING * len(prompt)
        if not (follows and (chosen := self._homes[marks[known - 1]]) in roomy):
            # Rendezvous hashing: gateways agree without talking, and a replica that goes moves only its own.
            key = marks[known - 1 if follows else known]
            chosen = max(roomy, key=lambda name: xxh3_64_intdigest(name.encode(), key))
        self._remember(marks, chosen, loads)
        return chosen

    def _remember(self, marks: list[int], chosen: str, usable: Mapping[str, int]) -> None:
        for mark in marks:
            if self._homes.get(mark) not in usable:
                self._homes[mark] = chosen
            self._homes.move_to_end(mark)
        while len(self._homes) > _REMEMBERED:
            self._homes.popitem(last=False)
