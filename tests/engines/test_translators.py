"""Properties of the translators between chat and the other APIs."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from outrider.engines.remote.dialects import anthropic
from outrider.engines.remote.tidy import Tidy
from outrider.engines.wire.apis.chat import CHAT
from outrider.engines.wire.apis.completions import COMPLETIONS, EMBEDDINGS
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.apis.messages import MESSAGES
from outrider.engines.wire.apis.responses import RESPONSES
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, tool_call
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.sse import SseParser
from outrider.router.dispatch.rescue import Sent, Splice
from tests.support.upstream import USAGE, call, chunk

TEXT = st.text(min_size=1, max_size=12)
ARGUMENTS = st.dictionaries(TEXT, TEXT, max_size=2).map(
    lambda d: json.dumps(d, ensure_ascii=False, separators=",:")
)
ANSWERS = st.tuples(st.text(max_size=12), st.lists(ARGUMENTS, max_size=3))


def streamed(answer, random):
    """Its chunks, cut and interleaved at random."""
    text, calls = answer

    def pieces(whole):
        cuts = sorted(random.sample(range(1, len(whole)), random.randrange(len(whole)))) if whole else []
        return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    events = [call(n, "", f"f{n}", f"id{n}") for n in range(len(calls))]
    queues = [
        [chunk(p) for p in pieces(text)],
        *([call(n, p) for p in pieces(a)] for n, a in enumerate(calls)),
    ]
    while queues := [queue for queue in queues if queue]:
        events.append(random.choice(queues).pop(0))
    chunks, tidy = (
        [Chunk(event) for event in [chunk("", role="assistant"), *events, chunk(finish="stop")]],
        Tidy(),
    )
    for each in chunks:
        tidy(each)
    return chunks


def added_up(chunks):
    sent = Sent()
    for each in chunks:
        sent.add(each)
    texts = sent.texts()
    return texts.get((0, "content"), ""), sorted(
        (texts[0, n, "name"], texts[0, n, "arguments"]) for _, n in sent.calls
    )


def expected(answer):
    return answer[0], [(f"f{n}", arguments) for n, arguments in enumerate(answer[1])]


def events_of(api, chunks):
    writer = api.writer(Body({}))
    return list(map(json.loads, SseParser().feed(b"".join(map(writer.chunk, chunks)) + writer.end(USAGE))))


@given(ANSWERS, st.randoms())
def test_a_stream_is_the_same_after_a_trip_through_anthropics_events(answer, random):
    events = events_of(MESSAGES, streamed(answer, random))
    edges = [
        (event["type"][14:], event["index"]) for event in events if event["type"][14:] in ("start", "stop")
    ]
    assert edges == [(edge, n) for n in range(len(edges) // 2) for edge in ("start", "stop")]
    assert added_up(filter(None, map(anthropic.MessagesReader(None), events))) == expected(answer)


@given(ANSWERS, st.randoms())
def test_a_responses_deltas_add_up_to_its_final_output(answer, random):
    events = events_of(RESPONSES, streamed(answer, random))
    output = events[-1]["response"]["output"]
    for n, item in enumerate(output):
        deltas = [event["delta"] for event in events if "delta" in event and event["output_index"] == n]
        assert "".join(deltas) == (item.get("arguments") or item["content"][0]["text"])
    text = "".join(item["content"][0]["text"] for item in output if "content" in item)
    assert (text, [(item["name"], item["arguments"]) for item in output if "name" in item]) == expected(
        answer
    )


@given(ANSWERS, st.randoms())
def test_a_stream_cut_anywhere_and_asked_again_is_whole_with_nothing_twice(answer, random):
    first, sent = streamed(answer, random), Sent()
    received = first[: random.randrange(1, len(first))]
    for each in received:
        sent.add(each)
    splice = Splice(sent, continued=False)
    received += [ready for each in streamed(answer, random) for ready in splice([each])]
    splice.check_caught_up()
    assert added_up(received) == expected(answer)
    deltas = [each.choices[0]["delta"] for each in received]
    assert sum("role" in delta for delta in deltas) == 1
    assert sum("id" in each for delta in deltas for each in delta.get("tool_calls", ())) == len(answer[1])


@given(
    TEXT,
    st.lists(st.tuples(TEXT, TEXT, st.lists(st.tuples(ARGUMENTS, TEXT), max_size=2)), min_size=1, max_size=3),
)
def test_a_conversation_is_the_same_after_a_trip_through_anthropics_request(system, turns):
    messages = [{"role": "system", "content": system}]
    for question, answer, uses in turns:
        calls = (
            {"tool_calls": [tool_call(f"id{n}", "f", given) for n, (given, _) in enumerate(uses)]}
            if uses
            else {}
        )
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer} | calls]
        messages += [
            {"role": "tool", "tool_call_id": f"id{n}", "content": got} for n, (_, got) in enumerate(uses)
        ]
    there = anthropic.request(Call(CHAT, Body.of({"model": "m", "messages": messages}), {}), None)
    assert Call(MESSAGES, Body.of(there), {}).messages == messages


WORDS = st.sampled_from(
    [
        "role",
        "user",
        "assistant",
        "tool",
        "type",
        "text",
        "content",
        "image",
        "source",
        "url",
        "base64",
        "image_url",
        "tool_use",
        "tool_result",
        "name",
        "function",
        "function_call",
        "function_call_output",
        "output",
        "message",
        "input_text",
        "tool_calls",
        "format",
        "json_schema",
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)
KEYS = st.sampled_from(
    [
        "messages",
        "input",
        "prompt",
        "system",
        "tools",
        "tool_choice",
        "response_format",
        "text",
        "reasoning",
        "thinking",
        "output_config",
        "stop",
        "metadata",
        "n",
        "include",
        "stream_options",
    ]
)


@settings(max_examples=500)
@given(st.sampled_from([CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES]), KEYS, ANY_JSON)
def test_a_strange_request_is_translated_or_refused_and_never_crashes(api, key, value):
    fields = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "input": "Hi", "prompt": "Hi"}
    outcome = None
    try:
        asked = Call(api, Body.of(fields | {key: value}), {})
        outcome = (
            asked.needs,
            api.writer and api.writer(asked.body),
            anthropic.cannot(asked),
            anthropic.request(asked, None),
        )
    except ApiError as error:
        assert error.status == 400
    else:
        assert outcome[-1]["messages"] is not None
