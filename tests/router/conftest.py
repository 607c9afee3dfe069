from contextlib import ExitStack

import pytest

from tests.support.config import write_config
from tests.support.processes import RedisServer, Server
from tests.support.upstream import Upstream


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

    def start(server=None, routes=None, env=None, tenants=None, **models):
        tables = {
            name: table if isinstance(table, dict) else {"url": table} for name, table in models.items()
        }
        document = {
            "server": server or {},
            "models": tables,
            "routes": routes or {},
            "tenants": tenants or {},
        }
        write_config(file := tmp_path / "outrider.toml", document)
        gateway = stack.enter_context(Server("serve", "-c", file, env=env))
        gateway.file, gateway.document = file, document
        return gateway

    return start


@pytest.fixture
def redis_server(stack, tmp_path):
    return stack.enter_context(RedisServer(tmp_path))


@pytest.fixture(params=["sqlite", "redis"])
def state(request, tmp_path):
    """A `state` setting that several gateways can share."""
    return (
        request.getfixturevalue("redis_server").url
        if request.param == "redis"
        else str(tmp_path / "state.db")
    )
