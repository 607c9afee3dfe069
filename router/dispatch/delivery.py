"""How an attempt's reply reaches the client: whole here, and streamed in `stream`."""

from typing import Protocol

import msgspec
from aiohttp import web

from outrider.engines.remote.reply import MALFORMED, ModelReply, malformed
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.apis.messages import COUNT_TOKENS
from outrider.engines.wire.chat import Json, Usage
from outrider.engines.wire.errors import ApiError
from outrider.policies import Request
from outrider.router.dispatch.attempt import Attempt
from outrider.router.dispatch.job import Job
from outrider.router.dispatch.watchdog import Watchdog
from outrider.router.models.model import Model

_LABELS = ("id", "type", "role", "status", "finish_reason", "logprobs", "signature")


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

    async def attempt(self, attempt: Attempt) -> web.StreamResponse:
        """Raises a Failure, after which another attempt may be made."""

    async def give_up(self, error: ApiError) -> web.StreamResponse: ...


class WholeDelivery:
    begun = False
    can_go_on = True

    def __init__(self, job: Job, call: Call, request: Request) -> None:
        self._job = job
        self._call = call
        self._request = request

    @property
    def usage_so_far(self) -> Usage:
        return Usage(self._request.tokens, estimated=True)

    def continues_on(self, model: Model) -> bool:
        return False

    async def attempt(self, attempt: Attempt) -> web.StreamResponse:
        async with Watchdog(attempt.model.config.timeout, streamed=False):
            with await attempt.open() as reply:
                data, told = await reply.whole()
        if self._call.api is not COUNT_TOKENS:
            usage = Usage.of(told) if told else self._estimate(reply, data)
            data = data if reply.native else self._translate(reply, data, told or usage.as_chat())
            await self._job.settle(attempt.model, usage, routable=bool(self._call.api.writer))
        return self._job.exchange.reply(data)

    async def give_up(self, error: ApiError) -> web.StreamResponse:
        return self._job.exchange.refuse(error)

    def _estimate(self, reply: ModelReply, data: bytes) -> Usage:
        written = (
            _text_bytes(msgspec.json.decode(data)[reply.dialect.answer_key]) if self._call.api.writer else 0
        )
        return Usage(self._request.tokens, output=-(-written // 4), estimated=True)

    def _translate(self, reply: ModelReply, data: bytes, usage: Json) -> bytes:
        assert self._call.api.from_chat  # or the model would have had to speak the API itself
        try:
            completion = reply.dialect.to_chat(msgspec.json.decode(data)) | {"usage": usage}
            return msgspec.json.encode(self._call.api.from_chat(completion, self._call.body))
        except MALFORMED as error:
            raise malformed(error) from None


def _text_bytes(value: object) -> int:
    """Of the text in an answer, whatever its API."""
    if isinstance(value, dict):
        return sum(_text_bytes(item) for key, item in value.items() if key not in _LABELS)
    if isinstance(value, list):
        return sum(map(_text_bytes, value))
    return len(value.encode()) if isinstance(value, str) else 0
