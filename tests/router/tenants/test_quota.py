"""Quota and the ledger, through real gateways and real stores."""

import csv
import io
import json
import os
import resource
import signal
import sqlite3
import threading
from contextlib import suppress
from http.client import HTTPException

import openai
import psutil
import pytest
import redis

from tests.support.processes import CHAT, bearer, chat, eventually, run
from tests.support.upstream import CUT, DONE, HANG, Whole, begin, chunk, completion, error, stream

KEY = bearer("k")
A_TOKEN_COSTS_ONE = {"output": 1_000_000}  # and the scripted answers have three


def acme(**limits):
    return {"acme": {"keys": ["k"], **limits}}


def ask(gateway, model="a", **options):
    return gateway.call(CHAT, chat(model=model, **options), KEY)


@pytest.mark.parametrize("replicas", [1, 2])
def test_racing_requests_never_spend_one_unit_over(upstream, serve, state, replicas):
    server = upstream(Whole(completion().body, pause=0.2))
    settings = {
        "server": {"state": state},
        "tenants": acme(budget={"amount": 30}),
        "a": {"url": server, "price": A_TOKEN_COSTS_ONE},
    }
    gateways = [serve(**settings) for _ in range(replicas)]
    clients = [gateways[n % replicas].open(CHAT, chat(model="a", max_tokens=3), KEY) for n in range(200)]
    statuses = [client.getresponse().status for client in clients]
    assert (statuses.count(200), statuses.count(429), len(server.calls)) == (10, 190, 10)
    assert gateways[0].ledger()["acme", "a"]["cost"] == 30
    with pytest.raises(openai.RateLimitError) as caught:
        gateways[-1].openai.with_options(api_key="k").chat.completions.create(**chat(model="a"))
    assert (caught.value.code, caught.value.response.headers["x-should-retry"]) == (
        "insufficient_quota",
        "false",
    )


def test_the_reservation_counts_bytes_images_choices_and_a_missing_limit(upstream, serve):
    server = upstream(completion(usage={"prompt_tokens": 0, "completion_tokens": 0}))
    model = {"url": server, "price": {"input": 1_000_000, "output": 1_000_000}, "image_tokens": 600}
    gateway = serve(tenants=acme(budget={"amount": 1000}), a=model, b=model | {"max_output": 50})
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5000}}
    contents = ["a" * 400, "తె" * 200, [picture], [picture] * 2]
    assert [ask(gateway, text=each, max_tokens=1).status for each in contents] == [200, 429, 200, 429]
    assert [ask(gateway, max_tokens=400, n=n).status for n in (2, 3)] == [200, 429]
    assert server.calls[-1].body["max_tokens"] == 400
    for request in ({}, {"n": 2}, {"max_tokens": -1}, {"model": "b"}):
        ask(gateway, **request)
    caps = [seen.body["max_tokens"] for seen in server.calls[-4:]]
    assert (900 < caps[0] < 1000, 450 < caps[1] < 500, caps[2:]) == (True, True, [caps[0], 50])


def test_over_budget_moves_a_tenant_to_a_cheaper_model_as_far_as_that_is_covered(upstream, serve):
    server = upstream(completion())
    prices = {
        "a": {"url": server, "price": A_TOKEN_COSTS_ONE},
        "b": {"url": server, "price": {"output": 200_000}},
    }
    gateway = serve(tenants=acme(budget={"amount": 4}, over_budget="b"), **prices)
    replies = [ask(gateway, max_tokens=3) for _ in range(3)]
    assert [(reply.status, reply.headers["x-outrider-model"]) for reply in replies] == [
        (200, "a"),
        (200, "b"),
        (429, None),
    ]
    assert replies[1].headers["x-outrider-reason"].startswith("over budget for a")


def test_a_fallback_that_the_budget_cannot_cover_is_not_called(upstream, serve):
    dear = upstream(completion())
    gateway = serve(
        tenants=acme(budget={"amount": 1}),
        a={"url": upstream(error(500)), "fallback": ["b"]},
        b={"url": dear, "price": A_TOKEN_COSTS_ONE},
    )
    assert (ask(gateway, max_tokens=3).status, dear.calls) == (502, [])


def test_limits_a_minute_answer_with_openais_headers(upstream, serve, state):
    gateway = serve(server={"state": state}, tenants=acme(rpm=2, tpm=100), a=upstream(completion()))
    first, second, third = (ask(gateway) for _ in range(3))
    names = [
        f"x-ratelimit-{what}-{kind}"
        for kind in ("requests", "tokens")
        for what in ("limit", "remaining", "reset")
    ]
    assert [first.headers[name] for name in names] == ["2", "1", "60s", "100", "95", "60s"]
    assert second.headers["x-ratelimit-remaining-tokens"] == "82"
    assert (third.status, third.json["error"]["code"], 0 < int(third.headers["retry-after"]) <= 60) == (
        429,
        "rate_limit_exceeded",
        True,
    )


def test_a_place_comes_back_after_a_timeout_a_cancel_and_a_killed_replica(upstream, serve, state):
    silent = upstream([HANG])
    models = {
        "a": upstream(completion()),
        "hangs": silent,
        "times_out": {"url": silent, "timeout": {"total": 0.1}},
    }
    gateway, other = (serve(server={"state": state}, tenants=acme(concurrency=1), **models) for _ in range(2))
    assert [ask(gateway, name).status for name in ("times_out", "a")] == [504, 200]
    for end in (lambda client: client.close(), lambda client: other.process.kill()):
        calls, client = len(silent.calls), other.open(CHAT, chat(model="hangs"), KEY)
        eventually(lambda calls=calls: len(silent.calls) > calls)
        assert ask(gateway).status == 429
        end(client)
        eventually(lambda: ask(gateway).status == 200)


def test_a_tenant_pays_for_what_it_received_and_the_operator_for_what_failed(upstream, serve):
    price = {"input": 1000, "cached": 100, "output": 10_000}
    gateway = serve(
        tenants=acme(),
        rescued={"url": upstream([*begin("a"), CUT], stream("a", "b")), "price": price},
        unmetered={"url": upstream([*begin("a", "b"), chunk(finish="stop"), DONE]), "price": price},
        left={"url": upstream([*begin("a"), HANG]), "price": price},
        refused={"url": upstream(error(400)), "price": {"input": 2000, "output": 20_000}},
    )
    for name in ("rescued", "unmetered", "refused"):
        ask(gateway, name, stream=True)
    (response := gateway.open(CHAT, chat(model="left", stream=True), KEY).getresponse()).readline()
    gateway.process.send_signal(signal.SIGINT)
    response.read()
    gateway.process.wait()
    columns = ("requests", "input_tokens", "cached_tokens", "output_tokens", "cost")
    assert {line: tuple(row[column] for column in columns) for line, row in gateway.ledger().items()} == {
        ("(operator)", "rescued"): (1, 5, 0, 1, 0.015),
        ("acme", "rescued"): (1, 10, 4, 3, 0.0364),
        ("acme", "unmetered"): (1, 5, 0, 2, 0.025),
        ("acme", "left"): (1, 5, 0, 1, 0.015),
    }
    assert gateway.ledger()["acme", "rescued"]["saving"] == pytest.approx(0.08 - 0.0364)


@pytest.mark.parametrize("streamed", [False, True])
def test_after_a_kill_every_whole_answer_is_in_the_ledger_once(upstream, serve, state, streamed):
    server, threads = upstream(stream("a") if streamed else completion()), 8
    settings = {"server": {"state": state}, "tenants": acme(rpm=10**6), "a": server}
    gateway, whole = serve(**settings), []

    def load():
        with suppress(OSError, HTTPException):
            while b'"stop"' in ask(gateway, stream=streamed).data:
                whole.append(1)

    workers = [threading.Thread(target=load) for _ in range(threads)]
    for worker in workers:
        worker.start()
    eventually(lambda: len(whole) > 200)
    gateway.process.kill()
    for worker in workers:
        worker.join()
    again = serve(**settings)
    assert ask(again, stream=streamed).status == 200
    assert (
        len(whole) + 1
        <= again.ledger()["acme", "a"]["requests"]
        <= min(len(whole) + 1 + threads, len(server.calls))
    )


@pytest.mark.parametrize(("setting", "status"), [("refuse", 503), ("admit", 200)])
@pytest.mark.parametrize("trouble", ["a frozen Redis", "a full disk"])
def test_while_the_store_is_down_it_does_as_configured_and_loses_nothing(
    upstream, serve, redis_server, trouble, setting, status
):
    server = {"when_state_is_down": setting} | ({"state": redis_server.url} if "Redis" in trouble else {})
    gateway = serve(server=server, tenants=acme(concurrency=1), a=upstream(completion()))

    def set_working(working):
        if "Redis" in trouble:
            os.kill(redis_server.process.pid, signal.SIGCONT if working else signal.SIGSTOP)
        else:  # the log is shorter than this, and the database's journal is longer
            psutil.Process(gateway.process.pid).rlimit(resource.RLIMIT_FSIZE, (-1 if working else 8000, -1))

    assert ask(gateway).status == 200
    set_working(False)
    assert [ask(gateway).status for _ in range(5)] == [status] * 5
    set_working(True)
    eventually(lambda: "the state store is back" in gateway.output)
    assert (ask(gateway).status, gateway.output.count("the state store is down")) == (200, 1)
    assert gateway.ledger()["acme", "a"]["requests"] == (7 if setting == "admit" else 2)


def test_a_newer_format_is_refused(upstream, serve, state):
    gateway = serve(server={"state": state}, a=upstream(completion()))
    ask(gateway)
    if "://" in state:
        redis.Redis.from_url(state).set("outrider:format", 2)
    else:
        sqlite3.connect(state).execute("PRAGMA user_version = 2")
    for done in (run("serve", "-c", gateway.file, "--port", 0), run("report", "-c", gateway.file)):
        assert (done.returncode, "from a newer Outrider" in done.stderr) == (2, True)


def test_the_report_as_a_table_csv_and_json(upstream, serve, tmp_path):
    gateway = serve(
        tenants={"=cmd()": {"keys": ["k"]}},
        a={"url": upstream(completion()), "price": {"input": 1, "output": 10}},
    )
    ask(gateway, text="my secret")
    ask(gateway)

    def report(*flags):
        return run("report", "-c", gateway.file, *flags).stdout

    assert report().splitlines()[-1].split() == [
        "all",
        "2",
        "20",
        "8",
        "6",
        "0.000080",
        "0.000040",
        "3.076923",
        "0.000000",
    ]
    (row,) = csv.DictReader(io.StringIO(report("--csv", "--daily")))
    assert (row["tenant"], row["cost"], len(row["day"]), len(row["version"].lstrip("'"))) == (
        "'=cmd()",
        "0.00008",
        10,
        12,
    )
    assert json.loads(report("--json", "--until", "2020-01-01")) == []
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("outrider.db*"))


def test_what_has_no_bound_or_would_escape_the_price_is_refused_or_removed(upstream, serve):
    model = {
        "url": (server := upstream(completion())),
        "price": {"input": 1000, "output": 1000},
        "max_output": 10,
    }
    gateway = serve(
        tenants=acme(budget={"amount": 1}),
        a=model,
        roomy=model | {"context": 5000},
        small=model | {"context": 500},
    )
    file = [{"type": "file", "file": {"file_id": "file-1"}}]
    assert [ask(gateway, name, text=file).status for name in ("a", "roomy", "small")] == [403, 429, 200]
    assert ask(gateway, max_tokens=5000).status == 429
    assert ask(gateway, models=["dear"], service_tier="priority", novel=1).status == 200
    assert set(server.calls[-1].body) == {"model", "messages", "max_tokens", "novel"}


def test_a_stream_that_is_not_rescued_is_on_one_line_only(upstream, serve):
    gateway = serve(tenants=acme(), a={"url": upstream([*begin("a", "b"), CUT]), "retries": 0})
    ask(gateway, stream=True)
    assert {line: row["output_tokens"] for line, row in gateway.ledger().items()} == {("acme", "a"): 2}


def test_one_damaged_account_stops_only_its_own_tenant(upstream, serve, tmp_path):
    gateway = serve(tenants=acme(rpm=9) | {"other": {"keys": ["o"], "rpm": 9}}, a=upstream(completion()))
    with sqlite3.connect(tmp_path / "outrider.db") as database:
        database.execute("INSERT INTO accounts VALUES ('acme', x'00')")
    assert [gateway.call(CHAT, chat(model="a"), bearer(key)).status for key in "koko"] == [503, 200] * 2
    assert '"tenant":"acme"' in gateway.output


def test_a_burst_cannot_slip_under_the_tokens_a_minute(upstream, serve):
    gateway = serve(tenants=acme(tpm=200), a=upstream(Whole(completion().body, pause=1)))
    clients = [gateway.open(CHAT, chat(model="a", max_tokens=500), KEY) for _ in range(10)]
    assert sorted(client.getresponse().status for client in clients) == [200] + [429] * 9
    assert ask(gateway).status == 200


def test_over_budget_also_stands_in_for_a_fallback(upstream, serve):
    good, first = upstream(completion()), {"url": upstream(error(500)), "fallback": ["dear"]}
    tenants = acme(budget={"amount": 1}, over_budget="free")
    gateway = serve(tenants=tenants, a=first, dear={"url": good, "price": A_TOKEN_COSTS_ONE}, free=good)
    assert ask(gateway, max_tokens=3).headers["x-outrider-model"] == "free"
