"""The HTTP client, against servers that send exactly these bytes."""

import asyncio
import gzip

import pytest
import uvloop

from outrider.engines.remote.failure import Failure
from outrider.engines.remote.http.endpoint import Endpoint
from outrider.engines.wire.options import RemoteModel

OK = b"HTTP/1.1 200 OK\r\n"
FIVE = OK + b"Content-Length: 5\r\n\r\nhello"


def zipped(data, cut=0):
    body = gzip.compress(data)
    return OK + b"Content-Encoding: gzip\r\n\r\n" + body[: len(body) - cut]


def fetched(reply, times=1, close=True, url=None, monkeypatch=None):
    """What each fetch gave, and the head of each request by connection."""
    connections = []

    async def answer(reader, writer):
        connections.append(heads := [])
        while head := await reader.read(65536):
            heads.append(head)
            writer.write(reply)
            if close:
                break
        writer.close()

    async def main():
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        if url:
            monkeypatch.setenv("http_proxy", f"http://me:p%40ss@{address}")
            monkeypatch.setenv("no_proxy", "")
        endpoint, results = Endpoint(url or f"http://{address}/v1/", RemoteModel(url="http://unused")), []
        for _ in range(times):
            results.append(await endpoint.fetch("models"))
            await asyncio.sleep(0.02)
        return results

    return uvloop.run(main()), connections


@pytest.mark.parametrize(
    "reply",
    [
        FIVE,
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: br\r\n\r\n" + FIVE,
        FIVE + FIVE.replace(b"hello", b"extra"),
        FIVE + OK[:12],
        zipped(b"hello"),
    ],
)
def test_a_body_is_read_however_it_is_framed_and_a_closed_connection_is_replaced(reply):
    assert fetched(reply, times=2)[0] == [(200, b"hello")] * 2


def test_a_connection_is_used_again_even_after_a_large_reply():
    results, connections = fetched(
        OK + b"Content-Length: 3000000\r\n\r\n" + b"x" * 3_000_000, times=3, close=False
    )
    assert ([len(body) for _, body in results], len(connections)) == ([3_000_000] * 3, 1)


def test_a_large_compressed_reply_comes_out_whole():
    assert fetched(zipped(b"x" * 3_000_000))[0] == [(200, b"x" * 3_000_000)]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "without a reply"),
        (FIVE[:-1], "before the answer was complete"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n", "before the answer was complete"),
        (zipped(b"hello", cut=5), "before the answer was complete"),
        (OK + b"Content-Encoding: gzip\r\n\r\nhello", "not the gzip"),
        (OK + b"Content-Encoding: br\r\n\r\nhello", "unknown encoding"),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP"),
        (OK + b"X: " + b"y" * 3_000_000, "without a reply"),
    ],
    ids=range(8),
)
def test_a_broken_reply_is_a_failure(reply, cause):
    with pytest.raises(Failure, match=cause):
        fetched(reply)


def test_plain_http_goes_to_a_proxy_with_its_whole_address_and_the_login(monkeypatch):
    _, [[head]] = fetched(FIVE, url="http://model.invalid/v1", monkeypatch=monkeypatch)
    assert head.startswith(b"GET http://model.invalid/v1/models HTTP/1.1\r\nhost: model.invalid\r\n")
    assert b"proxy-authorization: Basic bWU6cEBzcw==" in head
