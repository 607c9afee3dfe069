"""One request's dealings with its tenant's account: reserve before each attempt, and settle once."""

import asyncio

import msgspec

from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json, Usage
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.exchange import Exchange
from outrider.router.models.model import Model
from outrider.router.state.interface import Line, Sums
from outrider.router.tenants.account import Need, Refusal, day_of
from outrider.router.tenants.book import Answer, Ask, Lease
from outrider.router.tenants.bookkeeper import Bookkeeper
from outrider.router.tenants.money import Rates
from outrider.router.tenants.tenant import OPERATOR, Tenant
from outrider.router.tenants.worst_case import stated_limit, worst_case

_LIMITS = {"rpm": "requests a minute", "tpm": "tokens a minute", "concurrency": "requests at once"}


class OverBudget(ApiError):
    """A cheaper model might still be afforded."""


class Terms(msgspec.Struct, frozen=True):
    """What all requests under one configuration share."""

    keeper: Bookkeeper
    version: str
    dearest: Rates
    admit_when_down: bool


class Meter:
    def __init__(self, terms: Terms, tenant: Tenant, exchange: Exchange) -> None:
        self.tenant = tenant
        self._terms = terms
        self._keeper = terms.keeper
        self._exchange = exchange
        self._lease = Lease(tokens=0)
        self._has_asked = False  # and was not refused, so the store may hold something for it

    async def budget_left(self) -> float:
        """As a share, and no more than a second old."""
        quota, book = self.tenant.quota, self._keeper.books[self.tenant.name]
        if not quota.budget:
            return 1.0 if quota.budget is None else 0.0
        if book.seen < self._keeper.clock() - 1:
            await self._keeper.flush(self.tenant.name)
        return max(0.0, book.account.left(quota, self._keeper.clock()) / quota.budget)

    def expect(self, call: Call, prompt: int) -> None:
        output = min((stated_limit(call) or 0) * call.choices, self.tenant.quota.tpm or 0)
        self._lease.prompt, self._lease.tokens = prompt, prompt + output

    async def reserve(self, call: Call, model: Model, *, begun: bool) -> Json:
        """The fields that hold the attempt to its reservation. `begun` keeps the last one too."""
        need = Need() if self.tenant.quota.budget is None else worst_case(call, model)
        tokens = await self.admit(need, keeps=self._lease.amount if begun else 0)
        if not need.per_token:
            return {}
        cap = {"max_tokens": tokens, "max_completion_tokens": None} if need.flexible else {}
        return cap | {"n_predict": None}  # llama.cpp would put that before the limit

    async def admit(self, need: Need, keeps: int = 0) -> int:
        if not self._keeper.is_down and not self.tenant.has_limits:
            return need.tokens
        self._has_asked = True
        if not self._keeper.is_down:
            ask = Ask(self._lease, self.tenant.quota, need, keeps, asyncio.get_running_loop().create_future())
            self._keeper.mark(self.tenant.name).asks.append(ask)
            if answer := await ask.answer:
                return self._heed(answer)
        if not self._terms.admit_when_down:
            message = "The gateway cannot reach its state store, so it cannot count this request."
            raise ApiError(503, message, code="state_unavailable", retry_after=1)
        self._keeper.books[self.tenant.name].grant(
            self._lease, max(keeps, need.amount(need.tokens)), self._keeper.clock()
        )
        return need.tokens

    def waste(self, model: Model, usage: Usage) -> None:
        """An attempt that failed is the operator's to pay."""
        self._enter(OPERATOR, model, usage, model.rates.cost(usage), baseline=0)

    async def settle(self, model: Model, usage: Usage, *, routable: bool) -> None:
        """Returns once the ledger has it, so that no whole answer is missing there after a crash."""
        self.close(model, usage, routable=routable)
        await self._keeper.flush(self.tenant.name)

    def close(self, model: Model | None = None, usage: Usage | None = None, *, routable: bool = True) -> None:
        """Only the first call counts."""
        if self._lease.closed:
            return
        if model and usage:
            cost = model.rates.cost(usage)
            if usage.estimated and self.tenant.quota.budget is not None:
                cost = min(cost, self._lease.amount)
            self._enter(
                self.tenant.name, model, usage, cost, self._terms.dearest.cost(usage) if routable else cost
            )
        if self._has_asked:
            self._keeper.mark(self.tenant.name).release(
                self._lease, usage.input + usage.output if usage else 0
            )
        self._lease.closed = True

    def _enter(self, tenant: str, model: Model, usage: Usage, cost: int, baseline: int) -> None:
        line = Line(day_of(self._keeper.clock()), tenant, model.name, self._terms.version)
        self._keeper.mark(tenant).enter(
            line, Sums(1, usage.input, usage.cached, usage.output, cost, baseline)
        )

    def _heed(self, answer: Answer) -> int:
        quota, headers = self.tenant.quota, self._exchange.headers
        for kind, limit, used in (
            ("requests", quota.rpm, answer.requests),
            ("tokens", quota.tpm, answer.tokens),
        ):
            if limit is not None:
                headers[f"x-ratelimit-limit-{kind}"] = str(limit)
                headers[f"x-ratelimit-remaining-{kind}"] = str(max(0, limit - used))
                headers[f"x-ratelimit-reset-{kind}"] = (
                    f"{answer.reset:.3g}s" if answer.reset >= 1 else f"{answer.reset * 1000:.0f}ms"
                )
        if isinstance(answer.result, Refusal):
            self._has_asked = self._lease.arrived is not None
            raise self._refusal(answer.result)
        return answer.result

    def _refusal(self, refusal: Refusal) -> ApiError:
        name, quota = self.tenant.name, self.tenant.quota
        if refusal.limit == "spent":
            message = f"{name}'s budget for this {quota.per} cannot cover this request's worst case."
            return OverBudget(429, message, code="insufficient_quota")
        if refusal.limit == "held":
            message = f"The rest of {name}'s budget is reserved by requests that are running."
            return OverBudget(429, message, code="insufficient_quota", retry_after=refusal.wait)
        message = f"{name} has a limit of {getattr(quota, refusal.limit)} {_LIMITS[refusal.limit]}."
        if refusal.wait is None:
            message += f" This request alone has about {self._lease.prompt} tokens."
        return ApiError(
            429, message, code="rate_limit_exceeded", retry_after=refusal.wait and max(1, refusal.wait)
        )
