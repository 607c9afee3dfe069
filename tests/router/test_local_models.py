"""`outrider serve` with its own worker, through the OpenAI SDK."""

import json
import os
import signal

import openai
import psutil
import pytest

from tests.support.processes import Server, chat, eventually, run

CHAT = "/v1/chat/completions"
HARD = "Prove that the square root of 2 is irrational."


@pytest.fixture(scope="module")
def gateway(tiny, tiny_draft):
    with Server("serve", "--small", tiny_draft, "--large", tiny, "--draft", tiny_draft) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "text", "model"), [("gpt-4o", "Hi!", "small"), ("auto", HARD, "large"), ("small", HARD, "small")]
)
def test_a_request_is_routed_and_the_reply_says_where(gateway, name, text, model, stream):
    raw = gateway.openai.chat.completions.with_raw_response.create(
        **chat(text, name, max_tokens=9), stream=stream
    )
    replies = list(raw.parse()) if stream else [raw.parse()]
    assert {reply.model for reply in replies} == {raw.headers["x-outrider-model"]} == {model}
    assert replies[-1].choices[0].finish_reason == "length"
    assert raw.headers["x-outrider-reason"].startswith("named" if name == model else "difficulty")
    assert raw.headers["x-outrider-attempts"] == "1"
    eventually(lambda: raw.headers["x-request-id"] in gateway.output)


def test_it_tells_what_it_serves(gateway, tiny):
    assert [model.id for model in gateway.openai.models.list()] == ["auto", "small", "large"]
    assert gateway.openai.models.retrieve("large").context == 512
    assert [gateway.call(path).status for path in ("/health", "/ready")] == [200, 200]
    assert all(word in gateway.output for word in (tiny, "int8 weights", "kernels", "curl"))


def test_its_metrics_include_the_workers(gateway):
    gateway.call(CHAT, chat(model="large", max_tokens=3))
    assert gateway.metric("outrider_requests_total", model="large", status="200") >= 1
    assert gateway.metric("outrider_engine_generated_tokens_total", model="large") >= 3


def test_one_worker_serves_both_models_and_the_gateway_has_no_torch(gateway):
    assert len(gateway.children) == 1
    assert not any("torch" in each.path for each in psutil.Process(gateway.process.pid).memory_maps())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        ({"messages": []}, "'model'"),
        (chat(n=3), "'n'"),
        (chat("x" * 600), "context"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(gateway, body, cause):
    reply = gateway.call(CHAT, body)
    assert (reply.status, cause in reply.json["error"]["message"]) == (400, True)


def test_the_log_holds_no_prompt(gateway):
    request_id = gateway.call(CHAT, chat("my secret", max_tokens=1)).headers["x-request-id"]
    line = eventually(
        lambda: next((line for line in gateway.output.splitlines() if request_id in line), None)
    )
    assert json.loads(line)["status"] == 200
    assert "secret" not in gateway.output


def test_a_killed_worker_is_an_error_to_its_stream_and_is_started_again(endless):
    with Server("serve", "--small", endless, "--large", endless) as gateway:
        stream = gateway.openai.chat.completions.create(**chat(), stream=True)
        next(stream)
        gateway.children[0].kill()
        with pytest.raises(openai.APIError, match="before the answer was complete"):
            list(stream)
        eventually(lambda: gateway.call(CHAT, chat(max_tokens=1)).status == 200)

        gateway.open(CHAT, chat()).close()
        eventually(lambda: gateway.metric("outrider_kv_blocks_used") == 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("when", ["loading", "serving"])
def test_however_the_gateway_ends_nothing_is_left_behind(tiny, number, when):
    gateway = Server("serve", "--small", tiny, "--large", tiny, start_new_session=True)
    try:
        if when == "serving":
            gateway.__enter__()
        worker = eventually(lambda: gateway.children)[0]
        os.killpg(gateway.process.pid, number)  # as a terminal sends Ctrl-C
        assert gateway.process.wait() == (-9 if number == signal.SIGKILL else 0)
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        assert "Traceback" not in gateway.output
    finally:
        gateway.__exit__()


def test_a_worker_that_cannot_load_ends_the_gateway_with_the_cause(tiny):
    done = run("serve", "--small", tiny, "--large", "./nowhere", "--port", 0)
    assert (done.returncode, done.stderr.strip()[:39]) == (2, "outrider: checkpoint ./nowhere not foun")
