"""State in a SQLite file, which the processes of one machine can share.

It runs on the event loop. A commit in WAL mode only writes to the system's cache, which survives a killed
process and takes less time than a hand-over to a thread would.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic

from msgspec.structs import astuple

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

_APPLICATION_ID = 0x4F555452  # "OUTR"
_LINE, _SUMS = ", ".join(Line.__struct_fields__), Sums.__struct_fields__
_SCHEMA = (
    "CREATE TABLE accounts (tenant TEXT PRIMARY KEY, account BLOB NOT NULL)",
    "CREATE TABLE ledger (day TEXT, tenant TEXT, model TEXT, version TEXT, requests INTEGER, "
    "input_tokens INTEGER, cached_tokens INTEGER, output_tokens INTEGER, cost INTEGER, baseline INTEGER, "
    "PRIMARY KEY (day, tenant, model, version)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_READ = "SELECT account FROM accounts WHERE tenant = ?"
_WRITE = "INSERT INTO accounts VALUES (?, ?) ON CONFLICT DO UPDATE SET account = excluded.account"
_ADD = "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{column} = {column} + excluded.{column}" for column in _SUMS
)


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path

    async def open(self) -> None:
        try:
            self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None)
            if await self._when_unlocked(self._is_empty):
                self._db.execute("PRAGMA page_size = 1024")  # each commit writes whole pages, for a few bytes
                await self._when_unlocked(partial(self._db.execute, "PRAGMA journal_mode = WAL"))
                await self._when_unlocked(partial(self._atomically, self._create))
            self._db.execute("PRAGMA wal_autocheckpoint = 4000")
            self._db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise SetupError(f"cannot open the state in {self._path}: {error}. Set server.state.") from None

    async def update(self, revisions: Mapping[str, Revise]) -> None:
        try:
            await self._when_unlocked(partial(self._atomically, partial(self._revise, revisions)))
        except sqlite3.Error as error:
            raise StoreDown(str(error)) from None

    async def ledger(self) -> Rows:
        try:
            rows = self._db.execute(f"SELECT {_LINE}, {', '.join(_SUMS)} FROM ledger").fetchall()
        except sqlite3.Error as error:
            raise StoreDown(str(error)) from None
        return [(Line(*row[:4]), Sums(*row[4:])) for row in rows]

    async def close(self) -> None:
        self._db.close()

    def _is_empty(self) -> bool:
        """Anything else must be Outrider's, in a format that this version knows."""
        facts = (
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        owner, found, tables = self._db.execute(facts).fetchone()
        check_format(found, self._path)
        if tables and owner != _APPLICATION_ID:
            raise SetupError(f"{self._path} is another program's database. Set another server.state.")
        return not tables

    def _create(self) -> None:
        if self._is_empty():  # still, now that no other process can be creating it
            for statement in _SCHEMA:
                self._db.execute(statement)

    def _revise(self, revisions: Mapping[str, Revise]) -> None:
        for tenant, revise in revisions.items():
            found = self._db.execute(_READ, (tenant,)).fetchone()
            account, rows = revise(found[0] if found else None)
            self._db.execute(_WRITE, (tenant, account))
            for line, sums in rows:
                self._db.execute(_ADD, astuple(line) + astuple(sums))

    def _atomically(self, work: Callable[[], None]) -> None:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            work()

    async def _when_unlocked(self, work: Callable[[], object]) -> object:
        """SQLite's own wait for another process would block the event loop."""
        deadline = monotonic() + PATIENCE
        while True:
            try:
                return work()
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or monotonic() > deadline:
                    raise
            await asyncio.sleep(0.001)
