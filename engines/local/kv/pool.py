"""Reference-counted blocks, and the memory budget that a device's pools share. No tensors here.

A block is used (held by sequences), idle (held by none, but cached), spare (it holds nothing) or
absent (it takes no memory). Blocks differ in size from model to model, so a pool borrows from
another by making the other's blocks absent.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count

Rank = tuple[bool, int]  # whether a request is batch work, and its number in order of arrival


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.pools: list[BlockPool] = []
        self.clock = count()  # orders idle blocks across pools
        self.claims: dict[BlockPool, tuple[Rank, int]] = {}  # each pool's waiting request, and its bytes

    @property
    def used(self) -> int:
        return sum(pool.used * pool.block_bytes for pool in self.pools)

    @property
    def resident(self) -> int:
        return sum(pool.resident * pool.block_bytes for pool in self.pools)


class BlockPool:
    def __init__(
        self, budget: Budget, capacity: int, block_bytes: int, give_back: Callable[[int], None]
    ) -> None:
        self.capacity = capacity
        self.block_bytes = block_bytes
        self.on_evict: Callable[[int], None] = lambda block: None
        self._budget = budget
        self._give_back = give_back
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, int] = OrderedDict()  # block → when it was let go, oldest first
        self._spare: list[int] = []
        self._absent: list[int] = []  # these, and all from `_untouched` on
        self._untouched = 0
        budget.pools.append(self)

    @property
    def used(self) -> int:
        return len(self._holders)

    @property
    def resident(self) -> int:
        return self._untouched - len(self._absent)

    def has_room(self, blocks: int) -> bool:
        affordable = self._budget.used + blocks * self.block_bytes <= self._budget.size
        return affordable and self.used + blocks <= self.capacity

    def claim(self, blocks: int, arrival: Rank) -> bool:
        """has_room for a new request, which must leave room for those that waited longer in other pools.

        Such a request can count on its own pool's blocks, since nothing newer is admitted there.
        """
        budget, size = self._budget, blocks * self.block_bytes
        budget.claims[self] = arrival, size
        return self.has_room(blocks) and all(
            budget.used - pool.used * pool.block_bytes + wanted + size <= budget.size
            for pool, (since, wanted) in budget.claims.items()
            if since < arrival
        )

    @property
    def is_contended(self) -> bool:
        return bool(self._budget.claims)

    def drop_claim(self) -> None:
        self._budget.claims.pop(self, None)

    def take(self) -> int:
        """A new block. The caller has checked that there is room."""
        while not self._spare:
            self._make_spare()
        block = self._spare.pop()
        self._holders[block] = 1
        return block

    def hold(self, block: int) -> None:
        self._idle.pop(block, None)
        self._holders[block] = self._holders.get(block, 0) + 1

    def release(self, block: int, *, cached: bool) -> None:
        self._holders[block] -= 1
        if not self._holders[block]:
            del self._holders[block]
            if cached:
                self._idle[block] = next(self._budget.clock)
            else:
                self._spare.append(block)

    def _make_spare(self) -> None:
        if self.resident == self.capacity:
            self._evict()
        elif self._budget.resident + self.block_bytes <= self._budget.size:
            self._spare.append(self._absent.pop() if self._absent else self._touch())
        elif lender := next((pool for pool in self._budget.pools if pool._spare), None):
            lender._absent.append(lender._spare.pop())
            lender._give_back(lender._absent[-1])
        else:
            pools = [pool for pool in self._budget.pools if pool._idle]
            min(pools, key=lambda pool: next(iter(pool._idle.values())))._evict()

    def _touch(self) -> int:
        self._untouched += 1
        return self._untouched - 1

    def _evict(self) -> None:
        block, _ = self._idle.popitem(last=False)
        self.on_evict(block)
        self._spare.append(block)
