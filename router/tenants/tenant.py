"""One tenant, and what it may use."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from msgspec.structs import replace

from outrider.router.config.schema import ModelConfig, TenantConfig
from outrider.router.tenants.account import Quota
from outrider.router.tenants.money import amount_of

# A configured tenant's name cannot begin with a bracket.
ANONYMOUS = "(anonymous)"
OPERATOR = "(operator)"


class Tenant:
    def __init__(self, name: str, config: TenantConfig, models: Mapping[str, ModelConfig]) -> None:
        self.name = name
        self.config = config
        self._models = models
        self.quota = Quota(config.rpm, config.tpm, config.concurrency)
        if budget := config.budget:
            self.quota = replace(self.quota, budget=amount_of(budget.amount), per=budget.per)
        self.has_limits = self.quota != Quota()

    @classmethod
    def anonymous(cls, models: Mapping[str, ModelConfig]) -> "Tenant":
        return cls(ANONYMOUS, TenantConfig(keys=[]), models)

    @property
    def may_pass_through(self) -> bool:
        """Such a call has no price, model or region that the gateway could check."""
        config = self.config
        unrestricted = config.budget is None and config.models is None and config.regions is None
        return unrestricted if config.passthrough is None else config.passthrough

    def allows(self, model: str) -> bool:
        return self.config.allows(model, self._models[model])

    def fallback(self, model: str) -> Sequence[str]:
        return self.config.fallback.get(model, self._models[model].fallback)

    def salt(self, own: str) -> str:
        """A client's own salt only divides its tenant's cache. Nobody else has these hashes."""
        return sha256("\n".join([self.name, *sorted(self.config.keys), own]).encode()).hexdigest()
