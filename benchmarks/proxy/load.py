"""A closed-loop HTTP client that is cheap enough to share a core with the mock."""

import asyncio
import json
import re
from dataclasses import dataclass, field
from time import perf_counter
from urllib.parse import urlsplit

SENTENCE = "the committee asked how the harbour could be rebuilt before winter, and what it would cost. "


@dataclass
class Target:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    tenants: int = 0  # if any, requests take turns at their keys

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection(
            urlsplit(self.url).hostname, urlsplit(self.url).port, limit=2**22
        )

    def request(self, verb: str, size: int, number: int = 0) -> bytes:
        text = f"{verb} {number}: {SENTENCE * (size // len(SENTENCE) + 1)}"[: size - 100]
        fields = {
            "model": "auto",
            "messages": [{"role": "user", "content": text}],
            "stream": verb != "Answer",
        }
        body, parts = json.dumps(fields), urlsplit(self.url)
        headers = {
            "host": parts.netloc,
            "content-type": "application/json",
            "content-length": len(body),
        } | self.headers
        if self.tenants:
            headers["authorization"] = f"Bearer key-{number % self.tenants}"
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {parts.path}/chat/completions HTTP/1.1\r\n{lines}\r\n{body}".encode()


async def read_head(reader: asyncio.StreamReader) -> bytes:
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(head + await reader.read(1000))
    return head.lower()


async def drive(
    target: Target, verb: str, size: int, connections: int, seconds: float
) -> tuple[float, list[float]]:
    """Requests a second, and the time of each."""
    times: list[float] = []
    requests = [
        target.request(verb, size, n) for n in range(max(connections, min(target.tenants, 10**7 // size)))
    ]
    deadline = (began := perf_counter()) + seconds

    async def client(number: int) -> None:
        reader, writer = await target.connect()
        while (started := perf_counter()) < deadline:
            writer.write(requests[len(times) % len(requests)] if target.tenants > 1 else requests[number])
            length = re.search(rb"content-length: *(\d+)", await read_head(reader))
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            if b'"stop"' not in body:
                raise RuntimeError(f"not a whole answer: {body[-300:]!r}")
            times.append(perf_counter() - started)
        writer.close()

    await asyncio.gather(*map(client, range(connections)))
    return len(times) / (perf_counter() - began), times


async def hold_streams(target: Target, count: int) -> list[asyncio.StreamWriter]:
    async def hold(number: int) -> asyncio.StreamWriter:
        reader, writer = await target.connect()
        writer.write(target.request("Hold", 1000, number))
        await read_head(reader)
        return writer

    return await asyncio.gather(*map(hold, range(count)))
