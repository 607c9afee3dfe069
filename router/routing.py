"""From the model name that a client sent to the model that will answer."""

import inspect
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import structlog

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.models import unknown_model
from outrider.policies import Reject, Request, Route
from outrider.policies.builtin import BUILT_IN
from outrider.policies.files import describe_failure, load_policy
from outrider.policies.route import Policy
from outrider.router.config.schema import Config, RouteConfig

log = structlog.get_logger()


class Routing:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._policies = {name: _policy(name, route) for name, route in config.routes.items()}

    async def decide(self, name: str, read_request: Callable[[], Request]) -> Route:
        """The request is read only if a policy needs it."""
        if name in self._config.models:
            return Route(name, reason="named by the request")
        route, request = self._route_named(name), read_request()
        return _fitted(await self._ask(route, request), self._config.routes[route].models, request)

    def _route_named(self, name: str) -> str:
        if name in self._config.routes:
            return name
        for route, config in self._config.routes.items():
            if any(fnmatchcase(name, alias) for alias in config.aliases):
                return route
        raise unknown_model(name, [*self._config.routes, *self._config.models])

    async def _ask(self, route: str, request: Request) -> Route:
        """A policy that fails costs money and no request: the route's last model answers."""
        config = self._config.routes[route]
        try:
            answer = self._policies[route](request)
            return self._checked(await answer if inspect.isawaitable(answer) else answer, config)
        except Reject as refusal:
            raise ApiError(403, str(refusal) or "The policy refused this request.", code="rejected") from None
        except (Exception, SystemExit) as error:
            log.error("the policy failed", route=route, cause=describe_failure(error, Path(config.policy)))
            return Route(config.models[-1], reason="the policy failed, so the route's default")

    def _checked(self, answer: object, config: RouteConfig) -> Route:
        route = Route(answer) if isinstance(answer, str) else answer
        if not isinstance(route, Route) or route.model not in self._config.models:
            raise ValueError(f"route() returned {answer!r}, not one of {', '.join(self._config.models)}")
        return Route(route.model, str(route.reason or f"policy {Path(config.policy).name}"))


def _policy(name: str, route: RouteConfig) -> Policy:
    if route.policy in BUILT_IN:
        return BUILT_IN[route.policy](route.models)
    try:
        return load_policy(Path(route.policy))
    except SetupError as error:
        raise SetupError(f"routes.{name}.policy: {error}") from None


def _fitted(route: Route, models: list[str], request: Request) -> Route:
    """Hard constraints come before a policy's choice."""

    def fits(model: str) -> bool:
        context = request.models[model].context if model in request.models else None
        return context is None or request.tokens < context

    if fits(route.model) or not (roomy := next(filter(fits, models), None)):
        return route
    return Route(roomy, reason=f"about {request.tokens} tokens do not fit {route.model}")
