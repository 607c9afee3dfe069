"""One request on its way through the gateway, and what is known of it so far."""

from outrider.engines.wire.chat import Usage
from outrider.engines.wire.exchange import Exchange


class Job:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.model = ""  # the one that answered, or was tried last
        self.status = 499  # unless the client stays to the end
        self.error: str | None = None
        self.usage: Usage | None = None
        self.failures: list[tuple[str, str]] = []  # the model and the kind of each attempt that failed
        self.rescued = False
