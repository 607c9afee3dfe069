"""One attempt at a call, and the reply that the client gets: whole here, and streamed in `stream`."""

import random
from typing import Protocol

import msgspec
from aiohttp import web

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.http.endpoint import Endpoint
from outrider.engines.remote.reply import MALFORMED, ModelReply, malformed
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json, Usage
from outrider.engines.wire.errors import ApiError
from outrider.policies import Request
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.watchdog import Watchdog
from outrider.router.models.model import Model, WorkerModel


class Delivery(Protocol):
    @property
    def begun(self) -> bool:
        """The client has a part of the answer."""

    @property
    def can_go_on(self) -> bool: ...

    @property
    def usage_so_far(self) -> Usage:
        """An estimate, for an answer that did not end well."""

    def continues_on(self, model: Model) -> bool:
        """The model could go on from what the client has, without repeating it."""

    async def attempt(self, model: Model, endpoint: Endpoint) -> web.StreamResponse:
        """Raises a Failure, after which another attempt may be made."""

    async def give_up(self, error: ApiError) -> web.StreamResponse: ...


class Asker:
    """Sends a call, in the same way at each attempt."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._seed = random.getrandbits(62)

    async def open(self, model: Model, endpoint: Endpoint, prefill: Prefill | None = None) -> ModelReply:
        extras: Json = (
            {"seed": self._seed} if isinstance(model, WorkerModel) else {}
        )  # so that it can be replayed
        return await model.provider.open(endpoint, self._call, extras, prefill)


class WholeDelivery:
    begun = False
    can_go_on = True

    def __init__(self, job: Job, call: Call, request: Request) -> None:
        self._job = job
        self._call = call
        self._request = request
        self._asker = Asker(call)

    @property
    def usage_so_far(self) -> Usage:
        return Usage(self._request.tokens)

    def continues_on(self, model: Model) -> bool:
        return False

    async def attempt(self, model: Model, endpoint: Endpoint) -> web.StreamResponse:
        call, job = self._call, self._job
        if call.api.path == "messages/count_tokens" and not model.provider.speaks(call):
            return job.exchange.json({"input_tokens": self._request.tokens})
        async with Watchdog(model.config.timeout, streamed=False):
            with await self._asker.open(model, endpoint) as reply:
                data, usage = await reply.whole()
        if call.api.path != "messages/count_tokens":
            usage = (
                usage or Usage(self._request.tokens, output=len(data) // 8 * bool(call.api.writer)).as_chat()
            )
            data = data if reply.native else self._translate(reply, data, usage)
            job.usage = Usage.of(usage)
        return job.exchange.reply(data)

    async def give_up(self, error: ApiError) -> web.StreamResponse:
        return self._job.exchange.refuse(error)

    def _translate(self, reply: ModelReply, data: bytes, usage: Json) -> bytes:
        assert self._call.api.from_chat  # or the model would have had to speak the API itself
        try:
            completion = reply.dialect.to_chat(msgspec.json.decode(data)) | {"usage": usage}
            return msgspec.json.encode(self._call.api.from_chat(completion, self._call.body))
        except MALFORMED as error:
            raise malformed(error) from None
