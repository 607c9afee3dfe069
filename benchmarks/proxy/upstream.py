"""An upstream that costs next to nothing. The last message's first word picks the reply."""

import asyncio
import json
import re
import sys

import uvloop

EVENTS = 200
HEAD = {"id": "chatcmpl-0123456789", "created": 1, "model": "mock"}
USAGE = {"prompt_tokens": 250, "completion_tokens": EVENTS, "total_tokens": 250 + EVENTS}


def event(delta: dict | None, finish: str | None = None, **more: object) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    fields = HEAD | {"object": "chat.completion.chunk", "choices": choices} | more
    return piece(f"data: {json.dumps(fields)}\n\n".encode())


def piece(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


MESSAGE = {"role": "assistant", "content": "A short answer of no particular interest. " * 5}
CHOICE = {"index": 0, "message": MESSAGE, "finish_reason": "stop"}
BODY = json.dumps(HEAD | {"object": "chat.completion", "choices": [CHOICE], "usage": USAGE}).encode()
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
    len(BODY),
    BODY,
)
OPENING = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
OPENING += event({"role": "assistant", "content": ""})
TOKENS = [event({"content": f" word{n}"}) for n in range(10)]  # LiteLLM ends a stream that repeats one
CLOSING = event({}, "stop") + event(None, usage=USAGE) + piece(b"data: [DONE]\n\n") + piece(b"")


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.received = transport, b""

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, found, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: *(\d+)", head.lower())
        if not found or len(body) < (int(length[1]) if length else 0):
            return
        self.received = b""
        if b'"Hold ' in body:
            self.transport.write(OPENING)
            self.drip(10**6, 1.0)
        elif b'"Stream ' in body:
            self.transport.write(OPENING)
            self.drip(EVENTS, 0)
        else:
            self.transport.write(WHOLE)

    def drip(self, left: int, pause: float) -> None:
        """A write for each token, as a real server makes them."""
        if not self.transport.is_closing():
            self.transport.write(TOKENS[left % 10] if left else CLOSING)
            if left:
                asyncio.get_running_loop().call_later(pause, self.drip, left - 1, pause)


async def main(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
