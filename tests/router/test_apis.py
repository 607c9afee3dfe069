"""Each client API against each kind of upstream, through the real SDKs."""

import anthropic
import openai
import pytest

from tests.support import claude
from tests.support.processes import CHAT, chat
from tests.support.upstream import DONE, USAGE, Whole, call, chunk, completion, error, stream

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALLS = [
    {"id": f"toolu_{n}", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    for n, arguments in [(1, '{"city":"Oslo"}'), (2, "{}")]
]
USES = [
    {"type": "tool_use", "id": f"toolu_{n}", "name": "weather", "input": i}
    for n, i in [(1, {"city": "Oslo"}), (2, {})]
]
INTERLEAVED = [
    call(0, '{"city"', "weather", "toolu_1"),
    call(1, "{}", "weather", "toolu_2"),
    call(0, ':"Oslo"}'),
]
# Text and then two calls, from a prompt of 10 tokens of which 4 were cached.
REPLIES = {
    ("openai", False): completion("Let me look.", CALLS),
    ("openai", True): stream("Let me", " look.", *INTERLEAVED, finish="stop"),
    ("anthropic", False): claude.message({"type": "text", "text": "Let me look."}, *USES, stop="tool_use"),
    ("anthropic", True): [
        *claude.start(),
        *claude.text(0, "Let me", " look."),
        *claude.tool(1, "weather", '{"city"', ':"Oslo"}'),
        *claude.tool(2, "weather", ""),
        *claude.end("tool_use"),
    ],
}

# One conversation in each API's own words.
PICTURE = "data:image/png;base64,AAAA"
AS_CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Where?"},
                {"type": "image_url", "image_url": {"url": PICTURE}},
            ],
        },
        {"role": "assistant", "content": "Checking.", "tool_calls": CALLS[:1]},
        {"role": "tool", "tool_call_id": "toolu_1", "content": "Rain"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "tool_choice": "required",
    "max_tokens": 50,
}
SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
AS_MESSAGES = {
    "system": "Be brief.",
    "messages": [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Where?"}, {"type": "image", "source": SOURCE}],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "Checking."}, USES[0]]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Rain"}]},
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
    "tool_choice": {"type": "any"},
    "max_tokens": 50,
}
AS_RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Where?"},
                {"type": "input_image", "image_url": PICTURE},
            ],
        },
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Checking."}]},
        {"type": "function_call", "call_id": "toolu_1", **CALLS[0]["function"]},
        {"type": "function_call_output", "call_id": "toolu_1", "output": "Rain"},
    ],
    "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    "tool_choice": "required",
    "max_output_tokens": 50,
}
COMMON = {"model": "a", "extra_body": {"novel": 1}}


@pytest.fixture(params=REPLIES, ids=lambda key: f"{key[0]}, {'streamed' if key[1] else 'whole'}")
def case(request, upstream, serve):
    """A gateway, and whether to stream. The upstream must get the conversation in its own words."""
    api, streamed = request.param
    server = upstream(REPLIES[request.param])
    yield serve(a={"url": server, "api": api}), streamed
    asked = {key: value for key, value in server.calls[0].body.items() if not key.startswith("stream")}
    assert asked == (AS_CHAT if api == "openai" else AS_MESSAGES) | {"model": "a", "novel": 1}


def test_chat(case):
    gateway, streamed = case
    if streamed:
        with gateway.openai.chat.completions.stream(
            **AS_CHAT, **COMMON, stream_options={"include_usage": True}
        ) as events:
            reply = events.get_final_completion()
    else:
        reply = gateway.openai.chat.completions.create(**AS_CHAT, **COMMON)
    message, usage = reply.choices[0].message, reply.usage
    assert message.content == "Let me look."
    assert [(c.id, c.function.arguments) for c in message.tool_calls] == [
        (c["id"], c["function"]["arguments"]) for c in CALLS
    ]
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens) == (
        10,
        4,
        3,
    )


def test_messages(case):
    gateway, streamed = case
    if streamed:
        with gateway.anthropic.messages.stream(**AS_MESSAGES, **COMMON) as events:
            reply = events.get_final_message()
    else:
        reply = gateway.anthropic.messages.create(**AS_MESSAGES, **COMMON)
    (text, *uses), usage = reply.content, reply.usage
    assert (text.text, reply.stop_reason) == ("Let me look.", "tool_use")
    assert [use.to_dict() for use in uses] == USES
    assert (
        usage.input_tokens + usage.cache_creation_input_tokens,
        usage.cache_read_input_tokens,
        usage.output_tokens,
    ) == (6, 4, 3)


def test_responses(case):
    gateway, streamed = case
    if streamed:
        with gateway.openai.responses.stream(**AS_RESPONSES, **COMMON) as events:
            numbers = [event.sequence_number for event in events]
            reply = events.get_final_response()
        assert numbers == list(range(len(numbers)))
    else:
        reply = gateway.openai.responses.create(**AS_RESPONSES, **COMMON)
    assert (reply.output_text, reply.status) == ("Let me look.", "completed")
    assert [(c.call_id, c.arguments) for c in reply.output[1:]] == [
        (c["id"], c["function"]["arguments"]) for c in CALLS
    ]
    assert (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens) == (10, 4)


def test_an_answer_cut_by_its_limit_says_so_in_every_api(upstream, serve):
    gateway = serve(a=upstream(stream("Hi", finish="length")))
    with gateway.anthropic.messages.stream(**chat(model="a", max_tokens=1)) as events:
        assert events.get_final_message().stop_reason == "max_tokens"
    last = list(gateway.openai.responses.create(model="a", input="Hi", stream=True))[-1]
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )


def test_anthropics_own_features_pass_untouched_between_its_sdk_and_its_api(upstream, serve):
    deltas = [{"type": "thinking_delta", "thinking": "Hm"}, {"type": "signature_delta", "signature": "s"}]
    thought = claude.block(0, {"type": "thinking", "thinking": "", "signature": ""}, *deltas)
    server = upstream(
        [*claude.start(), *thought, *claude.text(1, "Hi"), *claude.end()], Whole({"input_tokens": 77})
    )
    gateway = serve(a={"url": server, "api": "anthropic", "api_key": "theirs", "fallback": ["b"]}, b=server)
    request = chat(model="a", max_tokens=9, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    with gateway.anthropic.messages.stream(**request, extra_headers={"anthropic-beta": "new"}) as events:
        assert events.get_final_message().content[0].signature == "s"
    assert server.calls[0].body == request | {"stream": True}
    assert [server.calls[0].headers[name] for name in ("x-api-key", "anthropic-beta")] == ["theirs", "new"]
    counts = [
        gateway.anthropic.messages.count_tokens(**chat("four" * 100, name)).input_tokens for name in "ab"
    ]
    assert (counts, len(server.calls)) == ([77, 104], 2)
    with pytest.raises(anthropic.BadRequestError, match="web_search_20250305"):
        gateway.anthropic.messages.create(**request | {"model": "b"})


def test_reasoning_is_shown_to_a_client_that_asked_for_it(upstream, serve):
    gateway = serve(a=(server := upstream(stream(chunk(reasoning_content="Hm"), "Hi"))))
    for thinking, kinds in [
        ({"type": "disabled"}, ["text"]),
        ({"type": "enabled", "budget_tokens": 2000}, ["thinking", "text"]),
    ]:
        with gateway.anthropic.messages.stream(**chat(model="a", max_tokens=9), thinking=thinking) as events:
            assert [block.type for block in events.get_final_message().content] == kinds
    assert [seen.body.get("reasoning_effort") for seen in server.calls] == [None, "low"]


def test_errors_have_the_shape_of_the_api_that_was_called(upstream, serve):
    theirs = Whole({"type": "error", "error": {"type": "invalid_request_error", "message": "no"}}, 400)
    gateway = serve(a=upstream(error(400, "no")), b={"url": upstream(theirs), "api": "anthropic"})
    assert [gateway.call("/v1/messages", chat(model=name, max_tokens=1)).json for name in "ab"] == [
        theirs.body
    ] * 2
    assert gateway.call("/v1/messages", chat(model="z")).json["error"]["type"] == "not_found_error"
    assert gateway.call(CHAT, chat(model="b")).json == {
        "error": theirs.body["error"] | {"param": None, "code": None}
    }
    assert "'logprobs'" in gateway.call(CHAT, chat(model="b", logprobs=True)).json["error"]["message"]


def test_stored_state_needs_an_upstream_that_keeps_it(upstream, serve):
    stored = {"id": "resp_2", "output": [], "usage": {"input_tokens": 7, "output_tokens": 2}}
    events = [
        {"type": "response.created", "response": stored},
        {"type": "response.output_text.delta", "delta": "Hi"},
    ]
    server = upstream(Whole(stored), [*events, {"type": "response.completed", "response": stored}])
    gateway = serve(a=server, b={"url": server, "features": ["responses"]})
    request = {"input": "And?", "previous_response_id": "resp_1"}
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        gateway.openai.responses.create(model="a", **request)
    assert gateway.openai.responses.create(model="b", **request).id == "resp_2"
    assert len(list(gateway.openai.responses.create(model="b", **request, stream=True))) == 3
    assert (server.calls[0].path, server.calls[0].body) == ("/v1/responses", request | {"model": "b"})
    assert gateway.metric("outrider_tokens_total", kind="input") == 14


def test_completions_go_as_they_are_or_as_a_chat(upstream, serve):
    def legacy(text, finish=None):
        return {
            "id": "c",
            "object": "text_completion",
            "choices": [{"index": 0, "text": text, "finish_reason": finish}],
        }

    gateway = serve(
        a=upstream(Whole(legacy("Hi", "stop")), [legacy("H"), legacy("i", "stop") | {"usage": USAGE}, DONE]),
        b=upstream(error(404, "This is a chat model"), completion("Hi"), error(404), stream("H", "i")),
        c={
            "url": upstream(
                claude.message({"type": "text", "text": "Hi"}),
                [*claude.start(), *claude.text(0, "Hi"), *claude.end()],
            ),
            "api": "anthropic",
        },
    )
    for name in "abc":
        assert gateway.openai.completions.create(model=name, prompt="Say").choices[0].text == "Hi"
        chunks = gateway.openai.completions.create(model=name, prompt="Say", stream=True)
        assert "".join(each.choices[0].text for each in chunks) == "Hi"


def test_embeddings_go_to_the_model_that_is_named(upstream, serve):
    server = upstream(error(503), Whole({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 2}}))
    gateway = serve(
        routes={"auto": {"models": ["a", "b"]}},
        a={"url": server, "name": "e5"},
        b={"url": server, "api": "anthropic"},
    )
    assert gateway.openai.embeddings.create(model="a", input=["Hi"]).data[0].embedding == [0.5]
    assert (server.calls[1].path, server.calls[1].body["model"]) == ("/v1/embeddings", "e5")
    assert [
        gateway.call("/v1/embeddings", {"model": name, "input": "Hi"}).status for name in ("auto", "b")
    ] == [404, 400]


def test_a_translated_limit_is_renamed_for_a_model_that_insists(upstream, serve):
    server = upstream(
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), completion()
    )
    assert serve(a=server).call("/v1/messages", chat(model="a", max_tokens=9)).status == 200
    assert server.calls[1].body["max_completion_tokens"] == 9


def test_the_list_of_models_says_what_each_is(upstream, serve):
    gateway = serve(
        a={"url": upstream(), "context": 1000, "features": ["json"], "price": {"input": 2, "output": 8}}
    )
    (model,) = gateway.openai.models.list()
    assert (model.engine, model.context, model.features, model.price["output"]) == (
        "openai",
        1000,
        ["json"],
        8,
    )
    assert [each.display_name for each in gateway.anthropic.models.list()] == ["a"]


def test_broken_arguments_never_reach_an_anthropic_client_as_a_call(upstream, serve):
    gateway = serve(
        a=upstream(stream(call(0, '{"path":"a","text":"hal', "write", "id"), finish="tool_calls"))
    )
    with pytest.raises(anthropic.APIStatusError, match="broken arguments"):
        list(gateway.anthropic.messages.create(**chat(model="a", max_tokens=9), stream=True))
