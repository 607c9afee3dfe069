"""Keys, and what a tenant may use."""

import os
import re
import ssl
import urllib.request

import anthropic
import pytest
import trustme

from tests.support.processes import CHAT, Server, bearer, chat, eventually, run
from tests.support.upstream import Whole, completion, error

HARD = "Prove that there are infinitely many primes."


def test_any_of_a_tenants_keys_works_in_either_header_and_no_other_does(upstream, serve):
    key, hashed = re.search(r'(sk-\S+).*"(sha256:\w+)"', run("key").stdout, re.DOTALL).groups()
    gateway = serve(
        tenants={"acme": {"keys": [hashed, "${OLD}"]}},
        env=os.environ | {"OLD": "old"},
        a=upstream(completion()),
    )
    sent = [
        bearer(key),
        {"x-api-key": "old"},
        bearer("unused") | {"x-api-key": key},
        {},
        bearer(hashed),
        bearer("olds"),
    ]
    assert [gateway.call(CHAT, chat(model="a"), headers).status for headers in sent] == [200] * 3 + [401] * 3
    with pytest.raises(anthropic.AuthenticationError):
        gateway.anthropic.models.list()
    assert key not in gateway.output


def test_with_tenants_only_the_admin_key_opens_the_operators_paths(upstream, serve):
    gateway = serve(
        server={"admin_key": "admin", "log_level": "error"}, tenants={"acme": {"keys": ["k"]}}, a=upstream()
    )
    for path, body in [("/metrics", None), ("/dashboard", None), ("/admin", None), ("/admin/reload", b"")]:
        assert {gateway.call(path, body, headers).status for headers in ({}, bearer("k"))} == {401}
    assert [gateway.call(path, None, bearer("admin")).status for path in ("/metrics", "/v1/models")] == [
        200,
        401,
    ]
    assert [gateway.call(path).status for path in ("/health", "/ready")] == [200, 200]
    assert gateway.output.count('"outcome":"refused"') == 6
    assert serve(tenants={"acme": {"keys": ["k"]}}, a=upstream()).call("/metrics").status == 401


def test_with_no_tenants_it_stays_on_loopback_unless_told(upstream):
    flags = ("--upstream", upstream().url, "--small", "a", "--large", "b", "--host", "0.0.0.0")
    done = run("serve", *flags, "--port", 0)
    assert (done.returncode, "--allow-anonymous" in done.stderr) == (2, True)
    with Server("serve", *flags, "--allow-anonymous") as gateway:
        assert gateway.call("/v1/models", None, {"host": "gateway.internal"}).status == 200


def test_with_no_tenants_a_web_page_cannot_call_it(upstream, serve):
    gateway = serve(a=(server := upstream(completion())))
    pages = [{"origin": "https://evil.example"}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}]
    pages += [
        {"origin": "http://127.0.0.1:1"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
    ]
    assert {gateway.call(CHAT, chat(model="a"), headers).status for headers in pages} == {403}
    assert (gateway.call("/metrics", None, pages[-1]).status, server.calls) == (403, [])
    assert gateway.call(CHAT, chat(model="a"), {"origin": gateway.url}).status == 200


def test_it_serves_tls(upstream, serve, tmp_path):
    authority, client = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(client)
    (issued := authority.issue_cert("127.0.0.1")).cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    gateway = serve(server={"tls_cert": "cert.pem", "tls_key": "key.pem"}, a=upstream())
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=client)
    )
    assert (gateway.url[:5], opener.open(f"{gateway.url}/health").status) == ("https", 200)


@pytest.mark.parametrize("fence", [{"models": ["small", "spare"]}, {"regions": ["in"]}])
def test_nothing_leaves_a_tenants_models_or_regions(upstream, serve, tmp_path, fence):
    (tmp_path / "p.py").write_text(
        "from outrider.policies import Route\n"
        "def route(r): return Route('large', fallback=['large', 'spare'])"
    )
    forbidden, good = upstream(completion()), upstream(completion())
    gateway = serve(
        tenants={
            "plain": {"keys": ["plain"]} | fence,
            "wilful": {"keys": ["wilful"], "policy": "p.py"} | fence,
        },
        routes={"auto": {"models": ["small", "large"]}},
        small={
            "url": upstream(error(500), error(500), error(400, "prompt is too long")),
            "region": "in",
            "fallback": ["large", "spare"],
            "retries": 0,
        },
        large={"url": forbidden, "region": "us"},
        spare={"url": good, "region": "in"},
    )
    for key in ("plain", "wilful", "plain"):
        assert gateway.call(CHAT, chat(HARD, "auto"), bearer(key)).headers["x-outrider-model"] == "spare"
    assert (gateway.call(CHAT, chat(model="large"), bearer("plain")).status, forbidden.calls) == (403, [])
    assert [model["id"] for model in gateway.call("/v1/models", None, bearer("plain")).json["data"]] == [
        "auto",
        "small",
        "spare",
    ]


def test_a_tenants_own_fallbacks_replace_the_models(upstream, serve):
    good = upstream(completion())
    tenants = {
        "own": {"keys": ["own"], "fallback": {"a": ["c"]}},
        "none": {"keys": ["none"], "fallback": {"a": []}},
        "usual": {"keys": ["usual"]},
    }
    gateway = serve(tenants=tenants, a={"url": upstream(error(401)), "fallback": ["b"]}, b=good, c=good)
    assert [
        gateway.call(CHAT, chat(model="a"), bearer(key)).headers["x-outrider-model"] for key in tenants
    ] == ["c", "a", "b"]


def test_a_policy_sees_its_tenant_and_the_budget_left(upstream, serve, tmp_path):
    source = "from outrider.policies import Route\n"
    source += "def route(r): return Route('a', f'{r.tenant.name} {r.tenant.budget_left}')"
    (tmp_path / "p.py").write_text(source)
    model = {"url": upstream(completion()), "price": {"output": 100_000}}
    settings = {
        "tenants": {"acme": {"keys": ["k"], "budget": {"amount": 1}, "policy": "p.py"}},
        "routes": {"auto": {"models": ["a", "b"]}},
    }
    reasons = [
        serve(**settings, a=model, b=model)
        .call(CHAT, chat(model="auto"), bearer("k"))
        .headers["x-outrider-reason"]
        for _ in range(2)
    ]
    assert reasons == ["acme 1.0", "acme 0.7"]


def test_passthrough_is_closed_to_a_restricted_tenant_unless_allowed(upstream, serve):
    tables = [
        {},
        {"budget": {"amount": 1}},
        {"models": ["a"]},
        {"regions": ["in"]},
        {"models": ["a"], "passthrough": True, "rpm": 1},
    ]
    tenants = {f"t{n}": {"keys": [f"k{n}"]} | table for n, table in enumerate(tables)}
    gateway = serve(
        server={"passthrough": "a"}, tenants=tenants, a={"url": upstream(Whole({})), "region": "in"}
    )
    statuses = [gateway.call("/v1/moderations", {}, bearer(f"k{n}")).status for n in (0, 1, 2, 3, 4, 4)]
    assert statuses == [200, 403, 403, 403, 200, 429]
    assert gateway.call("/v1/embeddings", {"model": "other", "input": "a"}, bearer("k1")).status == 403


def test_the_salt_is_the_gateways_and_goes_only_where_it_is_understood(upstream, serve):
    server, tenants = upstream(completion()), {"one": {"keys": ["1", "1b"]}, "two": {"keys": ["2"]}}
    gateway = serve(tenants=tenants, vllm={"url": server, "features": ["cache_salt"]}, openai=server)

    def salt(key, model="vllm", **more):
        gateway.call(CHAT, chat(model=model, **more), bearer(key))
        return server.calls[-1].body.get("cache_salt")

    assert (first := salt("1")) == salt("1b")
    assert len({first, salt("2"), salt("2", cache_salt=first), salt("1", cache_salt="mine")}) == 4
    assert salt("1", "openai", cache_salt="mine") is None


def test_on_a_local_model_tenants_share_no_cache_and_a_flood_shuts_nobody_out(serve, endless):
    tenants = {"one": {"keys": ["1"]}, "two": {"keys": ["2"]}, "flood": {"keys": ["f"], "priority": "batch"}}
    local = {"path": endless, "max_running": 2, "max_queue": 1}
    gateway = serve(server={"admin_key": "admin"}, tenants=tenants, a=local)

    def cached(key, **more):
        reply = gateway.call(CHAT, chat("x" * 100, "a", max_tokens=1, **more), bearer(key))
        return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("1"), cached("2", tenant="one"), cached("1")] == [0, 0, 112]
    clients = [gateway.open(CHAT, chat(model="a", priority=0), bearer("f")) for _ in range(3)]
    eventually(lambda: gateway.metric("outrider_engine_requests_waiting", model="a") == 1)
    assert (gateway.call(CHAT, chat(model="a"), bearer("f")).status, cached("2")) == (503, 112)
    for client in clients:
        client.close()


def test_a_queue_that_would_miss_the_timeout_sheds_to_the_fallback(upstream, serve, endless):
    local = {"path": endless, "max_running": 1, "fallback": ["b"], "timeout": {"first_token": 0.005}}
    gateway = serve(a=local, b=upstream(completion()))
    client = gateway.open(CHAT, chat(model="a"))
    eventually(lambda: gateway.metric("outrider_engine_requests_running") == 1)
    eventually(
        lambda: (
            "fallback from a: busy"
            in gateway.call(CHAT, chat(model="a", stream=True)).headers["x-outrider-reason"]
        )
    )
    client.close()
