"""From the model name that a client sent to the model that should answer."""

import asyncio
import inspect
from collections.abc import Sequence, Set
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

POLICY_FAILED = "the policy failed, so the route's default"


class Routing:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._policies = {name: _policy(name, route) for name, route in config.routes.items()}

    async def decide(self, name: str, request: Request, needs: Set[str]) -> tuple[Route, Sequence[str]]:
        """The decision, and the models of the route that made it. `needs` are the features asked for."""
        if name in self._config.models:
            return Route(name, reason="named by the request"), ()
        models = self._config.routes[route := self._route_named(name)].models
        return _fitted(await self._ask(route, request), models, request, needs), models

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
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # the client left
            log.error("the policy failed", route=route, cause=describe_failure(error, Path(config.policy)))
            return Route(config.models[-1], reason=POLICY_FAILED)

    def _checked(self, answer: object, config: RouteConfig) -> Route:
        route, known = Route(answer) if isinstance(answer, str) else answer, self._config.models
        if not isinstance(route, Route) or any(
            name not in known for name in (route.model, *(route.fallback or ()))
        ):
            raise ValueError(f"route() returned {answer!r}, but the models are {', '.join(known)}")
        return Route(route.model, str(route.reason or f"policy {Path(config.policy).name}"), route.fallback)


def _policy(name: str, route: RouteConfig) -> Policy:
    if route.policy in BUILT_IN:
        return BUILT_IN[route.policy](route.models)
    try:
        return load_policy(Path(route.policy))
    except SetupError as error:
        raise SetupError(f"routes.{name}.policy: {error}") from None


def _fitted(route: Route, models: list[str], request: Request, needs: Set[str]) -> Route:
    """Hard constraints come before a policy's choice."""

    def obstacle(name: str) -> str | None:
        status = request.models[name]
        if missing := needs - status.features:
            return f"{name} lacks {', '.join(sorted(missing))}"
        if status.context and request.tokens >= status.context:
            return f"about {request.tokens} tokens do not fit {name}"
        return None

    if not (reason := obstacle(route.model)):
        return route
    return next((Route(name, reason, route.fallback) for name in models if not obstacle(name)), route)
