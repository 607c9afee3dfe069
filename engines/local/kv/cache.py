"""A sequence's view of the cache: a block table that grows, shares prefixes and is let go."""

import msgspec

from outrider.engines.local.kernels.interface import BLOCK
from outrider.engines.local.kv.pool import BlockPool
from outrider.engines.local.kv.prefix import Prefix, PrefixIndex


class BlockTable(msgspec.Struct):
    salt: str = ""  # tables share blocks only under equal salts
    blocks: list[int] = []
    indexed: int = 0  # the leading blocks whose tokens are in the prefix index
    tip: Prefix | None = None  # the last of those


class KvCache:
    def __init__(self, pool: BlockPool, index: PrefixIndex) -> None:
        self.pool = pool
        self._index = index
        self._drafted: set[int] = set()  # blocks that hold the draft's keys and values too
        pool.on_evict = index.forget

    def missing(self, table: BlockTable, length: int) -> int:
        """The blocks that the table lacks to hold `length` tokens."""
        return max(0, -(-length // BLOCK) - len(table.blocks))

    def grow(self, table: BlockTable, length: int) -> bool:
        missing = self.missing(table, length)
        if missing and not self.pool.has_room(missing):
            return False
        for _ in range(missing):
            table.blocks.append(self.pool.take())
            self._drafted.discard(table.blocks[-1])
        return True

    def reuse(self, table: BlockTable, tokens: list[int]) -> int:
        """Takes over the cached blocks that continue the table, and returns how many tokens they reach.

        The last token is always left to compute, since its logits are needed.
        """
        while (end := (table.indexed + 1) * BLOCK) < len(tokens):
            if not (prefix := self._index.find(table.tip, tokens[end - BLOCK : end], table.salt)):
                break
            self.pool.hold(prefix.block)
            if table.indexed < len(table.blocks):
                self.pool.release(table.blocks[table.indexed], cached=False)
            table.blocks[table.indexed : table.indexed + 1] = [prefix.block]
            table.tip, table.indexed = prefix, table.indexed + 1
        return table.indexed * BLOCK

    def publish(self, table: BlockTable, tokens: list[int], computed: int) -> None:
        """Offers the table's full blocks to later sequences."""
        for number in range(table.indexed, computed // BLOCK):
            entry = (table.tip, tokens[number * BLOCK : (number + 1) * BLOCK], table.salt)
            table.tip = self._index.find(*entry) or self._index.add(*entry, table.blocks[number])
            table.indexed = number + 1

    def release(self, table: BlockTable) -> None:
        for block in reversed(table.blocks):  # so that a prefix is evicted from its end
            self.pool.release(block, cached=block in self._index)
        table.blocks, table.indexed, table.tip = [], 0, None

    def mark_drafted(self, table: BlockTable, start: int, end: int) -> None:
        self._drafted.update(table.blocks[start // BLOCK : end // BLOCK])

    def drafted(self, table: BlockTable, known: int) -> int:
        """How far the draft's keys and values reach, counting those that other sequences left."""
        number = known // BLOCK
        while number < table.indexed and table.blocks[number] in self._drafted:
            number += 1
        return max(known, number * BLOCK)
