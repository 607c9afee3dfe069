"""Replies in Anthropic's format, for a scripted upstream."""

from tests.support.upstream import Whole

USAGE = {
    "input_tokens": 5,
    "cache_read_input_tokens": 4,
    "cache_creation_input_tokens": 1,
    "output_tokens": 3,
}
HEAD = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "stop_sequence": None}


def message(*content, stop="end_turn", **more):
    return Whole(HEAD | {"content": list(content), "stop_reason": stop, "usage": USAGE} | more)


def start():
    empty = HEAD | {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
    return [{"type": "message_start", "message": empty}, {"type": "ping"}]


def block(index, content, *deltas, close=True):
    return [
        {"type": "content_block_start", "index": index, "content_block": content},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        *[{"type": "content_block_stop", "index": index}] * close,
    ]


def text(index, *pieces, close=True):
    deltas = ({"type": "text_delta", "text": piece} for piece in pieces)
    return block(index, {"type": "text", "text": ""}, *deltas, close=close)


def tool(index, name, *pieces, close=True):
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    return block(
        index, {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}, *deltas, close=close
    )


def end(stop="end_turn"):
    delta = {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}}
    return [delta | {"usage": {"output_tokens": 3}}, {"type": "message_stop"}]
