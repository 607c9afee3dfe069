import asyncio
import socket

from outrider.engines.wire.options import RemoteModel
from outrider.router.config.schema import ModelConfig
from outrider.router.models.affinity import Affinity
from outrider.router.models.health import Discovery
from outrider.router.models.model import Model
from tests.support.processes import CHAT, chat, eventually
from tests.support.upstream import completion


def home_of(gateway, servers, text):
    before = [len(server.calls) for server in servers]
    assert gateway.call(CHAT, chat(text, "a")).status == 200
    return next(n for n, server in enumerate(servers) if len(server.calls) > before[n])


def test_a_shared_prefix_stays_on_one_replica_and_other_prompts_spread(upstream, serve):
    servers = [upstream(completion()) for _ in range(3)]
    gateway = serve(a={"url": servers})
    homes = [
        {home_of(gateway, servers, f"Manual {n}. " * 100 + f"Question {q}") for q in range(4)}
        for n in range(30)
    ]
    assert {len(home) for home in homes} == {1}
    assert set.union(*homes) == {0, 1, 2}


def test_an_overloaded_replica_sheds_and_gets_its_prefix_back_afterwards():
    affinity, loads = Affinity(), dict.fromkeys("abcd", 0)
    home = affinity.pick(b"x" * 2000, loads)
    for _ in range(100):
        loads[affinity.pick(b"x" * 2000, loads)] += 1
    assert 25 < loads[home] == max(loads.values()) <= 34
    assert affinity.pick(b"x" * 2000, dict.fromkeys("abcd", 0)) == home


def test_long_conversations_that_share_only_their_start_spread_and_then_stay():
    affinity, idle = Affinity(), dict.fromkeys("abcd", 0)
    talks = [b"system " * 100 + b"talk %d " % n * 2000 for n in range(40)]
    homes = [affinity.pick(talk, idle) for talk in talks]
    assert set(homes) == set(idle)
    assert [affinity.pick(talk + b"more " * 3000, idle) for talk in talks] == homes


def test_dead_replicas_cost_no_request_even_with_no_retries(upstream, serve):
    servers = [upstream(completion()) for _ in range(3)]
    gateway = serve(a={"url": servers, "retries": 0})
    for server in servers[1:]:
        server.close()
    assert {home_of(gateway, servers, f"Prompt {n}") for n in range(20)} == {0}


def test_a_replica_that_fails_its_health_check_rests_until_it_passes(upstream, serve):
    servers = [upstream(completion()) for _ in range(2)]
    gateway = serve(a={"url": servers})
    servers[0].health = 503
    eventually(lambda: "a replica is down" in gateway.output)
    assert {home_of(gateway, servers, f"Prompt {n}") for n in range(30)} == {1}
    servers[0].health = 200
    eventually(lambda: "a replica is up" in gateway.output)
    assert {home_of(gateway, servers, f"Prompt {n}") for n in range(30)} == {0, 1}


def test_a_replica_from_dns_is_called_by_its_address_under_its_name(upstream, serve):
    server = upstream(completion())
    gateway = serve(a={"url": f"http://localhost:{server.port}/v1", "dns": True})
    assert gateway.call(CHAT, chat(model="a")).status == 200
    assert server.calls[0].headers["host"] == f"localhost:{server.port}"


def test_replicas_follow_the_dns_answer_and_outlast_its_failure(monkeypatch):
    answers = [["127.0.0.2", "127.0.0.3"], None, ["127.0.0.3", "::1"]]

    def resolve(*arguments):
        if (addresses := answers.pop(0)) is None:
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in addresses]

    async def watch():
        options = RemoteModel(url="http://pods:9/v1", dns=True)
        model, seen = Model("a", ModelConfig(engine=options), None, []), []
        discovery = Discovery(options)
        while answers:
            await discovery.refresh(model)
            seen.append(dict(model.replicas))
        return seen

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    first, second, third = asyncio.run(watch())
    assert (first, list(third)) == (second, ["http://127.0.0.3:9/v1", "http://[::1]:9/v1"])
    assert third["http://127.0.0.3:9/v1"] is first["http://127.0.0.3:9/v1"]
