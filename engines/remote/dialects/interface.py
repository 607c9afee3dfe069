"""What the gateway needs of an upstream's API."""

from collections.abc import Callable

import msgspec

from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.chat import Chunk, Json

# Takes a stream's events in order, and gives the chunk of each, or None at the event that closes it.
Reader = Callable[[Json], Chunk | None]


class Prefill(msgspec.Struct, frozen=True):
    """The start of an answer, for the model to continue."""

    text: str
    tokens: int


class Dialect(msgspec.Struct, frozen=True):
    path: str  # below the base URL. If it equals the path of the client's API, bytes pass untranslated.
    answer_key: str  # a whole reply without this holds no answer
    request: Callable[[Call, Prefill | None], Json]  # the body's fields, but for the model
    usage: Callable[[Json], Json] = lambda usage: usage  # to the chat form
    to_chat: Callable[[Json], Json] = lambda reply: reply  # a whole reply
    reader: Callable[[Prefill | None], Reader] = lambda prefill: Chunk
    cannot: Callable[[Call], list[str]] = (
        lambda call: []
    )  # the parts of a chat request that it has no form for
    continues: bool = False  # it has a form for a prefill
    limit_key: str = "max_tokens"
    anthropic: bool = False  # its errors have Anthropic's shape
