"""Pro users and hard prompts get the large model. Try: outrider route -c examples/outrider.toml "Hello"."""

from outrider.policies import Reject, Request, Route


def route(request: Request) -> Route | str:
    if request.tokens > 6000:
        raise Reject("Please send a shorter prompt.")
    if request.headers.get("x-plan") == "pro" or request.difficulty > 0.6:
        return Route("large", reason="a pro user, or a hard prompt")
    return "small"
