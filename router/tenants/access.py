"""Who may call the gateway."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.exchange import Exchange
from outrider.router.config.schema import Config
from outrider.router.tenants.keys import hash_key
from outrider.router.tenants.tenant import Tenant


class Access:
    def __init__(self, config: Config, *, on_loopback: bool, allow_anonymous: bool) -> None:
        self._admin_key = config.server.admin_key
        self._any_host = allow_anonymous or config.server.allow_anonymous
        if not (config.tenants or on_loopback or self._any_host):
            raise SetupError(
                "with no tenants the gateway asks for no key, so it listens on loopback only. Add a "
                "[tenants.NAME] table, or pass --allow-anonymous to let in anyone who can reach it."
            )
        tenants = [Tenant(name, table, config.models) for name, table in config.tenants.items()]
        self._by_hash = {key: tenant for tenant in tenants for key in tenant.config.keys}
        self._anonymous = None if tenants else Tenant.anonymous(config.models)

    def tenant(self, exchange: Exchange) -> Tenant:
        if self._anonymous:
            self._refuse_web_pages(exchange)
            return self._anonymous
        for key in exchange.keys():  # noqa: SIM118
            if tenant := self._by_hash.get(hash_key(key)):
                return tenant
        raise exchange.wrong_key()

    def require_admin(self, exchange: Exchange) -> None:
        if self._admin_key:
            exchange.require_key(self._admin_key)
        elif self._anonymous:
            self._refuse_web_pages(exchange)
        else:
            raise ApiError(401, "This needs the admin key. Set server.admin_key.", code="invalid_api_key")

    def _refuse_web_pages(self, exchange: Exchange) -> None:
        """A browser names a page's origin. One whose own name points at loopback shows in the host."""
        headers = exchange.request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != host
        if foreign or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ApiError(
                403, "A web page of another origin may not call a gateway that has no keys.", code="forbidden"
            )
        if not (self._any_host or _is_local(host)):
            message = f"With no tenants the gateway answers only to localhost, and not to {host[:100]!a}."
            raise ApiError(403, f"{message} Behind a proxy, pass --allow-anonymous.", code="forbidden")


def _is_local(host: str) -> bool:
    if host.startswith("127.0.0.1:") or not host:
        return True
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or name.endswith(".localhost") or bool(ip_address(name))
    except ValueError:
        return False
