import json
from contextlib import ExitStack

import pytest

from tests.support.processes import Server
from tests.support.upstream import Upstream


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value.url if isinstance(value, Upstream) else value)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def upstream(stack):
    """Starts a scripted upstream."""

    def start(*script, **options):
        stack.callback((started := Upstream(*script, **options)).close)
        return started

    return start


@pytest.fixture
def serve(stack, tmp_path):
    """Starts a gateway. Each keyword is a model: an Upstream, or a table whose `url` is one."""

    def start(server=None, routes=None, env=None, **models):
        tables = {
            name: table if isinstance(table, dict) else {"url": table} for name, table in models.items()
        }
        document = {"server": server or {}, "models": tables, "routes": routes or {}}
        (file := tmp_path / "outrider.toml").write_text(
            "\n".join(f"{k} = {toml(v)}" for k, v in document.items())
        )
        return stack.enter_context(Server("serve", "-c", file, env=env))

    return start
