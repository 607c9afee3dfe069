from pathlib import Path

import pytest

from outrider.policies import Reject, Request
from outrider.policies.files import load_policy
from tests.support.processes import run

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_example_configuration_routes():
    assert run("route", "-c", EXAMPLES / "outrider.toml", "Hello").stdout.split()[1] == "small"


def test_the_example_policy_does_what_it_says():
    route = load_policy(EXAMPLES / "my_policy.py")
    assert route(Request.from_text("Hello", headers={"x-plan": "pro"})).model == "large"
    with pytest.raises(Reject):
        route(Request.from_text("word " * 6000))
