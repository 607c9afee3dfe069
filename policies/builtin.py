"""The policies that a route can name."""

from collections.abc import Callable, Sequence

from outrider.policies.request import Request
from outrider.policies.route import Policy, Route


def difficulty(models: Sequence[str]) -> Policy:
    """Cuts the range of difficulty into equal bands, one for each model, cheapest first."""

    def route(request: Request) -> Route:
        tier = min(int(request.difficulty * len(models)), len(models) - 1)
        signals = ", ".join(request.difficulty_signals[:3])
        return Route(models[tier], reason=f"difficulty {request.difficulty:.2f}: {signals}")

    return route


BUILT_IN: dict[str, Callable[[Sequence[str]], Policy]] = {"difficulty": difficulty}
