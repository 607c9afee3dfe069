"""A scripted upstream on a real socket.

A script is a list of replies, one for each call, and its last one repeats. A reply is a Whole, or a list
of what to stream: dicts are events, bytes go as they are, numbers are pauses, and CUT drops the connection.
"""

import asyncio
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

CUT, HANG, DONE = object(), 600, b"data: [DONE]\n\n"
USAGE = {
    "prompt_tokens": 10,
    "completion_tokens": 3,
    "total_tokens": 13,
    "prompt_tokens_details": {"cached_tokens": 4},
}


@dataclass
class Whole:
    body: dict | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    pause: float = 0


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    data: bytes
    written: int = 0
    abandoned: bool = False

    @property
    def body(self):
        return json.loads(self.data)


def error(status, message="boom", **headers):
    body = {"error": {"message": message, "type": "their_type", "param": None, "code": "their_code"}}
    return Whole(body, status, {name.replace("_", "-"): value for name, value in headers.items()})


def completion(text="Hello there, friend", calls=None, **more):
    message = {"role": "assistant", "content": text, "refusal": None} | (
        {"tool_calls": calls} if calls else {}
    )
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "tool_calls" if calls else "stop",
        "logprobs": None,
    }
    head = {"id": "whole", "object": "chat.completion", "created": 1, "model": "theirs"}
    return Whole(head | {"choices": [choice], "usage": USAGE} | more)


def chunk(text=None, finish=None, id="one", **delta):
    choice = {
        "index": 0,
        "delta": delta | ({} if text is None else {"content": text}),
        "finish_reason": finish,
    }
    return {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "theirs", "choices": [choice]}


def call(index, arguments="", name=None, id=None):
    head = {"id": id, "type": "function"} if id else {}
    return chunk(
        tool_calls=[
            head | {"index": index, "function": {"arguments": arguments} | ({"name": name} if name else {})}
        ]
    )


def begin(*pieces, id="one"):
    return [
        chunk("", role="assistant", id=id),
        *(chunk(p, id=id) if isinstance(p, str) else p for p in pieces),
    ]


def stream(*pieces, id="one", finish="stop"):
    usage = chunk(id=id) | {"choices": [], "usage": USAGE}
    return [*begin(*pieces, id=id), chunk(finish=finish, id=id), usage, DONE]


class Upstream:
    def __init__(self, *script, host="127.0.0.1", port=0, tls=None):
        self.script, self.calls, self.health = list(script), [], 200
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start(host, port, tls))
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/v1"

    def close(self):
        if self._runner.server:
            self._run(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)

    @property
    def connections(self):
        return len(self._runner.server.connections)

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, host, port, tls):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": []}, status=self.health)
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.calls.append(
            seen := Seen(request.method, request.raw_path, headers, await request.content.read())
        )
        reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        try:
            return await (
                self._whole(reply) if isinstance(reply, Whole) else self._stream(request, reply, seen)
            )
        except (asyncio.CancelledError, ConnectionError):
            seen.abandoned = True
            raise asyncio.CancelledError from None

    async def _whole(self, reply):
        await asyncio.sleep(reply.pause)
        body = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
        return web.Response(
            body=body, status=reply.status, headers={"content-type": "application/json"} | reply.headers
        )

    async def _stream(self, request, items, seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for item in items:
            if item is CUT:
                await asyncio.sleep(0.02)
                request.transport.close()
                break
            if isinstance(item, int | float):
                await asyncio.sleep(item)
                continue
            await response.write(data := frame(item))
            seen.written += len(data)
        return response


def frame(item):
    if isinstance(item, bytes):
        return item
    name = f"event: {item['type']}\n" if "type" in item else ""
    return f"{name}data: {json.dumps(item, ensure_ascii=False)}\n\n".encode()
