"""What passes through the gateway, and what must not."""

import gzip
import json
import os
import socket
import ssl
import threading

import openai
import psutil
import pytest
import trustme

from tests.support.processes import CHAT, Server, chat, eventually
from tests.support.upstream import (
    DONE,
    HANG,
    USAGE,
    Whole,
    begin,
    call,
    chunk,
    completion,
    error,
    frame,
    stream,
)

WITH_USAGE = {"stream_options": {"include_usage": True}}
KEY = "sk-provider-secret-0123456789"


def test_every_spelling_of_sse_gives_the_same_text_and_usage(upstream, serve):
    plain = b"".join(map(frame, stream("नम", "स्ते 👋")))
    spellings = [plain.replace(b"\n", end) for end in (b"\n", b"\r\n", b"\r")]
    spellings.append(b"\xef\xbb\xbf" + plain.replace(b"data: ", b": a comment\nid: 7\ndata:"))
    spellings.append(plain.replace(b'"choices"', b'\ndata: "choices"'))
    replies = [
        [piece for at in range(0, len(data), 7) for piece in (data[at : at + 7], 0.0005)]
        for data in spellings
    ]
    replies.append(
        Whole(gzip.compress(plain), headers={"content-type": "text/event-stream", "content-encoding": "gzip"})
    )
    replies.append(completion("नमस्ते 👋"))  # a server that does not stream at all
    gateway = serve(a={"url": upstream(*replies), "retries": 0})
    for _ in replies:
        answer = gateway.streamed(**WITH_USAGE)
        assert (answer.text, answer.usage.total_tokens) == ("नमस्ते 👋", 13)


def test_one_event_may_be_huge(upstream, serve):
    assert serve(a=upstream(stream("x" * 2_000_000))).streamed().text == "x" * 2_000_000


def test_unknown_fields_pass_both_ways_and_only_what_is_documented_changes(upstream, serve):
    events = stream(chunk("Hi") | {"novel": {"a": 1}})
    gateway = serve(a={"url": (server := upstream(completion(novel=[1]), events)), "name": "theirs"})
    request = (
        b'{"model":"a","messages":[{"role":"user","content":"\\u00e9","odd":1}],"novel":1.10,"big":1e400}'
    )
    assert gateway.call(CHAT, request).data == json.dumps(completion(novel=[1]).body).encode()
    assert server.calls[0].data == request.replace(b'"a"', b'"theirs"')

    reply = gateway.call(CHAT, chat(model="a", stream=True, stream_options={"other": 1}))
    assert reply.data == b"".join(map(frame, events[:-2])) + DONE
    assert server.calls[1].body["stream_options"] == {"other": 1, "include_usage": True}


@pytest.mark.parametrize("where", ["apart", "on the last choice", "nowhere"])
def test_usage_comes_in_one_last_chunk_or_not_at_all_and_is_metered_either_way(upstream, serve, where):
    last = chunk(finish="stop") | ({"usage": USAGE} if where == "on the last choice" else {})
    gateway = serve(
        a=upstream(stream("a", "b", "c") if where == "apart" else [*begin("a", "b", "c"), last, DONE])
    )
    *chunks, last = gateway.streamed(**WITH_USAGE).chunks
    assert (last.choices, last.usage.completion_tokens, last.id) == ([], 3, "one")
    assert all(each.choices and not each.usage for each in [*chunks, *gateway.streamed().chunks])
    assert gateway.metric("outrider_tokens_total", kind="output") == 6


@pytest.mark.parametrize("ending", [[], [HANG]])
@pytest.mark.parametrize("kept", [-1, -2])
def test_a_finished_stream_needs_no_done(upstream, serve, ending, kept):
    server = upstream([*stream("a", "b", "c")[:kept], *ending])
    answer = serve(a=server).streamed(**WITH_USAGE)
    assert (answer.text, answer.usage.completion_tokens, len(server.calls)) == ("abc", 3, 1)


@pytest.mark.parametrize("habit", ["tidy", "repeats itself", "has no index"])
def test_interleaved_tool_calls_add_up_to_two_valid_calls(upstream, serve, habit):
    events = [call(0, "", "f", "id0"), call(1, '{"b"', "g", "id1"), call(0, '{"a":1}'), call(1, ":2}")]
    if habit != "tidy":
        events[2:] = [call(0, '{"a":1}', "f", "id0"), call(1, ":2}", "g", "id1")]
        for event in events:
            event["choices"][0]["delta"]["role"] = "assistant"
            if habit == "has no index":
                del event["choices"][0]["delta"]["tool_calls"][0]["index"]
    message = serve(a=upstream(stream(*events, finish="tool_calls"))).streamed().message
    calls = [(each.id, each.function.name, each.function.arguments) for each in message.tool_calls]
    assert (message.role, calls) == ("assistant", [("id0", "f", '{"a":1}'), ("id1", "g", '{"b":2}')])


def test_a_server_that_refuses_stream_options_is_asked_without_them_from_then_on(upstream, serve):
    gateway = serve(a=(server := upstream(error(422, "Extra input: stream_options"), stream("Hi"))))
    assert [gateway.streamed().text for _ in range(2)] == ["Hi", "Hi"]
    assert ["stream_options" in seen.body for seen in server.calls] == [True, False, False]


@pytest.mark.parametrize(
    ("reply", "streamed", "output"),
    [(Whole({}, pause=HANG), False, 0), ([*begin(), HANG], True, 0), ([*begin("a", "b"), HANG], True, 2)],
    ids=["not streaming", "before the first token", "mid-stream"],
)
def test_a_client_that_leaves_ends_the_upstreams_work_and_is_charged_once(
    upstream, serve, reply, streamed, output
):
    gateway = serve(a=(server := upstream(reply)))
    client = gateway.open(CHAT, chat("four" * 6, "a", stream=streamed))
    eventually(lambda: server.calls)
    if output:
        response = client.getresponse()
        while b'"b"' not in response.readline():
            pass
        response.close()
    client.close()
    eventually(lambda: server.calls[0].abandoned)
    eventually(lambda: gateway.metric("outrider_requests_total", status="499") == 1)
    assert [gateway.metric("outrider_tokens_total", kind=kind) for kind in ("input", "output")] == [
        10,
        output,
    ]
    assert len(server.calls) == 1


def test_sockets_are_reused_and_given_back(upstream, serve):
    server = upstream(*[stream("a"), [*begin("a"), HANG]] * 100)
    gateway = serve(a=server)
    files = (process := psutil.Process(gateway.process.pid)).num_fds()
    for number in range(200):
        response = (client := gateway.open(CHAT, chat(model="a", stream=True))).getresponse()
        response.readline() if number % 2 else response.read()
        response.close()
        client.close()
    eventually(lambda: process.num_fds() <= files + 3 and server.connections <= 2)


def test_keys_and_cookies_stay_on_their_own_side(upstream, serve):
    leaky = error(400, f"bad header: Bearer {KEY}", set_cookie="session=1", x_echo=KEY)
    server = upstream(
        leaky, error(401, f"wrong key {KEY[:12]}***"), [*begin("a"), error(500, KEY).body], completion()
    )
    table = {"url": server, "api_key": KEY, "headers": {"X-Team": "blue"}, "query": {"api-version": "1 2"}}
    gateway = serve(a=table | {"retries": 0})
    mine = {
        "authorization": "Bearer mine",
        "x-api-key": "mine",
        "cookie": "mine=1",
        "openai-organization": "mine",
    }
    replies = [gateway.call(CHAT, chat(model="a", stream=n == 2), mine) for n in range(4)]
    assert [reply.status for reply in replies] == [400, 502, 200, 200]
    assert KEY[:12] not in gateway.output + "".join(f"{reply.headers}{reply.data}" for reply in replies)
    assert "set-cookie" not in replies[0].headers
    last = server.calls[-1]
    assert (last.headers["authorization"], last.headers["x-team"]) == (f"Bearer {KEY}", "blue")
    assert (last.path, "cookie" in last.headers, "mine" in str(last.headers)) == (
        f"{CHAT}?api-version=1+2",
        False,
        False,
    )


def test_a_redirect_is_not_followed(upstream, serve):
    other = upstream(completion())
    gateway = serve(a=upstream(Whole({}, 307, {"location": f"{other.url}/chat/completions"})))
    assert (gateway.call(CHAT, chat(model="a")).status, other.calls) == (502, [])


def test_other_calls_pass_through(upstream, serve):
    audio = Whole(bytes(range(256)), headers={"content-type": "audio/mpeg"})
    server = upstream(
        audio, Whole({"text": "heard"}), error(404, KEY), Whole({"data": [{"embedding": [1.0]}]})
    )
    gateway = serve(server={"passthrough": "a"}, a={"url": server, "api_key": KEY})
    assert gateway.openai.audio.speech.create(model="tts-1", voice="alloy", input="Hi").content == audio.body
    assert (
        gateway.openai.audio.transcriptions.create(model="whisper-1", file=("a.wav", b"\0\1")).text == "heard"
    )
    with pytest.raises(openai.NotFoundError, match="redacted"):
        gateway.openai.files.retrieve("f 1", extra_query={"x": "y"})
    assert gateway.openai.embeddings.create(model="other", input="Hi").data[0].embedding == [1.0]
    assert (b"\0\1" in server.calls[1].data, server.calls[2].path) == (True, "/v1/files/f%201?x=y")
    assert {seen.headers["authorization"] for seen in server.calls} == {f"Bearer {KEY}"}
    assert [gateway.call(path).status for path in ("/v1/%2e%2e/admin", "/admin")] == [400, 404]
    assert len(server.calls) == 4


def test_without_passthrough_the_refusal_says_how_to_get_it(upstream, serve):
    reply = serve(a=upstream()).call("/v1/moderations", {"input": "Hi"})
    assert (reply.status, "server.passthrough" in reply.json["error"]["message"]) == (404, True)


def test_an_upstream_needs_no_file_and_no_torch(upstream):
    server = upstream(completion())
    flags = ("--upstream", server.url, "--small", "mini", "--large", "maxi")
    with Server("serve", *flags, env=os.environ | {"OUTRIDER_UPSTREAM_KEY": KEY}) as gateway:
        for text in ("Hi", "Prove that there are infinitely many primes."):
            gateway.openai.chat.completions.create(**chat(text, "gpt-4o"))
        assert not gateway.children
        assert not any("torch" in each.path for each in psutil.Process(gateway.process.pid).memory_maps())
    assert [(seen.body["model"], seen.headers["authorization"][7:]) for seen in server.calls] == [
        ("mini", KEY),
        ("maxi", KEY),
    ]


def tunnel(listener, asked):
    """A proxy for one CONNECT."""

    def pump(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)

    client, _ = listener.accept()
    asked.append(target := client.recv(65536).split()[1].decode())
    server = socket.create_connection(("127.0.0.1", int(target.split(":")[1])))
    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
    threading.Thread(target=pump, args=(server, client), daemon=True).start()
    pump(client, server)


def test_a_private_authority_and_a_proxy_are_honoured(upstream, serve, stack, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server, plain = (
        upstream(completion(), tls=tls),
        {k: v for k, v in os.environ.items() if "proxy" not in k.lower()},
    )

    gateway = serve(a={"url": server, "ca_file": "ca.pem"}, b=server, env=plain)
    assert gateway.call(CHAT, chat(model="a")).status == 200
    assert "ca_file" in gateway.call(CHAT, chat(model="b")).json["error"]["message"]

    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=tunnel, args=(listener, asked := []), daemon=True).start()
    proxied = {
        "HTTPS_PROXY": f"127.0.0.1:{listener.getsockname()[1]}",
        "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
    }
    assert serve(a=server, env=plain | proxied).call(CHAT, chat(model="a")).status == 200
    assert asked == [f"127.0.0.1:{server.port}"]


def test_tool_calls_that_share_an_index_stay_apart(upstream, serve):
    events = stream(call(0, '{"a":1}', "f", "one"), call(0, {"a": 2}, "f", "two"), finish="tool_calls")
    calls = serve(a=upstream(events)).streamed().message.tool_calls
    assert [(each.id, each.function.arguments) for each in calls] == [("one", '{"a":1}'), ("two", '{"a":2}')]


def test_half_an_emoji_is_replaced_and_not_refused(upstream, serve):
    text = "cut \ud83d, whole 👋, spelt \\ud83d"
    reply = serve(a=(server := upstream(completion(text)))).call(CHAT, chat(text, "a"))
    sent, got = server.calls[0].body["messages"][0]["content"], reply.json["choices"][0]["message"]["content"]
    assert sent == got == text.replace("\ud83d", "\ufffd")
