"""From the model name that a client sent to the model that should answer."""

import asyncio
import inspect
from collections.abc import Sequence, Set
from fnmatch import fnmatchcase
from pathlib import Path

import structlog
from msgspec.structs import replace

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.models import unknown_model
from outrider.policies import Reject, Request, Route
from outrider.policies.builtin import BUILT_IN
from outrider.policies.files import describe_failure, load_policy
from outrider.policies.route import Policy
from outrider.router.config.schema import Config, RouteConfig
from outrider.router.tenants.tenant import Tenant

log = structlog.get_logger()

POLICY_FAILED = "the policy failed, so the route's default"


class Routing:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._files: dict[str, Policy] = {}
        for name, route in config.routes.items():
            self._load(route.policy, f"routes.{name}")
        self._routes_run_files = bool(self._files)
        for name, tenant in config.tenants.items():
            self._load(tenant.policy, f"tenants.{name}")

    def runs_a_file(self, tenant: Tenant) -> bool:
        return self._routes_run_files or tenant.config.policy in self._files

    async def decide(
        self, name: str, request: Request, needs: Set[str], tenant: Tenant
    ) -> tuple[Route, Sequence[str]]:
        """The decision, and the route's models that the tenant may use. `needs` are features."""
        table = None if name in self._config.models else self._route_named(name, tenant)
        if not (models := list(filter(tenant.allows, table.models if table else [name]))):
            raise ApiError(
                403, f"{tenant.name} may not use {name[:200]!r}.", code="model_not_allowed", param="model"
            )
        if not table:
            return Route(name, reason="named by the request"), ()
        route = await self._ask(tenant.config.policy or table.policy, models, request)
        if not tenant.allows(route.model):
            place = table.models.index(route.model) if route.model in table.models else len(table.models)
            nearest = min(models, key=lambda model: abs(table.models.index(model) - place))
            route = replace(route, model=nearest, reason=f"{route.model} is not allowed; {route.reason}")
        return _fitted(route, models, request, needs), models

    def _load(self, policy: str | None, where: str) -> None:
        try:
            if policy and policy not in BUILT_IN and policy not in self._files:
                self._files[policy] = load_policy(Path(policy))
        except SetupError as error:
            raise SetupError(f"{where}.policy: {error}") from None

    def _route_named(self, name: str, tenant: Tenant) -> RouteConfig:
        if name in self._config.routes:
            return self._config.routes[name]
        for route in self._config.routes.values():
            if any(fnmatchcase(name, alias) for alias in route.aliases):
                return route
        raise unknown_model(name, [*self._config.routes, *filter(tenant.allows, self._config.models)])

    async def _ask(self, policy: str, models: list[str], request: Request) -> Route:
        """A policy that fails costs money and no request: the route's last model answers."""
        try:
            answer = (self._files.get(policy) or BUILT_IN[policy](models))(request)
            return self._checked(await answer if inspect.isawaitable(answer) else answer, policy)
        except Reject as refusal:
            raise ApiError(403, str(refusal) or "The policy refused this request.", code="rejected") from None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # the client left
            log.error("the policy failed", cause=describe_failure(error, Path(policy)))
            return Route(models[-1], reason=POLICY_FAILED)

    def _checked(self, answer: object, policy: str) -> Route:
        route, known = Route(answer) if isinstance(answer, str) else answer, self._config.models
        if not isinstance(route, Route) or any(
            name not in known for name in (route.model, *(route.fallback or ()))
        ):
            raise ValueError(f"route() returned {answer!r}, but the models are {', '.join(known)}")
        if route.priority not in (None, "interactive", "batch"):
            raise ValueError(
                f"route() returned the priority {route.priority!r}, and not interactive or batch"
            )
        return replace(route, reason=str(route.reason or f"policy {Path(policy).name}"))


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
    return next((replace(route, model=name, reason=reason) for name in models if not obstacle(name)), route)
