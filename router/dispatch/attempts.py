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
from outrider.engines.wire.errors import ApiError
from outrider.router.dispatch.attempt import Attempt
from outrider.router.dispatch.delivery import Delivery
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.plan import Plan
from outrider.router.models.model import Model, Replica, WorkerModel

log = structlog.get_logger()

_RESTART_SECONDS = 120.0
_HEADER_SAFE = string.punctuation.replace("%", "") + " "
_UPSTREAMS_FAULT = (Kind.FAULT, Kind.UNREACHABLE, Kind.SILENT)


class Attempts:
    def __init__(self, job: Job, call: Call, delivery: Delivery, plan: Plan[Model], reason: str) -> None:
        self._job = job
        self._call = call
        self._delivery = delivery
        self._plan = plan
        self._reason = reason
        self._count = 0
        self._fresh_seed = random.getrandbits(62)  # so that a local model's answer can be replayed
        self._failed: set[Replica] = set()
        self._trail: list[tuple[Model, Failure]] = []
        self._restarting: WorkerModel | None = None

    async def run(self) -> web.StreamResponse:
        try:
            while self._plan.queue and self._delivery.can_go_on:
                model = self._plan.queue[0]
                if pause := self._plan.pause_before(model):
                    await asyncio.sleep(pause)
                if not (replica := await self._replica(model)):
                    self._skip(model)
                    continue
                try:
                    return await self._attempt(model, replica)
                except Failure as failure:
                    self._note(model, replica, failure)
        except (asyncio.CancelledError, ConnectionError):  # the client left, or the gateway is stopping
            self._job.usage = self._job.usage or (self._delivery.usage_so_far if self._count else None)
            if self._delivery.begun:
                with suppress(ConnectionError):
                    await self._delivery.give_up(ApiError(503, "The gateway stopped.", code="shutting_down"))
            raise
        return await self._give_up()

    async def _replica(self, model: Model) -> Replica | None:
        """Waits for a worker's restart if its answer has begun, or if there is nothing else to try."""
        worth_waiting = model is self._restarting or len(self._plan.queue) == 1
        if worth_waiting and isinstance(model, WorkerModel) and model.has_served and not model.replica.up:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    model.serving.wait(), min(_RESTART_SECONDS, model.config.timeout.total)
                )
        return model.pick(self._call, self._failed)

    async def _attempt(self, model: Model, replica: Replica) -> web.StreamResponse:
        self._count += 1
        self._label(model)
        rescuing, extras = (
            self._delivery.begun,
            {"seed": self._call.chat.get("seed", int, self._fresh_seed)}
            if isinstance(model, WorkerModel)
            else {},
        )
        replica.breaker.begin(monotonic())
        replica.load += 1
        try:
            response = await self._delivery.attempt(Attempt(model, replica, self._call, extras))
        finally:
            replica.load -= 1
        replica.breaker.succeed()
        self._job.status, self._job.rescued = 200, rescuing
        return response

    def _label(self, model: Model) -> None:
        self._job.model, reason = model.name, self._reason
        if self._trail and (first := self._trail[0])[0] is not model:
            reason = f"fallback from {first[0].name}: {first[1].kind.value}; {reason}"
        self._job.exchange.headers |= {
            "x-outrider-model": model.name,
            "x-outrider-reason": quote(reason[:200].strip(), _HEADER_SAFE, errors="replace"),
            "x-outrider-attempts": str(self._count),
        }

    def _skip(self, model: Model) -> None:
        self._plan.queue.remove(model)
        if not (self._trail and self._trail[-1][0] is model):  # its own failure says more
            failure = Failure(Kind.BUSY, f"it is not being called, because {model.last_fault}", 503)
            waits = [replica.breaker.wait(monotonic()) for replica in model.replicas.values()]
            failure.retry_after, failure.code = max(1.0, min(waits, default=0)), "model_unavailable"
            self._trail.append((model, failure))

    def _note(self, model: Model, replica: Replica, failure: Failure) -> None:
        self._trail.append((model, failure))
        self._failed.add(replica)
        self._job.failures.append((model.name, failure.kind.value))
        if failure.kind is not Kind.REFUSED:
            # An upstream's own message may quote the prompt, so the log gets only its status.
            cause = f"status {failure.status}" if failure.from_upstream else failure.message
            where = {"id": self._job.exchange.id, "model": model.name, "replica": replica.endpoint.name}
            log.warning("an attempt failed", **where, kind=failure.kind.value, cause=cause)
        if isinstance(model, WorkerModel):
            self._note_of_worker(model, failure)
        else:
            self._note_of_remote(model, replica, failure)
        if self._delivery.begun:
            self._plan.prefer(lambda each: each is self._restarting or self._delivery.continues_on(each))

    def _note_of_remote(self, model: Model, replica: Replica, failure: Failure) -> None:
        if failure.kind in _UPSTREAMS_FAULT:
            replica.breaker.fail(monotonic())
            model.last_fault = f"of its recent failures (the last: {failure.kind.value}, {failure.status})"
        else:
            replica.breaker.succeed()  # it answered
        self._plan.failed(model, failure, elsewhere=not self._failed.issuperset(model.usable()))

    def _note_of_worker(self, model: WorkerModel, failure: Failure) -> None:
        """A worker reports its errors, so a broken connection means that it died, and a new one will come."""
        died = failure.kind in (Kind.FAULT, Kind.UNREACHABLE) and not failure.from_upstream
        if died:
            model.found_down()
            failure.kind = Kind.UNREACHABLE
            self._restarting = model if self._delivery.begun else None
        elif failure.kind is Kind.BUSY:
            failure.kind = Kind.UNUSABLE  # to wait here would only be a second queue
        self._plan.failed(model, failure, elsewhere=died)

    async def _give_up(self) -> web.StreamResponse:
        error = _final_error(self._trail, begun=self._delivery.begun)
        self._job.status, self._job.error = error.status, error.code
        self._job.usage = self._delivery.usage_so_far if self._delivery.begun else None
        if error.retry_after is None and (error.status >= 500 or error.status == 429):
            self._job.exchange.headers["x-should-retry"] = "false"  # the SDKs would multiply our attempts
        return await self._delivery.give_up(error)


def _final_error(trail: list[tuple[Model, Failure]], *, begun: bool) -> ApiError:
    """The last failure decides, unless it only shows that a fallback is set up wrongly."""
    telling = [failure for _, failure in trail if failure.kind is not Kind.UNUSABLE]
    last = telling[-1] if telling else trail[0][1]
    passes = last.kind is Kind.REFUSED or (not begun and last.from_upstream and _is_the_clients_to_see(last))
    if passes:
        code = "context_length_exceeded" if last.kind is Kind.OVERFLOW else last.code
        return ApiError(
            last.status, last.message, code=code, retry_after=last.retry_after, original=last.original
        )
    causes = dict.fromkeys(f"{model.name}: {_describe(failure)}" for model, failure in trail)
    message = f"{'The answer was cut short' if begun else 'No model could answer'}. {'; '.join(causes)}"
    status = {503: 503, 529: 503, 504: 504}.get(last.status, 502)
    code = "upstream_timeout" if status == 504 else "upstream_failed" if last.from_upstream else last.code
    return ApiError(status, message, code=code or "upstream_failed", retry_after=last.retry_after)


def _is_the_clients_to_see(failure: Failure) -> bool:
    return failure.kind is Kind.OVERFLOW or failure.status in (404, 429) or failure.code == "queue_full"


def _describe(failure: Failure) -> str:
    if failure.status in (401, 403) and failure.from_upstream:  # the message may show a part of the key
        return f"it refused the gateway's credentials, with status {failure.status}"
    return f"status {failure.status}, {failure.message[:300]}" if failure.from_upstream else failure.message
