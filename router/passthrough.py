"""Relays the /v1 calls that the gateway does not route, such as audio, images and moderation."""

from aiohttp import web

from outrider.engines.remote.failure import Failure
from outrider.engines.remote.reply import Reply
from outrider.engines.wire.chat import Usage
from outrider.engines.wire.errors import ApiError
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.watchdog import Watchdog
from outrider.router.models.model import Model
from outrider.router.tenants.account import Need

# Only these cross, so that neither a client's key and cookies nor the provider's can.
_REQUEST_HEADERS = ("content-type", "accept", "range", "idempotency-key", "openai-beta", "anthropic-beta")
_REPLY_HEADERS = (
    "content-type",
    "content-disposition",
    "content-range",
    "retry-after",
    "location",
    "x-should-retry",
)


async def pass_through(job: Job, model: Model, data: bytes) -> web.StreamResponse:
    """It is tried once, since nothing says that such a call is safe to repeat."""
    exchange, request = job.exchange, job.exchange.request
    if not request.raw_path.startswith("/v1/") or {"..", "."} & set(
        request.path.replace("\\", "/").split("/")
    ):
        raise ApiError(400, "The path must stay below /v1/.", code="unknown_url")
    if "upgrade" in request.headers.get("connection", "").lower():
        raise ApiError(400, "The gateway does not relay WebSockets.", code="unknown_url")
    job.model = exchange.headers["x-outrider-model"] = model.name
    if not (usable := model.usable()):
        raise ApiError(503, f"{model.name} is not being called, because {model.last_fault}.", retry_after=2)
    await job.meter.admit(Need())
    headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
    try:
        async with Watchdog(model.config.timeout, streamed=False):
            endpoint = min(usable, key=lambda replica: replica.load).endpoint
            upstream = await endpoint.send(request.method, request.raw_path[4:], data, headers)
            with model.provider.wrap(upstream) as reply:
                kept = {name: upstream.headers[name] for name in _REPLY_HEADERS if name in upstream.headers}
                if upstream.status >= 300:
                    return await _relay_error(job, reply, kept)
                response = await exchange.stream(upstream.status, kept)
                while piece := await upstream.read():
                    await response.write(piece)
                job.status = upstream.status
                await job.settle(model, Usage(), routable=False)
                return response
    except Failure as failure:
        raise ApiError(failure.status, f"{model.name}: {failure.message}", code="upstream_failed") from None


async def _relay_error(job: Job, reply: Reply, headers: dict[str, str]) -> web.StreamResponse:
    if (status := reply.response.status) == 401:  # the message may show a part of the key
        raise ApiError(502, f"{job.model} refused the gateway's credentials.", code="upstream_failed")
    body = reply.redact(await reply.data())
    job.status = status
    job.exchange.headers |= headers
    return job.exchange.reply(body, status)
