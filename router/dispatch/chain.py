"""The models that may answer a call, in order. None is ever outside what the tenant is allowed."""

from collections.abc import Mapping, Sequence

from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.errors import ApiError
from outrider.policies import Request, Route
from outrider.router.models.model import Model
from outrider.router.tenants.tenant import Tenant


class Chain:
    def __init__(
        self,
        call: Call,
        request: Request,
        tenant: Tenant,
        models: Mapping[str, Model],
        route: Route,
        siblings: Sequence[str],
    ) -> None:
        """`siblings` are the models of the route that was named, if one was."""
        self.route = route
        self._call = call
        self._request = request
        self._tenant = tenant
        self._models = models
        self._siblings = siblings

    def first(self) -> list[Model]:
        """The chosen model, its fallbacks, then theirs, each once. Those that cannot are left out."""
        route = self.route
        names = (
            self._with_fallbacks(route.model) if route.fallback is None else [route.model, *route.fallback]
        )
        if not (able := self._able(names) or self._able(self._siblings)[:1]):
            raise self._cannot(self._models[route.model])
        # The first is tried whatever the estimate says, since only its own tokenizer knows.
        return able[:1] + [m for m in able[1:] if not m.context or self._request.tokens < m.context]

    def roomier(self) -> list[Model]:
        """The route's other models that may hold more: the dearer ones, and any with a stated context."""
        siblings, chosen = self._siblings, self.route.model
        place = siblings.index(chosen) if chosen in siblings else -1
        return self._able(
            [name for n, name in enumerate(siblings) if n > place or self._models[name].context]
        )

    def cheaper(self) -> list[Model]:
        """For a tenant that is over its budget. Another model's embeddings would be of no use."""
        name = self._tenant.config.over_budget
        return self._able(self._with_fallbacks(name)) if name != "reject" and self._call.api.writer else []

    def _with_fallbacks(self, first: str) -> list[str]:
        names, own = [first], self._tenant.config.fallback
        if first in own:  # a tenant's list is its whole chain
            return [first, *own[first]]
        for name in names:  # which grows meanwhile
            names += [more for more in self._tenant.fallback(name) if more not in names]
        return names

    def _able(self, names: Sequence[str]) -> list[Model]:
        allowed = [self._models[name] for name in dict.fromkeys(names) if self._tenant.allows(name)]
        return [model for model in allowed if not model.provider.lacks(self._call)]

    def _cannot(self, model: Model) -> ApiError:
        lacks = "; nor ".join(dict.fromkeys(model.provider.lacks(self._call)))
        message = f"The model {model.name!r} cannot take {lacks}."
        if self._call.api.path == "responses" and self._call.lost:
            message += " The gateway stores no responses. That takes a model with the feature 'responses'."
        return ApiError(400, message, code="unsupported_parameter")
