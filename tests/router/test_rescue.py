"""A stream that breaks after its first token: the whole answer, or an error that makes the SDK raise."""

import anthropic
import openai
import pytest

from tests.support import claude
from tests.support.processes import chat
from tests.support.upstream import CUT, DONE, HANG, Whole, begin, call, chunk, error, stream

QUICK = {"stall": 0.3}
BREAKS = {
    "cut": [CUT],
    "closed": [],
    "closed politely": [DONE],
    "silent": [HANG],
    "error": [error(500).body],
    "aborted": [chunk(finish="abort")],
}
WITH_PREFILL = ["tools", "prefill"]


@pytest.mark.parametrize("how", BREAKS)
def test_a_second_answer_that_repeats_the_first_is_joined_to_it(upstream, serve, how):
    first = {
        "url": upstream([*begin("One ", "tw"), *BREAKS[how]]),
        "fallback": ["b"],
        "retries": 0,
        "timeout": QUICK,
    }
    answer = serve(a=first, b=upstream(stream("O", "ne two", " three", id="two"))).streamed()
    assert (answer.text, answer.message.role, {each.id for each in answer.chunks}) == (
        "One two three",
        "assistant",
        {"one"},
    )


@pytest.mark.parametrize("second", [stream("One too"), stream("One"), [*begin("One"), CUT], error(500)])
def test_otherwise_the_sdk_raises_and_nothing_was_repeated(upstream, serve, second):
    gateway, text = serve(a=upstream([*begin("One ", "tw"), CUT], second)), ""
    with pytest.raises(openai.APIError, match="cut short"):
        for each in gateway.openai.chat.completions.create(**chat(model="a"), stream=True):
            text += each.choices[0].delta.content
    assert text == "One tw"


def test_a_model_with_prefill_continues_and_goes_before_a_retry(upstream, serve):
    broken, able = upstream([*begin("One ", "two "), CUT]), upstream(stream("three", id="two"))
    gateway = serve(a={"url": broken, "fallback": ["b"]}, b={"url": able, "features": WITH_PREFILL})
    answer = gateway.streamed(max_tokens=10, stream_options={"include_usage": True})
    assert (answer.text, answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
        "One two three",
        8,
        5,
    )
    asked = able.calls[0].body
    assert (asked["messages"][-1], asked["max_tokens"]) == ({"role": "assistant", "content": "One two "}, 8)
    assert (len(broken.calls), gateway.metric("outrider_rescues_total")) == (1, 1)


def test_anthropic_continues_from_a_prefill_with_no_white_space_at_its_end(upstream, serve):
    able = upstream([*claude.start(), *claude.text(0, " two"), *claude.end()])
    first = {"url": upstream([*begin("One "), CUT]), "fallback": ["b"]}
    assert (
        serve(a=first, b={"url": able, "api": "anthropic", "features": WITH_PREFILL}).streamed().text
        == "One two"
    )
    assert able.calls[0].body["messages"][-1] == {"role": "assistant", "content": "One"}


def test_tool_calls_are_asked_for_again_and_keep_their_first_ids(upstream, serve):
    first = [*begin("Looking."), call(0, '{"a"', "f", "old0"), call(1, "{", "g", "old1"), CUT]
    again = [
        "Looking.",
        call(0, '{"a":1}', "f", "new0"),
        call(1, "{}", "g", "new1"),
        call(2, "{}", "h", "new2"),
    ]
    server = upstream(first, stream(*again, finish="tool_calls"))
    message = serve(a={"url": server, "features": WITH_PREFILL}).streamed().message
    calls = [(each.id, each.function.name, each.function.arguments) for each in message.tool_calls]
    assert calls == [("old0", "f", '{"a":1}'), ("old1", "g", "{}"), ("new2", "h", "{}")]
    assert (message.content, server.calls[0].data) == ("Looking.", server.calls[1].data)


@pytest.mark.parametrize("second", ["anthropic", "openai"])
def test_anthropics_own_stream_is_rescued_inside_a_block(upstream, serve, second):
    first = upstream([*claude.start(), *claude.text(0, "Hi"), *claude.tool(1, "f", '{"a"', close=False), CUT])
    replies = {
        "anthropic": [
            *claude.start(),
            *claude.text(0, "Hi"),
            *claude.tool(1, "f", '{"a":1}'),
            *claude.end("tool_use"),
        ],
        "openai": stream("Hi", call(0, '{"a":1}', "f", "other"), finish="tool_calls"),
    }
    gateway = serve(
        a={"url": first, "api": "anthropic", "retries": 0, "fallback": ["b"]},
        b={"url": upstream(replies[second]), "api": second},
    )
    with gateway.anthropic.messages.stream(**chat(model="a", max_tokens=9)) as events:
        message = events.get_final_message()
    text, use = message.content
    assert (text.text, use.id, use.input, message.stop_reason) == ("Hi", "toolu_1", {"a": 1}, "tool_use")


def test_every_api_raises_on_a_stream_that_cannot_be_rescued(upstream, serve):
    gateway = serve(
        a={"url": upstream([*begin("One"), CUT]), "retries": 0},
        b={"url": upstream([{"choices": [{"text": "One"}]}]), "retries": 0},
    )
    with pytest.raises(anthropic.APIStatusError, match="cut short"):
        list(gateway.anthropic.messages.create(**chat(model="a", max_tokens=9), stream=True))
    with pytest.raises(openai.APIError, match="cut short"):
        list(gateway.openai.responses.create(model="a", input="Hi", stream=True))
    with pytest.raises(openai.APIError, match="cut short"):
        list(gateway.openai.completions.create(model="b", prompt="Hi", stream=True))


def test_a_content_refusal_in_mid_stream_is_not_worked_around(upstream, serve):
    server = upstream([*begin("One"), error(400, "blocked by the content_filter").body])
    with pytest.raises(openai.APIError, match=r"^blocked by the content_filter$"):
        serve(a=server).streamed()
    assert len(server.calls) == 1


def test_a_refusal_in_an_unusual_shape_still_makes_the_sdk_raise(upstream, serve):
    gateway = serve(a=upstream([*begin("One"), CUT], Whole({"detail": "not this"}, 400)))
    with pytest.raises(openai.APIError, match="not this"):
        gateway.streamed()


@pytest.mark.parametrize(
    ("pieces", "text"),
    [(["One t", "wo three"], "One two three"), (["On", "ly"], "One twoOnly"), (["One"], "One twoOne")],
)
def test_a_model_that_starts_over_instead_of_continuing_repeats_nothing(upstream, serve, pieces, text):
    server = upstream([*begin("One two"), CUT], stream(*pieces))
    assert serve(a={"url": server, "features": WITH_PREFILL}).streamed().text == text
