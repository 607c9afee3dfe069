"""What a store must do. It keeps accounts as opaque bytes, so the rules of quota are written once."""

from collections.abc import Callable, Mapping
from typing import Protocol

import msgspec

from outrider.engines.wire.errors import SetupError

FORMAT = 1
PATIENCE = 2.0  # seconds, after which a store counts as down


class Line(msgspec.Struct, frozen=True, array_like=True):
    """What a row of the ledger is about."""

    day: str  # in UTC, as 2026-01-31
    tenant: str
    model: str
    version: str  # of the configuration


class Sums(msgspec.Struct, frozen=True):
    requests: int = 0
    input_tokens: int = 0  # the cached ones too
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: int = 0  # in billionths of the currency
    baseline: int = 0  # what the dearest model would have cost

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


Rows = list[tuple[Line, Sums]]

# Takes a tenant's account, if it has one, and gives the new one and what to add to the ledger. It may
# be called again with a newer account, and then only its last result counts.
Revise = Callable[[bytes | None], tuple[bytes, Rows]]


class StoreDown(Exception):
    """The change may or may not have been made."""


class Store(Protocol):
    async def open(self) -> None:
        """Raises SetupError for what waiting will not mend, and otherwise StoreDown."""

    async def update(self, revisions: Mapping[str, Revise]) -> None:
        """Makes each tenant's revision atomically."""

    async def ledger(self) -> Rows: ...

    async def close(self) -> None: ...


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise SetupError(
            f"the state in {where} has format {found}, from a newer Outrider, and this one reads up to "
            f"{FORMAT}. Upgrade Outrider, or set another server.state."
        )


def store_at(address: str) -> Store:
    if "://" in address:
        from outrider.router.state.redis import RedisStore  # the library is slow to import

        return RedisStore(address)
    from outrider.router.state.sqlite import SqliteStore

    return SqliteStore(address)
