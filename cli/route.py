"""`outrider route`."""

import asyncio
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from typer import Argument, Exit, Option

from outrider.engines.wire.errors import ApiError, SetupError, suggest
from outrider.engines.wire.logs import configure_logs
from outrider.policies import ModelStatus, Request, TenantStatus
from outrider.router.config.defaults import local_config
from outrider.router.config.file import read_config, read_text
from outrider.router.routing import POLICY_FAILED, Routing
from outrider.router.tenants.tenant import Tenant


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None


class _Row(msgspec.Struct):
    prompt: str | None = None
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)] | None = None
    tools: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.prompt is None and self.messages is None:
            raise ValueError("a row needs `prompt` or `messages`")
        msgspec.convert(self.messages, list[_Message] | None)


def route(
    prompt: Annotated[str | None, Argument(help="What a user asks.")] = None,
    file: Annotated[Path | None, Option("--config", "-c", help="The TOML configuration file.")] = None,
    jsonl: Annotated[
        Path | None, Option(help="Rows with `prompt` or `messages`; prints JSON for each.")
    ] = None,
    name: Annotated[str | None, Option("--route", help="Which route.", show_default="the first")] = None,
    tenant: Annotated[
        str | None, Option(help="Decide as for this tenant, with its whole budget left.")
    ] = None,
) -> None:
    """Show where a request would go, without calling a model."""
    if (prompt is None) == (jsonl is None):
        raise SetupError("give either a PROMPT or --jsonl FILE")
    config = read_config(file) if file else local_config()
    if not config.routes:
        raise SetupError(f"{file} has no routes. Add a [routes.NAME] table.")
    if (chosen := name or next(iter(config.routes))) not in config.routes:
        raise SetupError(f"there is no route {chosen!r}. {suggest(chosen, config.routes)}")
    if tenant is not None and tenant not in config.tenants:
        raise SetupError(f"there is no tenant {tenant!r}. {suggest(tenant, config.tenants)}")
    caller = (
        Tenant(tenant, config.tenants[tenant], config.models) if tenant else Tenant.anonymous(config.models)
    )
    rows = _read_rows(jsonl) if jsonl else [_Row(prompt)]
    configure_logs(config.server.log_level)
    models = {name: table.status(table.context) for name, table in config.models.items()}
    with redirect_stdout(sys.stderr), asyncio.Runner() as runner:  # a policy's prints are no decisions
        routing = Routing(config)
        decisions = [runner.run(_decide(routing, chosen, row, models, caller)) for row in rows]
    for decision in decisions:
        print(json.dumps(decision) if jsonl else "\n".join(f"{k + ':':12}{v}" for k, v in decision.items()))
    if any(decision["reason"] == POLICY_FAILED for decision in decisions):
        raise Exit(1)


async def _decide(
    routing: Routing, name: str, row: _Row, models: dict[str, ModelStatus], tenant: Tenant
) -> dict[str, Any]:
    messages = row.messages or [{"role": "user", "content": row.prompt}]
    request = Request(messages, tools=row.tools or (), models=models, tenant=TenantStatus(tenant.name))
    try:
        decision, _ = await routing.decide(name, request, {"tools"} if row.tools else set(), tenant)
        model, reason = decision.model, decision.reason
    except ApiError as refusal:
        model, reason = None, f"rejected: {refusal.message}"
    return {"model": model, "difficulty": round(request.difficulty, 4), "reason": reason}


def _read_rows(path: Path) -> list[_Row]:
    try:
        lines = re.split(r"\r\n?|\n", read_text(path))  # splitlines would also cut inside JSON strings
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line := line.strip().removeprefix("\ufeff"):  # joined files keep their marks
                rows.append(msgspec.json.decode(line, type=_Row))
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{path}, line {number}: {error}") from None
    return rows
