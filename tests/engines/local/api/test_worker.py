"""`outrider worker`, through HTTP and the OpenAI SDK."""

import socket

import openai
import pytest

from tests.support.processes import CHAT, Server, chat, eventually, run


@pytest.fixture(scope="module")
def worker(tiny, tiny_draft):
    with Server("worker", tiny, "--draft", tiny_draft, "--speculate", "draft") as server:
        yield server


def test_a_stream_joins_to_the_whole_answer(worker):
    request = chat("Stream this one for me", seed=3, max_tokens=30, logprobs=True, top_logprobs=2)
    whole = worker.openai.chat.completions.create(**request)
    *chunks, last = worker.openai.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content or "" for choice in choices) == whole.choices[0].message.content
    assert [t for c in choices if c.logprobs for t in c.logprobs.content] == whole.choices[0].logprobs.content
    assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["length"]
    assert (last.choices, last.usage.completion_tokens, whole.usage.completion_tokens) == ([], 30, 30)
    assert last.usage.prompt_tokens_details.cached_tokens == 32
    assert (
        0
        < worker.metric("outrider_draft_accepted_tokens_total")
        < worker.metric("outrider_draft_tokens_total")
    )


def test_the_greedy_token_is_the_first_of_its_alternatives(worker):
    request = chat(temperature=0, max_completion_tokens=5, logprobs=True, top_logprobs=3)
    tokens = worker.openai.chat.completions.create(**request).choices[0].logprobs.content
    assert [(t.bytes, t.logprob) for t in tokens] == [
        (t.top_logprobs[0].bytes, t.top_logprobs[0].logprob) for t in tokens
    ]
    assert [len(token.top_logprobs) for token in tokens] == [3] * 5


def test_unseeded_repeats_differ_and_top_k_of_one_is_greedy(worker):
    def text(**options):
        return worker.call(CHAT, chat(max_tokens=20, **options)).json["choices"][0]["message"]["content"]

    assert text() != text()
    assert text(top_k=1) == text(top_p=0) == text(temperature=0)


def test_an_answer_ends_at_the_context_limit(worker):
    reply = worker.call(CHAT, chat("x" * 480, max_tokens=1000)).json
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (512, "length")


def test_options_that_ask_for_nothing_are_accepted(worker):
    neutral = {"n": 1, "presence_penalty": 0.0, "tools": [], "user": "me", "logit_bias": None, "stop": None}
    assert worker.call(CHAT, chat([{"type": "text", "text": "Hi"}], max_tokens=1, **neutral)).status == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "a", ', "not valid JSON"),
        (b'{"model": "\xff"}', "not valid JSON"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be a JSON object"),
        ({"model": "a"}, "'messages'"),
        ({"messages": []}, "'messages'"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "no 'content'"),
        (chat(7), "messages[0].content"),
        (chat([{"type": "image_url", "image_url": {"url": "x"}}]), "image_url"),
        (chat(temperature="hot"), "'temperature'"),
        (chat(temperature=-1), "'temperature'"),
        (chat(max_tokens=0), "'max_tokens'"),
        (chat(stream="yes"), "'stream'"),
        (chat(stop=[1]), "'stop'"),
        (chat(top_logprobs=2), "'logprobs'"),
        (chat(n=2), "'n'"),
        (chat(tools=[{"type": "function"}]), "'tools'"),
        (chat(temprature=1), "Did you mean 'temperature'?"),
        (chat("x" * 600), "maximum context length is 512"),
        (chat("x" * 5_000_000), "maximum context length is 512"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause_and_the_next_is_served(worker, body, cause):
    reply = worker.call(CHAT, body)
    assert (reply.status, cause in reply.json["error"]["message"]) == (400, True), reply.data
    assert reply.headers["x-request-id"]
    assert worker.call(CHAT, chat(max_tokens=1)).status == 200


def test_a_wrong_path_or_method_is_explained(worker):
    assert "/v1" in worker.call("/chat/completions", chat()).json["error"]["message"]
    assert (worker.call(CHAT).status, worker.call(CHAT).headers["allow"]) == (405, "POST")


def test_a_full_queue_says_when_to_retry_and_clients_that_leave_free_it(endless):
    with Server("worker", endless, "--max-running", 1, "--max-queue", 1) as worker:
        clients = [worker.open(CHAT, chat(stream=stream)) for stream in (True, False)]
        eventually(lambda: worker.metric("outrider_engine_requests_waiting") == 1)
        reply = worker.call(CHAT, chat())
        assert (reply.status, reply.headers["retry-after"]) == (503, "1")
        assert worker.metric("outrider_kv_blocks_used") > 0
        for client in clients:
            client.close()
        eventually(lambda: worker.metric("outrider_kv_blocks_used") == 0)
        assert worker.call(CHAT, chat(max_tokens=1)).status == 200


def test_an_api_key_guards_all_but_the_probes(tiny):
    with Server("worker", tiny, "--api-key", "secret") as worker:
        with pytest.raises(openai.AuthenticationError):
            worker.openai.models.list()
        assert [model.id for model in worker.openai.with_options(api_key="secret").models.list()] == [tiny]
        assert [worker.call(path).status for path in ("/health", "/ready", "/metrics")] == [200, 200, 401]
        worker.process.terminate()
        assert worker.process.wait() == 0


def test_a_worker_that_cannot_start_says_why(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        failures = {
            f"port {port} on 127.0.0.1 is already in use": run("worker", tiny, "--port", port),
            "./nowhere not found": run("worker", "./nowhere", "--port", 0),
            "--kv-memory is 'lots'": run("worker", tiny, "--kv-memory", "lots"),
            "no draft model": run("worker", tiny, "--speculate", "draft"),
        }
    for cause, done in failures.items():
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)
