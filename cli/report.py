"""`outrider report`."""

import asyncio
import csv
import json
import sys
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from outrider.engines.wire.errors import SetupError
from outrider.router.config.file import read_config
from outrider.router.state.interface import Rows, StoreDown, Sums, store_at
from outrider.router.tenants.money import UNIT

_DAY = ["%Y-%m-%d"]


def report(
    file: Annotated[Path, Option("--config", "-c", help="The TOML configuration file.")],
    as_json: Annotated[bool, Option("--json", help="A list of rows.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="For a spreadsheet.")] = False,
    daily: Annotated[bool, Option("--daily", help="A row for each day and configuration version.")] = False,
    since: Annotated[datetime | None, Option(formats=_DAY, help="The first day, in UTC.")] = None,
    until: Annotated[datetime | None, Option(formats=_DAY, help="The last day.")] = None,
) -> None:
    """Show usage and cost by tenant and model."""
    if as_json and as_csv:
        raise SetupError("give one of --json and --csv")
    first, last = str((since or datetime.min).date()), str((until or datetime.max).date())
    if first > last:
        raise SetupError("--since is later than --until")
    groups: defaultdict[tuple[str, ...], Sums] = defaultdict(Sums)
    for line, sums in asyncio.run(_read(read_config(file).server.state)):
        if first <= line.day <= last:
            groups[line.tenant, line.model, *((line.day, line.version) if daily else ())] += sums
    labels = ["tenant", "model", *(("day", "version") if daily else ())]
    rows = [dict(zip(labels, key, strict=True)) | _figures(sums) for key, sums in sorted(groups.items())]
    total = dict.fromkeys(labels, "") | {"tenant": "all"} | _figures(sum(groups.values(), Sums()))
    if as_json:
        print(json.dumps(rows, indent=2, default=float))
    elif as_csv:
        csv.writer(sys.stdout).writerows([total.keys(), *(map(_cell, row.values()) for row in rows)])
    else:
        _print_table([*rows, total], len(labels))


async def _read(state: str) -> Rows:
    if "://" not in state and not await asyncio.to_thread(Path(state).exists):
        print(f"outrider: nothing has been recorded yet: there is no {state}", file=sys.stderr)
        return []
    store = store_at(state)
    try:
        await store.open()
        rows = await store.ledger()
    except StoreDown as error:
        raise SetupError(f"cannot read the ledger: {error}") from None
    await store.close()
    return rows


def _figures(sums: Sums) -> dict[str, Any]:
    def money(amount: int, per: int = 1) -> Decimal:
        return Decimal(round(Decimal(amount) / per) if per else 0) / UNIT

    counts = ("requests", "input_tokens", "cached_tokens", "output_tokens")
    return {name: getattr(sums, name) for name in counts} | {
        "cost": money(sums.cost),
        "cost_per_request": money(sums.cost, sums.requests),
        "cost_per_million_tokens": money(sums.cost * 10**6, sums.input_tokens + sums.output_tokens),
        "saving": money(sums.baseline - sums.cost),
    }


def _cell(value: object) -> str:
    """A spreadsheet would run a name that begins like a formula, and turn one like 1e5 into a number."""
    if isinstance(value, str):
        return value if value[0].isalpha() or value[0] == "(" or _is_day(value) else f"'{value}"
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _is_day(text: str) -> bool:
    return len(text) == 10 and text[4] == text[7] == "-" and text.replace("-", "").isdigit()


def _print_table(rows: list[dict[str, Any]], labels: int) -> None:
    shown = {str: "", int: ",", Decimal: ",.6f"}
    titles = [name.replace("_tokens", "").replace("cost_per_", "per_").replace("_", " ") for name in rows[0]]
    lines = [titles, *([format(value, shown[type(value)]) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(widths[n]) if n < labels else cell.rjust(widths[n]) for n, cell in enumerate(line)
        ]
        print("  ".join(cells))
