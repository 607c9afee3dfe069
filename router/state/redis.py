"""State in Redis or Valkey, which replicas on many machines can share.

One script swaps each account for its revision, if it is still as it was read, and adds to the ledger in the
same step. Otherwise it gives the newer account, to be revised again.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import msgspec
from redis import RedisError
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError

from outrider.engines.wire.errors import SetupError
from outrider.router.state.interface import (
    FORMAT,
    PATIENCE,
    Line,
    Revise,
    Rows,
    StoreDown,
    Sums,
    check_format,
)

_SWAP = """
local format = redis.call('GET', 'outrider:format')
if not format then redis.call('SET', 'outrider:format', ARGV[1]) end
if format and format ~= ARGV[1] then return redis.error_reply('the state has format ' .. format) end
local newer = {}
for n, change in ipairs(cjson.decode(ARGV[2])) do
    local found = redis.call('GET', KEYS[n]) or ''
    if found == change[1] then
        redis.call('SET', KEYS[n], change[2])
        for _, add in ipairs(change[3]) do redis.call('HINCRBY', add[1], add[2], add[3]) end
        newer[n] = 0
    else
        newer[n] = found
    end
end
return newer
"""
_READING_SECONDS = 120
_FIELD = msgspec.json.Decoder(tuple[Line, str])


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            self._redis: Any = Redis.from_url(url.replace("valkey", "redis", 1) if url[0] == "v" else url)
        except ValueError as error:
            raise SetupError(f"server.state is not a Redis URL: {error}") from None
        self._swap = self._redis.register_script(_SWAP)
        self._where = urlsplit(url).netloc.rpartition("@")[2] or "Redis"  # without a password
        self._accounts: dict[str, bytes] = {}  # as last seen

    async def open(self) -> None:
        async with self._patiently(PATIENCE):
            try:
                check_format(int(await self._redis.get("outrider:format") or FORMAT), self._where)
            except AuthenticationError:
                raise SetupError(f"{self._where} refused the password in server.state") from None

    async def update(self, revisions: Mapping[str, Revise]) -> None:
        async with self._patiently(PATIENCE):
            while revisions:
                revisions = await self._try(revisions)

    async def ledger(self) -> Rows:
        lines: defaultdict[Line, dict[str, int]] = defaultdict(dict)
        async with self._patiently(_READING_SECONDS):
            async for month in self._redis.scan_iter("outrider:ledger:*", count=1000):
                async for field, value in self._redis.hscan_iter(month, count=1000):
                    line, column = _FIELD.decode(field)
                    lines[line][column] = int(value)
        return [(line, Sums(**columns)) for line, columns in lines.items()]

    async def close(self) -> None:
        await self._redis.aclose()

    async def _try(self, revisions: Mapping[str, Revise]) -> dict[str, Revise]:
        """Gives those that another replica was ahead of."""
        revised = {tenant: revise(self._accounts.get(tenant)) for tenant, revise in revisions.items()}
        changes = [
            (self._accounts.get(tenant, b"").decode(), account.decode(), _increments(rows))
            for tenant, (account, rows) in revised.items()
        ]
        keys = [f"outrider:account:{tenant}" for tenant in revised]
        newer = dict(
            zip(revised, await self._swap(keys, [FORMAT, msgspec.json.encode(changes)]), strict=True)
        )
        for tenant, found in newer.items():
            self._accounts[tenant] = revised[tenant][0] if found == 0 else found
        return {tenant: revisions[tenant] for tenant, found in newer.items() if found != 0}

    @asynccontextmanager
    async def _patiently(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except (RedisError, OSError) as error:
            raise StoreDown(str(error) or f"{self._where} gave no answer in {seconds:g} s") from None


def _increments(rows: Rows) -> list[tuple[str, str, str]]:
    """A month has a hash of its own, to delete when it is old. Lua would round numbers, so they are text."""
    return [
        (f"outrider:ledger:{line.day[:7]}", msgspec.json.encode((line, column)).decode(), str(value))
        for line, sums in rows
        for column, value in msgspec.structs.asdict(sums).items()
        if value
    ]
