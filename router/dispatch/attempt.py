"""One try at a call, on one replica of one model."""

import msgspec

from outrider.engines.remote.dialects.interface import Prefill
from outrider.engines.remote.reply import ModelReply
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Json
from outrider.router.models.model import Model, Replica


class Attempt(msgspec.Struct, frozen=True):
    model: Model
    replica: Replica
    call: Call
    extras: Json  # the fields that the gateway sets

    async def open(self, prefill: Prefill | None = None) -> ModelReply:
        return await self.model.provider.open(self.replica.endpoint, self.call, self.extras, prefill)
