"""Timeouts, retries, fallbacks and breakers."""

import openai
import pytest

from tests.support.processes import CHAT, chat, eventually
from tests.support.upstream import CUT, DONE, HANG, Whole, begin, completion, error, stream

QUICK = {"first_token": 0.3, "stall": 0.3}
OVERFLOWS = [
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
    "Your input exceeds the context window of this model.",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192.",
    "The sum of prompt length (9000), query length (0) should not exceed max_num_tokens (8192)",
    "the request exceeds the available context size, try increasing it",
    "Requested tokens (9000) exceed context window of 8192",
    "the input length exceeds the context length",
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
]


def answered_by(reply):
    return reply.status, reply.headers["x-outrider-model"], int(reply.headers["x-outrider-attempts"])


@pytest.mark.parametrize(
    "fault",
    [
        error(500),
        error(408),
        Whole(b"<html>"),
        Whole({"error": {"message": "x"}}),
        Whole({"choices": []}),
        Whole({"choices": [{"finish_reason": "abort"}]}),
        [b'{"choices": [', CUT],
    ],
    ids=["500", "408", "not JSON", "an error under 200", "no answer", "aborted", "cut"],
)
def test_a_fault_is_retried_once_and_then_falls_back(upstream, serve, fault):
    gateway = serve(
        a={"url": upstream(fault, completion(), fault), "fallback": ["b"]}, b=upstream(completion())
    )
    assert answered_by(gateway.call(CHAT, chat(model="a"))) == (200, "a", 2)
    assert answered_by(reply := gateway.call(CHAT, chat(model="a"))) == (200, "b", 3)
    assert reply.headers["x-outrider-reason"].startswith("fallback from a")


@pytest.mark.parametrize("ending", [[error(500).body], [CUT], [], [DONE], [b"data: {oops\n\n"], [HANG]])
def test_a_failure_after_only_a_role_is_never_seen(upstream, serve, ending):
    first = {"url": upstream([*begin(), *ending]), "fallback": ["b"], "timeout": QUICK}
    answer = serve(a=first, b=upstream(stream("Hi", id="two"))).streamed()
    assert (answer.text, answer.message.role, {each.id for each in answer.chunks}) == (
        "Hi",
        "assistant",
        {"two"},
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_a_silent_upstream_is_not_retried(upstream, serve, streamed):
    silent = upstream([b": ping\n\n", 0.05] * 2000)
    timeout = QUICK if streamed else {"total": 0.3}
    gateway = serve(
        a={"url": silent, "fallback": ["b"], "timeout": timeout},
        b=upstream(completion()),
        c={"url": silent, "timeout": timeout},
    )
    assert answered_by(gateway.call(CHAT, chat(model="a", stream=streamed))) == (200, "b", 2)
    assert answered_by(reply := gateway.call(CHAT, chat(model="c", stream=streamed))) == (504, "c", 1)
    assert ("first_token" if streamed else "total") in reply.json["error"]["message"]


def test_a_call_that_is_not_streamed_has_only_the_total_timeout(upstream, serve):
    slow = Whole(completion().body, pause=0.3)
    gateway = serve(a={"url": upstream(slow), "timeout": {"first_token": 0.01, "stall": 0.01}})
    assert gateway.call(CHAT, chat(model="a")).status == 200


def test_mutual_fallbacks_end_and_an_sdk_that_retries_is_told_not_to(upstream, serve):
    server = upstream(error(500, "on fire"))
    gateway = serve(a={"url": server, "fallback": ["b"]}, b={"url": server, "fallback": ["a", "c"]}, c=server)
    with pytest.raises(openai.InternalServerError, match="c: status 500, on fire") as caught:
        gateway.openai.with_options(max_retries=5).chat.completions.create(**chat(model="a"))
    assert caught.value.response.headers["x-should-retry"] == "false"
    assert [seen.body["model"] for seen in server.calls] == ["a", "a", "b", "b", "c", "c"]


def test_a_rate_limit_is_waited_out_or_handed_on(upstream, serve):
    server = upstream(error(429, retry_after="0.1"), completion(), error(429, "slow down", retry_after="120"))
    gateway = serve(a=server, b={"url": server, "fallback": ["c"]}, c=upstream(completion()))
    assert answered_by(gateway.call(CHAT, chat(model="a"))) == (200, "a", 2)
    assert answered_by(reply := gateway.call(CHAT, chat(model="a"))) == (429, "a", 1)
    assert (reply.headers["retry-after"], reply.json, reply.headers["x-should-retry"]) == (
        "120",
        error(429, "slow down").body,
        None,
    )
    assert answered_by(gateway.call(CHAT, chat(model="b"))) == (200, "c", 2)


@pytest.mark.parametrize("refusal", [error(400), error(422), error(403, "flagged by moderation")])
def test_a_clients_own_errors_come_back_unchanged_and_open_no_breaker(upstream, serve, refusal):
    gateway = serve(
        a={"url": upstream(*[refusal] * 20, completion()), "fallback": ["b"]}, b=(spare := upstream())
    )
    for number in range(20):
        reply = gateway.call(CHAT, chat(model="a", stream=bool(number % 2)))
        assert (reply.status, reply.json) == (refusal.status, refusal.body)
    assert (answered_by(gateway.call(CHAT, chat(model="a"))), spare.calls) == ((200, "a", 1), [])


def test_a_breaker_opens_probes_and_closes_again(upstream, serve):
    server = upstream(error(500))
    gateway = serve(a={"url": server, "retries": 0, "fallback": ["b"]}, b=upstream(completion()))
    assert [answered_by(gateway.call(CHAT, chat(model="a")))[2] for _ in range(6)] == [2, 2, 2, 2, 2, 1]
    server.script = [completion()]
    eventually(lambda: answered_by(gateway.call(CHAT, chat(model="a")))[1] == "a")
    assert answered_by(gateway.call(CHAT, chat(model="a"))) == (200, "a", 1)


def test_an_open_breaker_with_no_fallback_says_when_to_come_back(upstream, serve):
    (server := upstream()).close()
    gateway = serve(a={"url": server, "retries": 0})
    replies = [gateway.call(CHAT, chat(model="a")) for _ in range(6)]
    assert [reply.status for reply in replies] == [502] * 5 + [503]
    assert (
        "cannot connect" in replies[0].json["error"]["message"],
        int(replies[5].headers["retry-after"]) > 0,
    ) == (True, True)


@pytest.mark.parametrize("inside_a_stream", [False, True])
def test_an_overflow_in_any_wording_goes_to_a_model_that_fits(upstream, serve, inside_a_stream):
    errors = [error(400, wording) for wording in OVERFLOWS]
    narrow = upstream(*([[*begin(), each.body] for each in errors] if inside_a_stream else errors))
    gateway = serve(
        a={"url": narrow, "context": 8192, "fallback": ["b", "c"]},
        b={"url": narrow, "context": 4096},
        c=upstream(stream("Hi")),
        d=narrow,
    )
    for wording in OVERFLOWS:
        assert answered_by(gateway.call(CHAT, chat(model="a", stream=True))) == (200, "c", 2), wording
    reply = gateway.call(CHAT, chat(model="d", stream=True))
    assert (answered_by(reply), reply.json) == ((400, "d", 1), errors[-1].body)


def test_a_model_that_lacks_a_feature_is_passed_over(upstream, serve):
    server, tools = upstream(completion()), [{"type": "function", "function": {"name": "f"}}]
    gateway = serve(
        routes={"auto": {"models": ["a", "b"]}},
        a={"url": server, "features": []},
        b=server,
        c={"url": server, "features": ["json"], "fallback": ["a", "b"]},
    )
    for name in ("auto", "c"):
        assert answered_by(gateway.call(CHAT, chat(model=name, tools=tools))) == (200, "b", 1)
    picture = chat([{"type": "image_url", "image_url": {"url": "data:,"}}], "a")
    assert gateway.call(CHAT, picture).json["error"]["message"] == "The model 'a' cannot take images."


def test_a_policy_may_give_its_own_fallbacks(upstream, serve, tmp_path):
    source = (
        "from outrider.policies import Route\ndef route(r): return Route('a', 'ß\\r\\nx: y', fallback=['c'])"
    )
    (tmp_path / "p.py").write_text(source)
    routes, good = {"auto": {"models": ["a", "b"], "policy": "p.py"}}, upstream(completion())
    reply = serve(routes=routes, a={"url": upstream(error(401)), "fallback": ["b"]}, b=good, c=good).call(
        CHAT, chat(model="auto")
    )
    assert (answered_by(reply), reply.headers["x-outrider-reason"][-17:]) == (
        (200, "c", 2),
        " %C3%9F%0D%0Ax: y",
    )


def test_a_fallback_that_has_no_form_for_the_request_is_passed_over(upstream, serve):
    first, good = {"url": upstream(error(500)), "fallback": ["b", "c"]}, upstream(completion())
    gateway = serve(a=first, b={"url": good, "api": "anthropic"}, c=good)
    assert answered_by(gateway.call(CHAT, chat([{"type": "input_audio"}], "a"))) == (200, "c", 3)


def test_a_broken_fallback_does_not_hide_why_it_was_needed(upstream, serve):
    first = {"url": upstream(error(429, retry_after="30")), "fallback": ["b"]}
    reply = serve(a=first, b=upstream(error(404))).call(CHAT, chat(model="a"))
    assert (reply.status, reply.headers["retry-after"]) == (429, "30")
