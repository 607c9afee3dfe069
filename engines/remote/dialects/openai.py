"""OpenAI's APIs, as it and the servers that follow it speak them."""

from outrider.engines.remote.dialects.interface import Dialect, Prefill
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.body import Body
from outrider.engines.wire.chat import Chunk, Json, Usage

_RESPONSE_PREAMBLE = ("created", "queued", "in_progress", "output_item.added", "content_part.added")

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}  # as vLLM and SGLang need it said


def _metered(body: Body, call: Call) -> Json:
    fields: Json = dict(body.fields)
    if call.stream:
        fields["stream_options"] = body.get("stream_options", Json, {}) | {"include_usage": True}
    return fields


def _chat_request(call: Call, prefill: Prefill | None) -> Json:
    fields = _metered(call.chat, call)
    if prefill:
        messages, text = list(call.messages), prefill.text
        if call.ends_in_prefill and isinstance(messages[-1].get("content"), str):
            text = messages.pop()["content"] + text
        fields["messages"] = [*messages, {"role": "assistant", "content": text}]
        for key in ("max_tokens", "max_completion_tokens"):
            if limit := call.chat.get(key, int):
                fields[key] = max(1, limit - prefill.tokens)
    return fields


def _completions_chunk(event: Json) -> Chunk:
    for choice in event.get("choices") or ():
        choice["delta"] = {"content": choice.pop("text", None)}
    return Chunk(event, opaque=any(choice.get("logprobs") for choice in event.get("choices") or ()))


def _responses_usage(usage: Json) -> Json:
    renamed = {k.replace("input", "prompt").replace("output", "completion"): v for k, v in usage.items()}
    return Usage.of(renamed).as_chat()


def _responses_chunk(event: Json) -> Chunk:
    """Only a client of this API gets these. They belong to a stored response, so no rescue may add to it."""
    kind = event["type"].removeprefix("response.")
    if kind in ("completed", "incomplete"):
        usage = _responses_usage(event["response"].get("usage") or {})
        return Chunk({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}, opaque=True)
    text = event.get("delta") if isinstance(event.get("delta"), str) else None
    return Chunk({"choices": [{"delta": {"content": text}}]}, opaque=kind not in _RESPONSE_PREAMBLE)


def _unchanged(call: Call, prefill: Prefill | None) -> Json:
    return dict(call.body.fields)


CHAT = Dialect("chat/completions", "choices", _chat_request, continues=True)
COMPLETIONS = Dialect(
    "completions", "choices", lambda call, _: _metered(call.body, call), reader=lambda _: _completions_chunk
)
EMBEDDINGS = Dialect("embeddings", "data", _unchanged)
RESPONSES = Dialect(
    "responses",
    "output",
    _unchanged,
    _responses_usage,
    reader=lambda _: _responses_chunk,
    limit_key="max_output_tokens",
)
