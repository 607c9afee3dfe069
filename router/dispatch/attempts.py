"""The one loop that retries and falls back."""

import asyncio
import random
import string
from contextlib import suppress
from time import monotonic
from urllib.parse import quote

import structlog
from aiohttp import web

from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json, Usage
from outrider.engines.wire.errors import ApiError
from outrider.router.dispatch.attempt import Attempt, fencing, for_worker, isolating
from outrider.router.dispatch.chain import Chain
from outrider.router.dispatch.delivery import Delivery
from outrider.router.dispatch.final_error import Trail, final_error
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.plan import Plan
from outrider.router.models.model import Model, Replica, WorkerModel
from outrider.router.tenants.meter import OverBudget

log = structlog.get_logger()

_RESTART_SECONDS = 120.0
_HEADER_SAFE = string.punctuation.replace("%", "") + " "
_UPSTREAMS_FAULT = (Kind.FAULT, Kind.UNREACHABLE, Kind.SILENT)


class Attempts:
    def __init__(self, job: Job, call: Call, delivery: Delivery, chain: Chain) -> None:
        self._job = job
        self._call = call
        self._delivery = delivery
        self._chain = chain
        self._plan = Plan(chain.first(), chain.roomier)
        self._reason = chain.route.reason
        if self._plan.queue[0].name != chain.route.model:
            self._reason = f"{chain.route.model} cannot take this request; {self._reason}"
        self._seed = random.getrandbits(62)
        self._count = 0
        self._failed: set[Replica] = set()
        self._trail: Trail = []
        self._restarting: WorkerModel | None = None
        self._latest_text: tuple[Model, Usage] | None = None  # of a failed attempt that reached the client
        self._over_budget: OverBudget | None = None

    async def run(self) -> web.StreamResponse:
        try:
            while self._plan.queue and self._delivery.can_go_on:
                if attempt := await self._prepare(self._plan.queue[0]):
                    try:
                        return await self._make(attempt)
                    except Failure as failure:
                        self._note(attempt, failure)
        except (asyncio.CancelledError, ConnectionError):  # the client left, or the gateway is stopping
            if self._delivery.begun:
                with suppress(ConnectionError):
                    await self._delivery.give_up(ApiError(503, "The gateway stopped.", code="shutting_down"))
            raise
        return await self._give_up()

    async def _prepare(self, model: Model) -> Attempt | None:
        """None if the model has been passed over instead."""
        if pause := self._plan.pause_before(model):
            await asyncio.sleep(pause)
        if isinstance(model, WorkerModel) and not model.replica.up:
            await self._await_restart(model)
        try:
            extras = await self._extras(model) if model.usable() else None
        except ApiError as refusal:
            self._refused(model, refusal)
            return None
        if extras is None or not (replica := model.pick(self._call, self._failed)):
            self._skip(model)
            return None
        return Attempt(model, replica, self._call, extras)

    async def _await_restart(self, model: WorkerModel) -> None:
        """It is worth the wait if the answer has begun there, or if there is nothing else to try."""
        if model.has_served and (model is self._restarting or len(self._plan.queue) == 1):
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    model.serving.wait(), min(_RESTART_SECONDS, model.config.timeout.total)
                )

    async def _extras(self, model: Model) -> Json:
        call, tenant, begun = self._call, self._job.tenant, self._delivery.begun
        extras = isolating(call, model, tenant) | fencing(call, tenant)
        if isinstance(model, WorkerModel):
            priority, may_shed = (
                self._chain.route.priority or tenant.config.priority,
                len(self._plan.queue) > 1,
            )
            extras |= for_worker(
                call, model, tenant, seed=self._seed, priority=priority, may_shed=may_shed and not begun
            )
        return extras | await self._job.meter.reserve(call, model, begun=begun)

    async def _make(self, attempt: Attempt) -> web.StreamResponse:
        replica, rescuing = attempt.replica, self._delivery.begun
        self._count += 1
        self._label(attempt.model)
        replica.breaker.begin(monotonic())
        replica.load += 1
        try:
            response = await self._delivery.attempt(attempt)
        except (asyncio.CancelledError, ConnectionError):
            if not self._delivery.begun:  # its prompt was read all the same
                self._job.abandon(attempt.model, self._delivery.usage_so_far)
            raise
        finally:
            replica.load -= 1
        replica.breaker.succeed()
        self._write_off_replaced()
        self._job.status, self._job.rescued = 200, rescuing
        return response

    def _label(self, model: Model) -> None:
        self._job.model, reason = model.name, self._reason
        if self._trail and (first := self._trail[0])[0] != model.name:
            reason = f"fallback from {first[0]}: {first[1].kind.value}; {reason}"
        self._job.exchange.headers |= {
            "x-outrider-model": model.name,
            "x-outrider-reason": quote(reason[:200].strip(), _HEADER_SAFE, errors="replace"),
            "x-outrider-attempts": str(self._count),
        }

    def _refused(self, model: Model, refusal: ApiError) -> None:
        """The tenant's quota does not let this attempt be made."""
        if not (self._count or isinstance(refusal, OverBudget)):
            raise refusal
        self._plan.queue.remove(model)
        if self._count:
            self._trail.append((model.name, Failure(Kind.UNUSABLE, refusal.message)))
        if isinstance(refusal, OverBudget) and not self._over_budget:
            self._over_budget, self._reason = refusal, f"over budget for {model.name}; {self._reason}"
            passed = {model.name, *(name for name, _ in self._trail)}
            others = [*(self._plan.queue if self._count else ()), *self._chain.cheaper()]
            self._plan.queue = [other for other in dict.fromkeys(others) if other.name not in passed]

    def _skip(self, model: Model) -> None:
        self._plan.queue.remove(model)
        if not (self._trail and self._trail[-1][0] == model.name):  # its own failure says more
            failure = Failure(Kind.BUSY, f"it is not being called, because {model.last_fault}", 503)
            waits = [replica.breaker.wait(monotonic()) for replica in model.replicas.values()]
            failure.retry_after, failure.code = max(1.0, min(waits, default=0)), "model_unavailable"
            self._trail.append((model.name, failure))

    def _note(self, attempt: Attempt, failure: Failure) -> None:
        model, replica = attempt.model, attempt.replica
        self._trail.append((model.name, failure))
        self._failed.add(replica)
        self._job.failures.append((model.name, failure.kind.value))
        if failure.kind is not Kind.REFUSED:
            # An upstream's own message may quote the prompt, so the log gets only its status.
            cause = f"status {failure.status}" if failure.from_upstream else failure.message
            where = {"id": self._job.exchange.id, "model": model.name, "replica": replica.endpoint.name}
            log.warning("an attempt failed", **where, kind=failure.kind.value, cause=cause)
            self._write_off(attempt, failure)
        if isinstance(model, WorkerModel):
            self._note_of_worker(model, failure)
        else:
            self._note_of_remote(model, replica, failure)
        if self._delivery.begun:
            self._plan.prefer(lambda each: each is self._restarting or self._delivery.continues_on(each))

    def _write_off(self, attempt: Attempt, failure: Failure) -> None:
        """The operator pays for a failed attempt, unless the tenant is left with its text."""
        usage = self._delivery.usage_so_far
        if attempt.reached_client:
            self._write_off_replaced()
            self._latest_text = attempt.model, usage
        elif attempt.accepted or failure.kind is Kind.SILENT:
            self._job.meter.waste(attempt.model, Usage(usage.input))
        else:
            self._job.meter.waste(attempt.model, Usage())

    def _write_off_replaced(self) -> None:
        if self._latest_text:
            self._job.meter.waste(*self._latest_text)

    def _note_of_remote(self, model: Model, replica: Replica, failure: Failure) -> None:
        if failure.kind in _UPSTREAMS_FAULT:
            replica.breaker.fail(monotonic())
            model.last_fault = f"of its recent failures (the last: {failure.kind.value}, {failure.status})"
        else:
            replica.breaker.succeed()  # it answered
        self._plan.failed(model, failure, elsewhere=not self._failed.issuperset(model.usable()))

    def _note_of_worker(self, model: WorkerModel, failure: Failure) -> None:
        """A worker reports its errors, so a broken connection means that it died, and a new one will come."""
        if failure.kind in (Kind.FAULT, Kind.UNREACHABLE) and not failure.from_upstream:
            model.found_down()
            self._restarting = model if self._delivery.begun else None
            self._plan.failed(model, Failure(Kind.UNREACHABLE, failure.message), elsewhere=True)
        elif failure.kind is Kind.BUSY:  # to wait here would only be a second queue
            self._plan.queue.remove(model)
        else:
            self._plan.failed(model, failure, elsewhere=False)

    async def _give_up(self) -> web.StreamResponse:
        if self._over_budget and not self._count:
            raise self._over_budget
        error = final_error(self._trail, begun=self._delivery.begun)
        self._job.status, self._job.error = error.status, error.code
        if error.status >= 500 and error.retry_after is None:
            self._job.exchange.headers["x-should-retry"] = "false"  # the SDKs would multiply our attempts
        return await self._delivery.give_up(error)
