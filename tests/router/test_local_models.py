"""`outrider serve` with its own worker, through the OpenAI SDK."""

import json
import os
import signal

import psutil
import pytest

from tests.support.processes import CHAT, Server, chat, eventually, run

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


def test_a_stream_goes_on_with_the_same_text_after_its_worker_is_killed(endless, tmp_path):
    (tmp_path / "o.toml").write_text(f'[models.m]\npath = "{endless}"\ntimeout = {{ stall = 1 }}')
    with Server("serve", "-c", tmp_path / "o.toml") as gateway:
        for options in ({"seed": 5, "logprobs": True}, {}):
            request = chat(
                model="m", max_tokens=4000, stream=True, stream_options={"include_usage": True}, **options
            )
            stream = gateway.openai.chat.completions.create(**request)
            chunks = [next(stream) for _ in range(20)]
            gateway.children[0].kill()
            *chunks, last = [*chunks, *stream]
            assert (last.usage.completion_tokens, len({chunk.id for chunk in chunks})) == (4000, 1)
            if options:
                whole = gateway.openai.chat.completions.create(
                    **chat(model="m", max_tokens=4000, **options)
                ).choices[0]
                choices = [chunk.choices[0] for chunk in chunks]
                assert "".join(choice.delta.content or "" for choice in choices) == whole.message.content
                assert [
                    t for c in choices if c.logprobs for t in c.logprobs.content
                ] == whole.logprobs.content
        assert gateway.metric("outrider_rescues_total") == 2

        client = gateway.open(CHAT, chat(model="m"))
        eventually(lambda: gateway.metric("outrider_kv_blocks_used"))
        client.close()
        eventually(lambda: gateway.metric("outrider_kv_blocks_used") == 0)


def test_a_prompt_that_overflows_one_model_goes_to_a_roomier_one(tiny, endless):
    with Server("serve", "--small", tiny, "--large", endless) as gateway:
        reply = gateway.call(CHAT, chat("x" * 600, max_tokens=1))
        assert (reply.status, reply.headers["x-outrider-model"]) == (200, "large")


def test_local_models_answer_every_api(gateway):
    assert gateway.anthropic.messages.create(**chat(max_tokens=5)).usage.output_tokens == 5
    assert (
        gateway.openai.responses.create(model="auto", input="Hi", max_output_tokens=5).usage.output_tokens
        == 5
    )
    assert gateway.openai.completions.create(model="auto", prompt="Hi").usage.completion_tokens == 16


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
