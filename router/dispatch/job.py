"""One request on its way through the gateway, and what is known of it so far."""

from outrider.engines.wire.chat import Usage
from outrider.engines.wire.exchange import Exchange
from outrider.router.models.model import Model
from outrider.router.tenants.meter import Meter


class Job:
    def __init__(self, exchange: Exchange, meter: Meter) -> None:
        self.exchange = exchange
        self.meter = meter
        self.tenant = meter.tenant
        self.model = ""  # the one that answered, or was tried last
        self.status = 499  # unless the client stays to the end
        self.error: str | None = None
        self.usage: Usage | None = None
        self.failures: list[tuple[str, str]] = []  # the model and the kind of each attempt that failed
        self.rescued = False

    async def settle(self, model: Model, usage: Usage, *, routable: bool = True) -> None:
        """Comes before a whole answer's last byte. `routable` says that another model could have given it."""
        self.usage = usage
        await self.meter.settle(model, usage, routable=routable)

    def abandon(self, model: Model, usage: Usage) -> None:
        """Charges for an answer that did not end well."""
        self.usage = self.usage or usage
        self.meter.close(model, usage)
