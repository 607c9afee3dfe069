"""Limits, shutdown, and several processes."""

import gzip
import json
import socket
import time

import openai
import pytest

from tests.support.processes import CHAT, chat, eventually, is_listening
from tests.support.upstream import HANG, begin, chunk, completion, frame, stream


def raw(gateway, data):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as client:
        client.sendall(data)
        return client.recv(65536)


def head(*lines):
    return "\r\n".join([f"POST {CHAT} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def test_a_body_may_be_large_but_not_past_the_limit(upstream, serve):
    gateway = serve(a=upstream(completion()))
    assert gateway.call(CHAT, chat("x" * 30_000_000, "a")).status == 200
    assert raw(gateway, head("Content-Length: 40000000")).startswith(b"HTTP/1.1 413")
    bomb = gzip.compress(json.dumps(chat("x" * 40_000_000, "a")).encode())
    assert gateway.call(CHAT, bomb, {"content-encoding": "gzip"}).status == 413
    assert gateway.call(CHAT, b"not gzip", {"content-encoding": "gzip"}).status == 400


def test_nesting_counts_brackets_and_not_text(upstream, serve):
    gateway = serve(a=upstream(completion()))
    assert gateway.call(CHAT, chat('\\"[{' * 500, "a", deep=json.loads("[" * 127 + "]" * 127))).status == 200
    reply = gateway.call(CHAT, chat("]" * 500 + "\\", "a", deep=json.loads("[" * 128 + "]" * 128)))
    assert (reply.status, "128 levels" in reply.json["error"]["message"]) == (400, True)


def test_a_request_that_never_ends_or_is_not_http_gets_a_4xx(upstream, serve):
    gateway = serve(server={"header_timeout": 0.2}, a=upstream())
    assert raw(gateway, head()[:-2]).startswith(b"HTTP/1.1 408")
    assert raw(gateway, head("Content-Length: 10") + b"{").startswith(b"HTTP/1.1 408")
    assert b" 400 " in (reply := raw(gateway, head("Authorization: secret" + "x" * 10_000)))
    assert b"x-request-id" in reply and "secret" not in gateway.output


def test_an_idle_connection_is_not_taken_for_a_slow_one(upstream, serve):
    client = serve(server={"header_timeout": 0.2}, a=upstream()).open("/health")
    client.getresponse().read()
    time.sleep(0.5)
    client.request("GET", "/health")
    assert client.getresponse().status == 200


@pytest.mark.parametrize(
    "reply", [completion("x" * 300_000), [b"data: " + b"x" * 300_000, HANG]], ids=["whole", "event"]
)
def test_a_reply_past_the_limit_is_an_error(upstream, serve, reply):
    answer = serve(server={"max_reply": "100kB"}, a=upstream(reply)).call(
        CHAT, chat(model="a", stream=isinstance(reply, list))
    )
    assert (answer.status, "limit of 100000 bytes" in answer.json["error"]["message"]) == (502, True)


def test_a_slow_reader_holds_the_upstream_back_and_is_no_stall(upstream, serve):
    event = frame(chunk("x") | {"padding": "y" * 100_000})
    server = upstream(stream(*[event] * 1000))
    response = (
        serve(a={"url": server, "timeout": {"stall": 1}})
        .open(CHAT, chat(model="a", stream=True))
        .getresponse()
    )
    time.sleep(1.5)
    assert server.calls[0].written < 40_000_000
    assert (response.read().endswith(b"[DONE]\n\n"), len(server.calls)) == (True, 1)


@pytest.mark.parametrize("processes", [1, 3])
def test_sigterm_lets_running_streams_finish_and_takes_no_new_ones(upstream, serve, processes):
    gateway = serve(server={"processes": processes}, a=upstream(stream("One", 1.5, " two")))
    streams = [gateway.openai.chat.completions.create(**chat(model="a"), stream=True) for _ in range(6)]
    idle = gateway.open("/health")
    idle.getresponse().read()
    gateway.process.terminate()
    eventually(lambda: not is_listening(gateway.port))
    assert {"".join(c.choices[0].delta.content or "" for c in each) for each in streams} == {"One two"}
    assert gateway.process.wait() == 0


def test_a_stream_that_outlasts_the_drain_gets_an_error(upstream, serve):
    gateway = serve(server={"drain": 0.2}, a=upstream([*begin("One"), HANG]))
    chunks = gateway.openai.chat.completions.create(**chat(model="a"), stream=True)
    gateway.process.terminate()
    with pytest.raises(openai.APIError, match="The gateway stopped"):
        list(chunks)
    assert gateway.process.wait() == 0


def test_several_processes_count_as_one_and_end_together(upstream, serve):
    gateway = serve(server={"processes": 3}, a=upstream(completion()))
    clients = [gateway.open(CHAT, chat(model="a")) for _ in range(60)]
    assert {client.getresponse().status for client in clients} == {200}
    assert {gateway.metric("outrider_requests_total") for _ in range(10)} == {60}

    killed, _ = gateway.children
    killed.kill()
    eventually(lambda: gateway.output.count("a gateway process is ready") == 3)
    children = gateway.children
    gateway.process.kill()
    eventually(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))


def test_sigterm_lets_an_upload_finish(upstream, serve):
    gateway, body = serve(a=upstream(completion())), json.dumps(chat(model="a")).encode()
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(head(f"Content-Length: {len(body)}", "Expect: 100-continue"))
        assert b"100 Continue" in client.recv(100)
        gateway.process.terminate()
        eventually(lambda: "draining" in gateway.output)
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 200")
