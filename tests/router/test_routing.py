import asyncio

import pytest
from structlog.testing import capture_logs

from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.options import LocalModel
from outrider.policies import ModelStatus, Request, Route
from outrider.router.config.schema import Config, ModelConfig, RouteConfig
from outrider.router.routing import Routing
from outrider.router.tenants.tenant import Tenant

MODELS = {name: ModelConfig(engine=LocalModel(path=name)) for name in ("small", "large")}


def decide(name="auto", request=None, needs=frozenset(), **route):
    routing = Routing(Config(models=MODELS, routes={"auto": RouteConfig(models=list(MODELS), **route)}))
    request = request or Request.from_text("Hi", models=dict.fromkeys(MODELS, ModelStatus()))
    return asyncio.run(routing.decide(name, request, needs, Tenant.anonymous(MODELS)))[0]


@pytest.fixture
def by_file(tmp_path):
    def decide_by(source):
        (tmp_path / "json.py").write_text(f"from outrider.policies import *\n{source}")
        return decide(policy=str(tmp_path / "json.py"))

    return decide_by


def test_an_alias_is_routed_and_any_other_name_is_not_found():
    assert decide("gpt-4o-mini", aliases=["gpt-4o*"]).model == "small"
    with pytest.raises(ApiError, match="Did you mean 'large'") as caught:
        decide("larg", aliases=["gpt-4o*"])
    assert caught.value.status == 404


def test_a_prompt_that_the_chosen_model_cannot_hold_goes_to_one_that_can():
    messages = [{"role": "assistant", "content": "word " * 900}, {"role": "user", "content": "Thanks!"}]
    models = {"small": ModelStatus(context=1000), "large": ModelStatus(context=2000)}
    route = decide(request=Request(messages, models=models))
    assert (route.model, "do not fit small" in route.reason) == ("large", True)


def test_a_file_may_return_a_name_or_a_route_and_may_be_async(by_file):
    assert by_file("def route(request): return 'large'") == Route("large", "policy json.py")
    assert by_file("async def route(r): return Route('small', reason=r.text)") == Route("small", "Hi")


def test_a_file_may_import_its_neighbours(by_file, tmp_path):
    (tmp_path / "our_choices.py").write_text("BEST = 'large'")
    assert by_file("from our_choices import BEST\ndef route(request): return BEST").model == "large"


def test_a_file_may_refuse(by_file):
    with pytest.raises(ApiError, match="not today") as caught:
        by_file("def route(request): raise Reject('not today')")
    assert caught.value.status == 403


@pytest.mark.parametrize(
    ("body", "cause"), [("1 / 0", "line 3: ZeroDivisionError"), ("return 'huge'", "'huge'"), ("pass", "None")]
)
def test_a_policy_that_fails_gets_the_last_model_and_a_log_line(by_file, body, cause):
    with capture_logs() as logs:
        assert by_file(f"def route(request):\n    {body}").model == "large"
    assert cause in logs[0]["cause"]
