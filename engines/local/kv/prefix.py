"""The prefix index: which block holds these tokens, after that prefix, under this salt?"""

from array import array
from collections.abc import Callable, Sequence

import msgspec
import xxhash

Hash = Callable[[bytes, int], int]  # of some data, under a seed


class Prefix(msgspec.Struct, frozen=True, eq=False):
    """A full block of tokens and, through its parents, all that came before it."""

    key: int
    tokens: bytes
    parent: "Prefix | None"
    salt: str
    block: int


class PrefixIndex:
    """xxhash collisions can be made on purpose, so a key only finds a candidate to compare with."""

    def __init__(self, hasher: Hash = xxhash.xxh3_64_intdigest) -> None:
        self._hash = hasher
        self._by_key: dict[int, Prefix] = {}
        self._by_block: dict[int, Prefix] = {}

    def __contains__(self, block: int) -> bool:
        return block in self._by_block

    def find(self, parent: Prefix | None, tokens: Sequence[int], salt: str) -> Prefix | None:
        data = array("i", tokens).tobytes()
        found = self._by_key.get(self._key(parent, data, salt))
        same = found and found.parent is parent and found.tokens == data and found.salt == salt
        return found if same else None

    def add(self, parent: Prefix | None, tokens: Sequence[int], salt: str, block: int) -> Prefix:
        data = array("i", tokens).tobytes()
        prefix = Prefix(self._key(parent, data, salt), data, parent, salt, block)
        if collided := self._by_key.get(prefix.key):
            self.forget(collided.block)
        self._by_key[prefix.key] = self._by_block[block] = prefix
        return prefix

    def forget(self, block: int) -> None:
        if prefix := self._by_block.pop(block, None):
            del self._by_key[prefix.key]

    def _key(self, parent: Prefix | None, data: bytes, salt: str) -> int:
        return self._hash(data, parent.key if parent else self._hash(salt.encode(), 0))
