"""One try at a call, on one replica of one model."""

from typing import Any

import msgspec

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.reply import ModelReply
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json
from outrider.router.models.model import Model, Replica, WorkerModel
from outrider.router.tenants.tenant import ANONYMOUS, Tenant

_REROUTING = {"models", "provider", "route", "fallbacks"}  # as OpenRouter and LiteLLM take them


class Attempt(msgspec.Struct):
    model: Model
    replica: Replica
    call: Call
    extras: Json  # the fields that the gateway sets, or with None removes
    accepted: bool = False  # the upstream took it on, and so may charge for it
    reached_client: bool = False

    async def open(self, prefill: Prefill | None = None) -> ModelReply:
        reply = await self.model.provider.open(self.replica.endpoint, self.call, self.extras, prefill)
        self.accepted = True
        return reply


def fencing(call: Call, tenant: Tenant) -> Json:
    """Removes what would let an upstream choose another model, or a dearer service."""
    config, fields = tenant.config, call.body.fields
    if config.budget is None and config.models is None and config.regions is None:
        return {}
    unwanted = fields.keys() & _REROUTING
    if config.budget and call.body.get("service_tier", Any) == "priority":
        unwanted.add("service_tier")
    return dict.fromkeys(unwanted)


def isolating(call: Call, model: Model, tenant: Tenant) -> Json:
    """The field that keeps tenants apart in a model's prefix cache."""
    if tenant.name == ANONYMOUS:
        return {}
    if isinstance(model, WorkerModel) or "cache_salt" in model.provider.features:
        return {"cache_salt": tenant.salt(call.body.get("cache_salt", str, ""))} if call.api.writer else {}
    return {"cache_salt": None}


def for_worker(call: Call, model: Model, tenant: Tenant, *, seed: int, priority: str, may_shed: bool) -> Json:
    """With a seed, an answer can be replayed. The rest is for the worker's scheduler."""
    timeout = model.config.timeout
    return {
        "seed": call.chat.get("seed", int, seed),
        "tenant": tenant.name,
        "priority": int(priority == "batch"),
        "shed_after": (timeout.first_token if call.stream else timeout.total) if may_shed else None,
    }
