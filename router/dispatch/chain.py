"""The models that may answer a call, in order."""

from collections.abc import Mapping, Sequence

from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.errors import ApiError
from outrider.policies import Request, Route
from outrider.router.models.model import Model


def chain_for(
    call: Call, request: Request, route: Route, siblings: Sequence[str], models: Mapping[str, Model]
) -> list[Model]:
    """The chosen model, its fallbacks, then theirs, each once. Any that cannot take the call is left out."""
    first = models[route.model]
    names = [route.model, *(first.config.fallback if route.fallback is None else route.fallback)]
    if route.fallback is None:
        for name in names:  # which grows meanwhile
            names += [more for more in models[name].config.fallback if more not in names]
    able = [model for name in dict.fromkeys(names) if not (model := models[name]).provider.lacks(call)]
    if not (able := able or [models[name] for name in siblings if not models[name].provider.lacks(call)][:1]):
        raise _cannot(first, call)
    # The first is tried whatever the estimate says, since only its own tokenizer knows.
    return able[:1] + [model for model in able[1:] if not model.context or request.tokens < model.context]


def roomier_than(
    route: Route, siblings: Sequence[str], call: Call, models: Mapping[str, Model]
) -> list[Model]:
    """The route's other models that may hold more: the dearer ones, and any with a stated context."""
    place = siblings.index(route.model) if route.model in siblings else -1
    others = [models[name] for n, name in enumerate(siblings) if n > place or models[name].context]
    return [model for model in others if not model.provider.lacks(call)]


def _cannot(model: Model, call: Call) -> ApiError:
    message = (
        f"The model {model.name!r} cannot take {'; nor '.join(dict.fromkeys(model.provider.lacks(call)))}."
    )
    if call.api.path == "responses" and call.lost:
        message += " The gateway stores no responses. That takes a model with the feature 'responses'."
    return ApiError(400, message, code="unsupported_parameter")
